// Packs a layer's weights for the implicit GEMM, and cuts its product into enough blocks.
#pragma once

#include "convolution/implicit_gemm.h"
#include "convolution/packed.h"

namespace mmvoxel {

// An Affine for each column, then the weights as [taps * row_chunks, columns] chunks.
template <class T>
struct PackedLayout {
  static constexpr int kElements = 16 / sizeof(T);
  int32_t row_chunks, columns;  // whole tiles, of whichever shape is chosen
  int64_t depth;

  explicit PackedLayout(const mmv_convolution_args& args)
      : row_chunks(int32_t(divide_up(args.in_channels, kElements))),
        columns(int32_t(round_up(args.out_channels, args.out_channels > 64 ? 128 : 32))),
        depth(args.taps * row_chunks) {}

  MMV_HD int64_t affine_bytes() const { return columns * sizeof(Affine<Wide<T>>); }
  int64_t bytes() const { return affine_bytes() + depth * columns * sizeof(Chunk<T>); }
};

template <class T>
struct PackWeights {
  mmv_convolution_args args;
  PackedLayout<T> layout;
  char* packed;
  bool as_tf32;

  MMV_HD void operator()(int64_t depth, int64_t out) const {
    constexpr int kElements = PackedLayout<T>::kElements;
    const uint32_t tap = uint32_t(depth) / layout.row_chunks,
                   first = uint32_t(depth) % layout.row_chunks * kElements;
    Chunk<T> chunk;
    MMV_UNROLL for (int i = 0; i < kElements; ++i) {
      chunk.at[i] = weight_at<T>(args, tap, first + i, out);
      if constexpr (std::is_same<T, float>::value) {
        if (as_tf32) chunk.at[i] = nearest_tf32(chunk.at[i]);
      }
    }
    auto* weights = reinterpret_cast<Chunk<T>*>(packed + layout.affine_bytes());
    weights[depth * layout.columns + column_of_channel(int(out))] = chunk;
    if (depth > 0) return;
    reinterpret_cast<Affine<Wide<T>>*>(packed)[out] =
        fold_affine<Wide<T>>(args, lesser(out, args.out_channels - 1));
  }
};

inline std::vector<char> pack_on_host(const mmv_convolution_args& args) {
  std::vector<char> packed;
  with_dtype(args.dtype, [&](auto element) {
    using T = Plain<decltype(element)>;
    const PackedLayout<T> layout(args);
    packed.resize(layout.bytes());
    const PackWeights<T> pack{args, layout, packed.data(), args.allow_tf32 != 0};
    for (int64_t depth = 0; depth < layout.depth; ++depth) {
      for (int64_t out = 0; out < layout.columns; ++out) pack(depth, out);
    }
  });
  return packed;
}

// Without `layer.weights`, it packs those of `args` first.
template <class V, class Executor>
void launch_implicit_gemm(Executor& executor, Workspace workspace, const mmv_convolution_args& args,
                          const PackedLayer& layer, int64_t slices) {
  using T = typename V::Element;
  using W = Wide<T>;
  const PaddedRows<T, T> inputs(workspace, args.inputs, args.input_rows, args.in_channels,
                                V::kChunkElements, sizeof(Chunk<T>));
  const PackedLayout<T> layout(args);
  char* own = workspace.take<char>(layer.weights ? 0 : layout.bytes());
  const int64_t row_packs = layout.columns / 4;
  auto* partial = workspace.take<Pack<W, 4>>(slices > 1 ? slices * args.rows * row_packs : 0);
  workspace.require();
  inputs.fill(executor);
  if (!layer.weights) {
    executor.for_each(layout.depth, layout.columns,
                      PackWeights<T>{args, layout, own, args.allow_tf32 != 0});
  }
  const char* packed = layer.weights ? static_cast<const char*>(layer.weights) : own;
  const uintptr_t addresses =
      reinterpret_cast<uintptr_t>(args.outputs) | reinterpret_cast<uintptr_t>(args.residual);
  const Outputs<T> outputs{static_cast<T*>(args.outputs),
                           static_cast<const T*>(args.residual),
                           reinterpret_cast<const Affine<W>*>(packed),
                           partial,
                           {layer.row_count, int32_t(args.rows)},
                           int32_t(args.out_channels),
                           int32_t(row_packs),
                           int32_t(slices),
                           args.relu != 0,
                           args.out_channels % 4 == 0 && addresses % 16 == 0};
  executor.for_each_block(
      V::count(args.rows, args.out_channels) * slices,
      ImplicitGemm<V>{reinterpret_cast<const Chunk<T>*>(inputs.values),
                      reinterpret_cast<const Chunk<T>*>(packed + layout.affine_bytes()), args.table,
                      args.order, outputs, int32_t(args.taps), layout.row_chunks, layout.columns,
                      int32_t(V::count(1, args.out_channels))});
  if (slices > 1) executor.for_each(args.rows, row_packs, AddTapSlices<T>{outputs});
}

// Wide tiles read each input once, but at batch 1 there are too few to fill a large GPU. Several
// blocks then share a tile's taps, as long as each has enough steps to pay for adding them up.
template <class Executor>
void launch_product(Executor& executor, Workspace workspace, const mmv_convolution_args& args,
                    const PackedLayer& layer) {
  constexpr int64_t kMinSliceChannels = 512, kMaxSlices = 4;
  const int64_t tiles = WideTile::count(layer.expected_rows, args.out_channels);
  const int64_t room = WideTile::kResidentBlocks * executor.multiprocessors() / tiles;
  const int64_t worth = lesser(args.taps, args.taps * args.in_channels / kMinSliceChannels);
  const int64_t slices =
      args.out_channels > 64 ? greater<int64_t>(1, lesser(lesser(room, worth), kMaxSlices)) : 1;
  with_variant(args, slices > 1 || room < 2, [&](auto variant) {
    launch_implicit_gemm<Plain<decltype(variant)>>(executor, workspace, args, layer, slices);
  });
}

template <class Executor>
void launch_convolve(Executor& executor, Workspace workspace, mmv_convolution_args& args) {
  args.allow_tf32 = args.allow_tf32 && executor.has_tf32();
  if (args.rows) launch_product(executor, workspace, args, {nullptr, nullptr, args.rows});
}

}  // namespace mmvoxel

// Sparse convolution that reads the input rows in place, with no gathered copy.
#include "backends.h"
#include "convolution/cpu/nonzeros.h"
#include "convolution/cpu/tap_rows.h"
#include "convolution/operands.h"
#include "convolution/packed.h"
#include "runtime/cpu/executor.h"

#define MMV_IN_REGISTERS _Pragma("GCC unroll 8")

namespace mmvoxel {
namespace cpu {
namespace {

constexpr int64_t kMaxSlices = 16;

// Weights are kept as [taps, panels, in_channels, kPanel]: a panel's rows are adjacent cache lines,
// where those of a wide matrix would compete for a few sets of the cache.
template <class W>
constexpr int64_t kPanel = 64 / sizeof(W);

// A task sums this many output channels at a time, on its stack.
template <class W>
constexpr int64_t kBand = 8 * kPanel<W>;

struct Sizes {
  int64_t in_channels, columns;
};

namespace portable {
#define MMV_TARGET
constexpr int kVectorBytes = 16, kMaxVectors = 2;
template <class W>
using Vector = Pack<W, kVectorBytes / sizeof(W)>;
template <class W>
Vector<W> load(const W* from) {
  Vector<W> vector;
  memcpy(&vector, from, sizeof vector);
  return vector;
}
template <class W>
void save(W* to, Vector<W> vector) {
  memcpy(to, &vector, sizeof vector);
}
template <class W>
Vector<W> repeat(W value) {
  Vector<W> vector;
  for (W& lane : vector.at) lane = value;
  return vector;
}
template <class W, int kLanes>
Pack<W, kLanes> multiply_add(Pack<W, kLanes> a, Pack<W, kLanes> b, Pack<W, kLanes> c) {
  for (int i = 0; i < kLanes; ++i) c.at[i] = std::fma(a.at[i], b.at[i], c.at[i]);
  return c;
}
#include "convolution/cpu/convolution_tiles.inc"
#undef MMV_TARGET
}  // namespace portable

#if MMV_X86
#define MMV_VECTOR_FUNCTIONS(W, Vector, prefix, suffix)                                       \
  MMV_TARGET inline Vector load(const W* from) { return prefix##_loadu_##suffix(from); }      \
  MMV_TARGET inline void save(W* to, Vector vector) { prefix##_storeu_##suffix(to, vector); } \
  MMV_TARGET inline Vector repeat(W value) { return prefix##_set1_##suffix(value); }          \
  MMV_TARGET inline Vector multiply_add(Vector a, Vector b, Vector c) {                       \
    return prefix##_fmadd_##suffix(a, b, c);                                                  \
  }

namespace avx2 {
#define MMV_TARGET MMV_TARGET_AVX2
constexpr int kVectorBytes = 32, kMaxVectors = 2;
MMV_VECTOR_FUNCTIONS(float, __m256, _mm256, ps)
MMV_VECTOR_FUNCTIONS(double, __m256d, _mm256, pd)
#include "convolution/cpu/convolution_tiles.inc"
#undef MMV_TARGET
}  // namespace avx2

namespace avx512 {
#define MMV_TARGET MMV_TARGET_AVX512
constexpr int kVectorBytes = 64, kMaxVectors = 4;
MMV_VECTOR_FUNCTIONS(float, __m512, _mm512, ps)
MMV_VECTOR_FUNCTIONS(double, __m512d, _mm512, pd)
#include "convolution/cpu/convolution_tiles.inc"
#undef MMV_TARGET
}  // namespace avx512
#endif

template <class W>
struct Product {
  const mmv_convolution_args& args;
  const W* inputs;
  int simd;
  const NonzeroInputs* nonzeros = nullptr;  // if set, the forward pass reads these

  int64_t padded_columns() const { return divide_up(args.out_channels, kPanel<W>) * kPanel<W>; }
  int64_t tap_size() const { return args.in_channels * padded_columns(); }

  // Runs every tap on the tile from row `first`, whose rows of `outputs` are `stride` apart.
  template <bool kGradient>
  void run_tile(int64_t first, W* outputs, int64_t stride, W* weights, int64_t columns,
                Upcoming upcoming = {}) const {
    auto* run_panels = portable::run_panels<W, kGradient>;
#if MMV_X86
    if (simd == MMV_AVX2) run_panels = avx2::run_panels<W, kGradient>;
    if (simd == MMV_AVX512) run_panels = avx512::run_panels<W, kGradient>;
#endif
    const int64_t rows = std::min(kTileRows, args.rows - first), taps = args.taps;
    const Sizes sizes{args.in_channels, columns};
    const int32_t* const entries = args.table + first * taps;
    const TapRows tap_rows(entries, rows, taps, simd >= MMV_AVX2);
    for (int64_t tap = 0; tap < taps; ++tap) {
      uint32_t present[kTileRows + 8];
      Pairs<W> pairs;
      const int count = pairs.count = tap_rows.list(tap, present);
      if (!count) continue;
      for (int pair = 0; pair < count; ++pair) {
        const int64_t source = pairs.sources[pair] = entries[present[pair] * taps + tap];
        pairs.inputs[pair] = inputs + source * sizes.in_channels;
        pairs.outputs[pair] = outputs + present[pair] * stride;
        if (kGradient) prefetch(pairs.inputs[pair]);
      }
      pairs.repeat_last();
      if (nonzeros) {
        nonzeros->multiply(pairs, weights + tap * tap_size(), columns);
      } else {
        run_panels(pairs, sizes, weights + tap * tap_size(), 0, upcoming);
      }
    }
  }

  // Calls visit(offset among the panels, tap, in, out), for the padding too.
  template <class Visit>
  void for_each_weight(const mmv_context& context, const Visit& visit) const {
    parallel_for(context, args.taps, [&](int64_t tap) {
      const Visit local = visit;  // a copy cannot alias what it writes
      int64_t offset = tap * tap_size();
      for (int64_t first = 0; first < padded_columns(); first += kPanel<W>) {
        for (int64_t in = 0; in < args.in_channels; ++in) {
          for (int64_t out = first; out < first + kPanel<W>; ++out) local(offset++, tap, in, out);
        }
      }
    });
  }
};

template <class T, class W = Wide<T>>
void finish_row(const W* __restrict totals, const W* __restrict scales, const W* __restrict shifts,
                const T* __restrict residual, bool relu, int64_t count, T* __restrict outputs) {
  for (int64_t i = 0; i < count; ++i) {
    store(outputs[i],
          finish(totals[i], scales[i], shifts[i], residual ? widen(residual[i]) : 0, relu));
  }
}

// The weights' panels, then a scale for each output channel, then a shift for each.
template <class W>
int64_t packed_size(const mmv_convolution_args& args) {
  return args.taps * Product<W>{args}.tap_size() + 2 * args.out_channels;
}

template <class T, class W = Wide<T>>
void pack(const mmv_context& context, const mmv_convolution_args& args, W* weights) {
  const Product<W> product{args};
  if (args.weight_dtype == args.dtype) {  // avoids a dtype test for each weight
    product.for_each_weight(
        context, [weights, args](int64_t offset, int64_t tap, int64_t in, int64_t out) {
          const T* given = static_cast<const T*>(args.weights);
          weights[offset] =
              out < args.out_channels ? widen(given[weight_offset(args, tap, in, out)]) : 0;
        });
  } else {
    product.for_each_weight(context,
                            [weights, args](int64_t offset, int64_t tap, int64_t in, int64_t out) {
                              weights[offset] = widen(weight_at<T>(args, tap, in, out));
                            });
  }
  W *scales = weights + args.taps * product.tap_size(), *shifts = scales + args.out_channels;
  for (int64_t out = 0; out < args.out_channels; ++out) {
    const Affine<W> affine = fold_affine<W>(args, out);
    scales[out] = affine.scale, shifts[out] = affine.shift;
  }
}

// Without `packed`, it packs the weights of `args` first.
template <class T, class W = Wide<T>>
void convolve_as(const mmv_context& context, const mmv_convolution_args& args, const void* packed) {
  Workspace workspace(context);
  Executor executor(context);
  const PaddedRows<T, W> inputs(workspace, args.inputs, args.input_rows, args.in_channels, 1, 1);
  Product<W> product{args, inputs.values, simd_for(context)};
  const NonzeroInputs nonzeros(workspace, args, product.simd);
  W* const weights = packed ? static_cast<W*>(const_cast<void*>(packed))  // only read
                            : workspace.take<W>(packed_size<W>(args));
  workspace.require();
  inputs.fill(executor);
  if (!packed) pack<T>(context, args, weights);
  const W *scales = weights + args.taps * product.tap_size(), *shifts = scales + args.out_channels;
  if (nonzeros.list(executor, inputs.values, weights, scales - weights))
    product.nonzeros = &nonzeros;
  parallel_for(context, divide_up(args.rows, kTileRows), [&](int64_t tile) {
    const int64_t first = tile * kTileRows, rows = std::min(kTileRows, args.rows - first);
    alignas(64) W totals[kTileRows * kBand<W>];
    for (int64_t out = 0; out < args.out_channels; out += kBand<W>) {
      const int64_t columns = std::min(kBand<W>, product.padded_columns() - out);
      std::fill_n(totals, rows * columns, 0);
      const int64_t row_bytes = args.out_channels * sizeof(T);
      const auto tile_of = [&](const void* array) {
        return array ? static_cast<const char*>(array) + first * row_bytes : nullptr;
      };
      const Upcoming upcoming{tile_of(args.outputs), tile_of(args.residual), rows * row_bytes};
      product.template run_tile<false>(first, totals, columns, weights + out * args.in_channels,
                                       columns, upcoming);
      const auto finish_rows = [&](int64_t from, int64_t to) {
        for (int64_t row = from; row < to; ++row) {
          const int64_t at = (first + row) * args.out_channels + out;
          finish_row(totals + row * columns, scales + out, shifts + out,
                     args.residual ? static_cast<const T*>(args.residual) + at : nullptr, args.relu,
                     std::min(columns, args.out_channels - out),
                     static_cast<T*>(args.outputs) + at);
        }
      };
      product.simd >= MMV_AVX2 ? run_avx2(finish_rows, 0, rows)
                               : run_portable(finish_rows, 0, rows);
    }
  });
}

// The slices follow from the rows alone, so the sums do not depend on the thread count.
template <class T, class W = Wide<T>>
void weight_gradient_as(const mmv_context& context, const mmv_convolution_args& args) {
  Workspace workspace(context);
  Executor executor(context);
  const PaddedRows<T, W> inputs(workspace, args.inputs, args.input_rows, args.in_channels, 1, 1);
  const PaddedRows<T, W> gradients(workspace, args.outputs, args.rows, args.out_channels, kPanel<W>,
                                   1);
  const Product<W> product{args, inputs.values, simd_for(context)};
  const int64_t tiles = divide_up(args.rows, kTileRows), size = args.taps * product.tap_size();
  const int64_t slices = std::min(kMaxSlices, 2 * divide_up(tiles, 16)), width = gradients.width;
  W* slice_totals = workspace.take<W>(slices * size);
  workspace.require();
  inputs.fill(executor);
  gradients.fill(executor);
  parallel_for(context, slices, [&](int64_t slice) {
    std::fill_n(slice_totals + slice * size, size, 0);
    for (int64_t tile = tiles * slice / slices; tile < tiles * (slice + 1) / slices; ++tile) {
      W* rows = const_cast<W*>(gradients.values) + tile * kTileRows * width;  // only read
      product.template run_tile<true>(tile * kTileRows, rows, width, slice_totals + slice * size,
                                      width);
    }
  });
  product.for_each_weight(context, [&](int64_t offset, int64_t tap, int64_t in, int64_t out) {
    if (out >= args.out_channels) return;
    W total = 0;
    for (int64_t slice = 0; slice < slices; ++slice) total += slice_totals[slice * size + offset];
    store_as(args.weights, args.weight_dtype, weight_offset(args, tap, in, out), total);
  });
}

}  // namespace

void convolve(mmv_context& context, mmv_convolution_args& args) {
  with_dtype(args.dtype,
             [&](auto element) { convolve_as<decltype(element)>(context, args, nullptr); });
}

std::vector<char> pack_layer(const mmv_convolution_args& args) {
  std::vector<char> packed;
  with_dtype(args.dtype, [&](auto element) {
    using W = Wide<decltype(element)>;
    packed.resize(packed_size<W>(args) * sizeof(W));
    pack<decltype(element)>(mmv_context{}, args, reinterpret_cast<W*>(packed.data()));
  });
  return packed;
}

void convolve_packed(mmv_context& context, const mmv_convolution_args& args,
                     const PackedLayer& layer) {
  with_dtype(args.dtype,
             [&](auto element) { convolve_as<decltype(element)>(context, args, layer.weights); });
}

void weight_gradient(mmv_context& context, mmv_convolution_args& args) {
  with_dtype(args.dtype,
             [&](auto element) { weight_gradient_as<decltype(element)>(context, args); });
}

}  // namespace cpu
}  // namespace mmvoxel

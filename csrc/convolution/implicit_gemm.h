// Sparse convolution as a masked implicit GEMM. The input gradient is the same product, over the
// inverse table.
//
// A block owns a tile of outputs. The summed axis is the channels of only those taps that some row
// of the tile has, laid end to end, so a narrow layer covers several taps in a step. Input rows go
// from where they lie straight to shared memory, and a missing neighbour becomes zeros there.
#pragma once

#include "convolution/operands.h"
#include "convolution/tiles.h"

namespace mmvoxel {

// Casts the weights to [taps * chunks a row, out_channels] chunks, whatever their layout.
template <class T>
struct PackWeights {
  mmv_convolution_args args;
  uint32_t row_chunks;
  Chunk<T>* packed;
  Affine<Wide<T>>* affines;

  MMV_HD void operator()(int64_t depth, int64_t out) const {
    constexpr int kElements = 16 / sizeof(T);
    const uint32_t tap = uint32_t(depth) / row_chunks,
                   first = uint32_t(depth) % row_chunks * kElements;
    Chunk<T> chunk;
    MMV_UNROLL for (int i = 0; i < kElements; ++i) chunk.at[i] =
        weight_at<T>(args, tap, first + i, out);
    packed[depth * args.out_channels + out] = chunk;
    if (depth == 0) affines[out] = fold_affine<Wide<T>>(args, out);
  }
};

template <class V>
struct ImplicitGemm {
  using T = typename V::Element;
  using W = Wide<T>;
  using Stage = Chunk<T>[V::kRows + V::kColumns][kStageChunks];  // inputs, then weights
  using Totals = W[2][V::kFragments][4];
  static constexpr int kResidentBlocks = V::kResidentBlocks;
  static constexpr int kThreads = kTileThreads, kWarps = kThreads / kWarpThreads;
  static constexpr int kRowsAPass = kThreads / kStageChunks;

  struct Shared {
    union {
      Stage stages[V::kStages];
      Pack<W, 4> results[V::kRows][V::kColumns / 4 + 1];
    };
    int32_t rows[V::kRows];                       // -1 past the end
    int32_t sources[V::kRows][kWarpThreads + 1];  // their table entries, for 32 taps
    uint32_t taps_present[kWarps];
  };

  const Chunk<T>* inputs;
  const Chunk<T>* weights;
  const Affine<W>* affines;
  const int32_t* table;
  const int32_t* order;
  const T* residual;
  T* outputs;
  int32_t rows, taps, row_chunks, out_channels, column_tiles;
  bool relu, packs_are_aligned;

  MMV_DEVICE void operator()(uint32_t block, Shared& shared) const {
    const int thread = thread_index();
    const int first_column = block % column_tiles * V::kColumns;
    const int position = block / column_tiles * V::kRows + thread;
    if (thread < V::kRows) {
      shared.rows[thread] = position >= rows ? -1 : order ? order[position] : position;
    }
    sync_block();
    Totals totals = {};
    for (int first_tap = 0; first_tap < taps; first_tap += kWarpThreads) {
      uint32_t taps_left = read_table(shared, first_tap);
      const int steps = (count_bits(taps_left) * row_chunks + kStageChunks - 1) / kStageChunks;
      int chunk = thread % kStageChunks;
      const auto load = [&](int stage) {
        for (; chunk >= row_chunks; chunk -= row_chunks) taps_left &= taps_left - 1;
        load_stage(shared, shared.stages[stage], first_tap, lowest_bit(taps_left), chunk,
                   first_column);
        chunk += kStageChunks;
      };
      run_pipeline<V::kStages>(steps, load,
                               [&](int stage) { multiply(shared.stages[stage], totals); });
      sync_block();  // every warp is done with the stages and the table
    }
    share_totals(totals, shared);
    sync_block();
    write_outputs(shared, first_column);
  }

 private:
  // Spreads the same chunk of any eight adjacent rows over all the banks.
  static MMV_DEVICE int swizzle(int row, int chunk) { return chunk ^ (row >> 1 & 3); }

  // Returns a bit for each of the 32 taps that some row has.
  MMV_DEVICE uint32_t read_table(Shared& shared, int first_tap) const {
    const int warp = thread_index() / kWarpThreads, lane = thread_index() % kWarpThreads;
    constexpr int kShare = V::kRows / kWarps;
    int32_t sources[kShare];
    MMV_UNROLL for (int i = 0; i < kShare; ++i) {
      const int64_t row = shared.rows[warp * kShare + i];
      sources[i] = row >= 0 && first_tap + lane < taps ? table[row * taps + first_tap + lane] : -1;
    }
    bool present = false;
    MMV_UNROLL for (int i = 0; i < kShare; ++i) {
      shared.sources[warp * kShare + i][lane] = sources[i];
      present |= sources[i] >= 0;
    }
    uint32_t mask = warp_ballot(present);
    if (lane == 0) shared.taps_present[warp] = mask;
    sync_block();
    MMV_UNROLL for (int other = 0; other < kWarps; ++other) mask |= shared.taps_present[other];
    return mask;
  }

  // A thread copies one chunk of one tap for several rows. The tap is -1 past the last.
  MMV_DEVICE void load_stage(const Shared& shared, Stage& stage, int first_tap, int tap, int chunk,
                             int first_column) const {
    const int first_row = thread_index() / kStageChunks;
    const int place = swizzle(first_row, thread_index() % kStageChunks);
    MMV_UNROLL for (int row = 0; row < V::kRows; row += kRowsAPass) {
      const int32_t source = tap < 0 ? -1 : shared.sources[first_row + row][tap];
      copy_async(&stage[first_row + row][place],
                 inputs + (source < 0 ? 0 : int64_t(source) * row_chunks + chunk), source >= 0);
    }
    const int64_t depth = int64_t((first_tap + tap) * row_chunks + chunk) * out_channels;
    MMV_UNROLL for (int pass = 0; pass < V::kColumns; pass += kRowsAPass) {
      const int column = first_row + pass, out = first_column + column;
      if (V::kColumns < kRowsAPass && column >= V::kColumns) break;
      const bool exists = tap >= 0 && out < out_channels;
      copy_async(&stage[V::kRows + column][place], weights + (exists ? depth + out : 0), exists);
    }
  }

  MMV_DEVICE void multiply(const Stage& stage, Totals& totals) const {
    const int thread = thread_index(), lane = thread % kWarpThreads;
    const int row = V::warp_row(thread), column = V::kRows + V::warp_column(thread);
    if constexpr (V::kTensorCores) {
      if (has_tensor_cores()) return multiply_on_tensor_cores(stage, totals, row, column, lane);
    }
    multiply_plainly(stage, totals, row + lane / 4, column + lane % 4 * 2);
  }

  static MMV_DEVICE void multiply_on_tensor_cores(const Stage& stage, Totals& totals, int row,
                                                  int column, int lane) {
    row += lane % 16;
    column += lane / 16 * 8 + lane % 8;
    MMV_UNROLL for (int chunk = 0; chunk < kStageChunks; chunk += 2) {
      const int a_place = swizzle(row, chunk + lane / 16),
                b_place = swizzle(column, chunk + lane / 8 % 2);
      multiply_fragments<T>(
          totals,
          [&](uint32_t(&a)[4], int offset) { load_matrices(a, &stage[row + offset][a_place]); },
          [&](uint32_t(&b)[4], int offset) { load_matrices(b, &stage[column + offset][b_place]); });
    }
  }

  // Each thread computes the same output elements that it would hold with tensor cores.
  static MMV_DEVICE void multiply_plainly(const Stage& stage, Totals& totals, int row, int column) {
    MMV_ROLLED for (int chunk = 0; chunk < kStageChunks; ++chunk) {
      W a[4][V::kChunkElements];
      MMV_UNROLL for (int m = 0; m < 4; ++m) {
        const Chunk<T> values = stage[row + 8 * m][swizzle(row, chunk)];
        MMV_UNROLL for (int k = 0; k < V::kChunkElements; ++k) a[m][k] = widen(values.at[k]);
      }
      MMV_UNROLL for (int n = 0; n < 2 * V::kFragments; ++n) {
        const Chunk<T> b = stage[column + n / 2 * 8 + n % 2][swizzle(column, chunk)];
        MMV_UNROLL for (int k = 0; k < V::kChunkElements; ++k) {
          const W factor = widen(b.at[k]);
          MMV_UNROLL for (int m = 0; m < 4; ++m) {
            W& total = totals[m / 2][n / 2][m % 2 * 2 + n % 2];
            total = multiply_add(a[m][k], factor, total);
          }
        }
      }
    }
  }

  // The totals pass through shared memory, so that a warp writes whole rows.
  static MMV_DEVICE void share_totals(const Totals& totals, Shared& shared) {
    const int thread = thread_index(), lane = thread % kWarpThreads;
    MMV_UNROLL for (int m = 0; m < 4; ++m) {
      MMV_UNROLL for (int n = 0; n < 2 * V::kFragments; ++n) {
        const int column = V::warp_column(thread) + n / 2 * 8 + lane % 4 * 2 + n % 2;
        shared.results[V::warp_row(thread) + 8 * m + lane / 4][column / 4].at[column % 4] =
            totals[m / 2][n / 2][m % 2 * 2 + n % 2];
      }
    }
  }

  MMV_DEVICE void write_outputs(const Shared& shared, int first_column) const {
    constexpr int kPacks = V::kColumns / 4;
    const int pack = thread_index() % kPacks, out = first_column + 4 * pack;
    const int count = lesser(4, out_channels - out);
    if (count <= 0) return;
    Affine<W> affine[4];
    MMV_UNROLL for (int i = 0; i < 4; ++i) affine[i] = affines[out + lesser(i, count - 1)];
    for (int row = thread_index() / kPacks; row < V::kRows; row += kThreads / kPacks) {
      if (shared.rows[row] < 0) return;
      const int64_t at = int64_t(shared.rows[row]) * out_channels + out;
      const Pack<W, 4> result = shared.results[row][pack];
      Pack<T, 4> values = residual ? load_pack(residual + at, count) : Pack<T, 4>{};
      MMV_UNROLL for (int i = 0; i < 4; ++i) {
        store(values.at[i],
              finish(result.at[i], affine[i].scale, affine[i].shift, widen(values.at[i]), relu));
      }
      store_pack(outputs + at, count, values);
    }
  }

  MMV_DEVICE Pack<T, 4> load_pack(const T* from, int count) const {
    if (packs_are_aligned) return *reinterpret_cast<const Pack<T, 4>*>(from);
    Pack<T, 4> values;
    MMV_UNROLL for (int i = 0; i < 4; ++i) values.at[i] = from[lesser(i, count - 1)];
    return values;
  }

  MMV_DEVICE void store_pack(T* to, int count, const Pack<T, 4>& values) const {
    if (packs_are_aligned) {
      *reinterpret_cast<Pack<T, 4>*>(to) = values;
      return;
    }
    MMV_UNROLL for (int i = 0; i < 4; ++i) {
      if (i < count) to[i] = values.at[i];
    }
  }
};

template <class V, class Executor>
void launch_implicit_gemm(Executor& executor, Workspace workspace,
                          const mmv_convolution_args& args) {
  using T = typename V::Element;
  const PaddedRows<T, T> inputs(workspace, args.inputs, args.input_rows, args.in_channels,
                                V::kChunkElements, sizeof(Chunk<T>));
  const int64_t row_chunks = inputs.width / V::kChunkElements, depth = args.taps * row_chunks;
  const PackWeights<T> pack{args, uint32_t(row_chunks),
                            workspace.take<Chunk<T>>(depth * args.out_channels),
                            workspace.take<Affine<Wide<T>>>(args.out_channels)};
  workspace.require();
  inputs.fill(executor);
  executor.for_each(depth, args.out_channels, pack);
  const uintptr_t addresses =
      reinterpret_cast<uintptr_t>(args.outputs) | reinterpret_cast<uintptr_t>(args.residual);
  executor.for_each_block(
      V::count(args.rows, args.out_channels),
      ImplicitGemm<V>{reinterpret_cast<const Chunk<T>*>(inputs.values), pack.packed, pack.affines,
                      args.table, args.order, static_cast<const T*>(args.residual),
                      static_cast<T*>(args.outputs), int32_t(args.rows), int32_t(args.taps),
                      int32_t(row_chunks), int32_t(args.out_channels),
                      int32_t(V::count(1, args.out_channels)), args.relu != 0,
                      args.out_channels % 4 == 0 && addresses % 16 == 0});
}

template <class Executor>
void launch_convolve(Executor& executor, Workspace workspace, mmv_convolution_args& args) {
  if (args.rows == 0) return;
  // Wide tiles read each input once, but at batch 1 there may be too few to fill the GPU.
  const bool fills = WideTile::count(args.rows, args.out_channels) >= executor.multiprocessors();
  with_variant(args, fills, [&](auto variant) {
    launch_implicit_gemm<Plain<decltype(variant)>>(executor, workspace, args);
  });
}

}  // namespace mmvoxel

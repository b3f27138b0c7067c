// The gradient of a sparse convolution's weights, as an implicit GEMM that sums over rows.
//
// The result is a matrix of (tap, in channel) by out channel. A block owns a tile of it for one
// slice of the rows, and visits only the rows that have one of the tile's taps. A second kernel
// adds the slices in order, so there are no atomics.
#pragma once

#include <algorithm>

#include "convolution/operands.h"
#include "convolution/tiles.h"

namespace mmvoxel {

template <class V>
struct WeightGradient {
  using T = typename V::Element;
  using W = Wide<T>;
  using Totals = W[2][V::kFragments][4];
  static constexpr int kResidentBlocks = V::kResidentBlocks;
  static constexpr int kThreads = kTileThreads, kWarps = kThreads / kWarpThreads;
  static constexpr int kDepth = kStageChunks * V::kChunkElements;  // rows per stage
  static constexpr int kListedRows = 1024;
  static constexpr int kInputChunks = V::kRows / V::kChunkElements;
  static constexpr int kInputPasses = kDepth * kInputChunks / kThreads;
  static constexpr int kGradientChunks = V::kColumns / V::kChunkElements;

  // Eight spare elements put adjacent rows in different banks.
  struct alignas(16) Stage {
    T inputs[kDepth][V::kRows + 8];
    T gradients[kDepth][V::kColumns + 8];
  };
  struct Shared {
    Stage stages[V::kStages];
    int32_t listed[kListedRows];
    int32_t listed_by_warp[kWarps];
  };

  const Chunk<T>* inputs;
  const Chunk<T>* gradients;
  const int32_t* table;
  W* slice_totals;  // [slices, taps * padded in_channels, out_channels]
  int32_t rows, slice_rows, taps, input_chunks, gradient_chunks, out_channels;
  int32_t column_tiles, tiles;

  MMV_DEVICE void operator()(uint32_t block, Shared& shared) const {
    const int thread = thread_index(), slice = block / tiles, tile = block % tiles;
    const int first_chunk = tile / column_tiles * kInputChunks;
    const int first_column = tile % column_tiles * V::kColumns;
    const int first_tap = first_chunk / input_chunks;
    const int last_tap = lesser((first_chunk + kInputChunks - 1) / input_chunks, taps - 1);
    const int own_chunk = first_chunk + thread % kInputChunks, own_tap = own_chunk / input_chunks;
    const int end = lesser(rows, (slice + 1) * slice_rows);
    Totals totals = {};
    for (int from = slice * slice_rows; from < end; from += kListedRows) {
      const int count = list_rows(shared, from, end, first_tap, last_tap);
      // Each step's table entries are read a step early, so that its copies need not wait for them.
      int32_t sources[kInputPasses];
      int loaded = 0;
      find_sources(shared, loaded, count, own_tap, sources);
      const auto load = [&](int stage) {
        load_inputs(shared.stages[stage], sources, own_chunk % input_chunks);
        load_gradients(shared, shared.stages[stage], loaded, count, first_column);
        find_sources(shared, loaded += kDepth, count, own_tap, sources);
      };
      run_pipeline<V::kStages>((count + kDepth - 1) / kDepth, load,
                               [&](int stage) { multiply(shared.stages[stage], totals); });
    }
    write_totals(totals, slice, first_chunk * V::kChunkElements, first_column);
  }

 private:
  // Lists, in order, those of the next rows that have one of these taps. Returns how many.
  MMV_DEVICE int list_rows(Shared& shared, int from, int end, int first_tap, int last_tap) const {
    constexpr int kPasses = kListedRows / kThreads;
    const int warp = thread_index() / kWarpThreads, lane = thread_index() % kWarpThreads;
    const int first_row = from + warp * kPasses * kWarpThreads + lane;
    uint32_t wanted = 0;
    for (int tap = first_tap; tap <= last_tap; ++tap) {
      MMV_UNROLL for (int pass = 0; pass < kPasses; ++pass) {
        const int64_t row = first_row + pass * kWarpThreads;
        wanted |= uint32_t(row < end && table[row * taps + tap] >= 0) << pass;
      }
    }
    uint32_t votes[kPasses];
    int count = 0, place = 0;
    MMV_UNROLL for (int pass = 0; pass < kPasses; ++pass) {
      count += count_bits(votes[pass] = warp_ballot(wanted >> pass & 1));
    }
    if (lane == 0) shared.listed_by_warp[warp] = count;
    sync_block();  // every warp is also done with the last list and its stages
    count = 0;
    MMV_UNROLL for (int other = 0; other < kWarps; ++other) {
      if (other == warp) place = count;
      count += shared.listed_by_warp[other];
    }
    MMV_UNROLL for (int pass = 0; pass < kPasses; ++pass) {
      const int rank = count_bits(votes[pass] & ((1u << lane) - 1));
      if (wanted >> pass & 1) shared.listed[place + rank] = first_row + pass * kWarpThreads;
      place += count_bits(votes[pass]);
    }
    sync_block();
    return count;
  }

  static MMV_DEVICE int input_depth(int pass) {
    return (pass * kThreads + thread_index()) / kInputChunks;
  }

  MMV_DEVICE void find_sources(const Shared& shared, int first, int count, int tap,
                               int32_t (&sources)[kInputPasses]) const {
    MMV_UNROLL for (int pass = 0; pass < kInputPasses; ++pass) {
      const int at = first + input_depth(pass);
      sources[pass] =
          at < count && tap < taps ? table[int64_t(shared.listed[at]) * taps + tap] : -1;
    }
  }

  MMV_DEVICE void load_inputs(Stage& stage, const int32_t (&sources)[kInputPasses],
                              int chunk) const {
    const int column = thread_index() % kInputChunks * V::kChunkElements;
    MMV_UNROLL for (int pass = 0; pass < kInputPasses; ++pass) {
      const int64_t source = sources[pass];
      copy_async(&stage.inputs[input_depth(pass)][column],
                 inputs + (source < 0 ? 0 : source * input_chunks + chunk), source >= 0);
    }
  }

  MMV_DEVICE void load_gradients(const Shared& shared, Stage& stage, int first, int count,
                                 int first_column) const {
    const int place = thread_index() % kGradientChunks,
              chunk = first_column / V::kChunkElements + place;
    MMV_UNROLL for (int pass = 0; pass < kDepth * kGradientChunks; pass += kThreads) {
      const int depth = (pass + thread_index()) / kGradientChunks;
      if (kDepth * kGradientChunks < kThreads && depth >= kDepth) break;
      const bool exists = first + depth < count && chunk < gradient_chunks;
      const int64_t at =
          exists ? int64_t(shared.listed[first + depth]) * gradient_chunks + chunk : 0;
      copy_async(&stage.gradients[depth][place * V::kChunkElements], gradients + at, exists);
    }
  }

  MMV_DEVICE void multiply(const Stage& stage, Totals& totals) const {
    const int thread = thread_index(), lane = thread % kWarpThreads;
    const int row = V::warp_row(thread), column = V::warp_column(thread);
    if constexpr (V::kTensorCores) {
      if (has_tensor_cores()) {
        MMV_UNROLL for (int k = 0; k < kDepth; k += kDepth / 2) {
          multiply_fragments<T>(
              totals,
              [&](uint32_t(&a)[4], int offset) {
                load_words<true>(a, stage.inputs, k, row + offset);
              },
              [&](uint32_t(&b)[4], int offset) {
                load_words<false>(b, stage.gradients, k, column + offset);
              });
        }
        return;
      }
    }
    multiply_plainly(stage, totals, row + lane / 4 * 4, column + lane % 4 * 4);
  }

  // Both factors lie with the summed axis outermost. A's words step across first, and B's down.
  template <bool kIsA, int kWidth>
  static MMV_DEVICE void load_words(uint32_t (&words)[4], const T (&matrix)[kDepth][kWidth], int k,
                                    int first) {
    const int lane = thread_index() % kWarpThreads;
    if constexpr (sizeof(T) == 2) {
      const int down = kIsA ? lane / 16 : lane / 8 % 2, across = kIsA ? lane / 8 % 2 : lane / 16;
      load_matrices_transposed(words, &matrix[k + 8 * down + lane % 8][first + 8 * across]);
    } else {
      MMV_UNROLL for (int i = 0; i < 4; ++i) {
        const int down = kIsA ? i / 2 : i % 2, across = kIsA ? i % 2 : i / 2;
        words[i] =
            same_bits<uint32_t>(matrix[k + 4 * down + lane % 4][first + 8 * across + lane / 4]);
      }
    }
  }

  // Here a thread has four adjacent rows, and columns in fours, so that it loads them as packs.
  static MMV_DEVICE void multiply_plainly(const Stage& stage, Totals& totals, int row, int column) {
    using Four = Pack<T, 4>;
    MMV_ROLLED for (int first = 0; first < kDepth; first += 4) {
      MMV_UNROLL for (int k = first; k < first + 4; ++k) {
        const Four a = *reinterpret_cast<const Four*>(&stage.inputs[k][row]);
        MMV_UNROLL for (int n = 0; n < V::kFragments; n += 2) {
          const Four b = *reinterpret_cast<const Four*>(&stage.gradients[k][column + 8 * n]);
          MMV_UNROLL for (int i = 0; i < 16; ++i) {
            const int m = i / 4, j = i % 4;
            W& total = totals[m / 2][n + j / 2][m % 2 * 2 + j % 2];
            total = multiply_add(widen(a.at[m]), widen(b.at[j]), total);
          }
        }
      }
    }
  }

  MMV_DEVICE void write_totals(const Totals& totals, int slice, int first_row,
                               int first_column) const {
    const int thread = thread_index(), g = thread % kWarpThreads / 4, t = thread % 4;
    const int height = taps * input_chunks * V::kChunkElements;
    const bool fragments = V::kTensorCores && has_tensor_cores();
    MMV_UNROLL for (int m = 0; m < 4; ++m) {
      const int row = first_row + V::warp_row(thread) + (fragments ? 8 * m + g : 4 * g + m);
      if (row >= height) continue;
      W* to = slice_totals + (int64_t(slice) * height + row) * out_channels;
      MMV_UNROLL for (int n = 0; n < 2 * V::kFragments; ++n) {
        const int within = fragments ? n / 2 * 8 + 2 * t + n % 2 : n / 4 * 16 + 4 * t + n % 4;
        const int column = first_column + V::warp_column(thread) + within;
        if (column < out_channels) to[column] = totals[m / 2][n / 2][m % 2 * 2 + n % 2];
      }
    }
  }
};

template <class W>
struct AddSlices {
  mmv_convolution_args args;
  const W* slice_totals;
  uint32_t slices, width;

  MMV_HD void operator()(int64_t row, int64_t out) const {
    const uint32_t tap = uint32_t(row) / width, in = uint32_t(row) % width;
    if (in >= args.in_channels) return;
    W total = 0;
    for (int64_t slice = 0; slice < slices; ++slice) {
      total += slice_totals[(slice * args.taps * width + row) * args.out_channels + out];
    }
    store_as(args.weights, args.weight_dtype, weight_offset(args, tap, in, out), total);
  }
};

template <class V, class Executor>
void launch_sliced_gradient(Executor& executor, Workspace workspace,
                            const mmv_convolution_args& args) {
  using T = typename V::Element;
  constexpr int64_t kMinSliceRows = 256;
  const PaddedRows<T, T> inputs(workspace, args.inputs, args.input_rows, args.in_channels,
                                V::kChunkElements, sizeof(Chunk<T>));
  const PaddedRows<T, T> gradients(workspace, args.outputs, args.rows, args.out_channels,
                                   V::kChunkElements, sizeof(Chunk<T>));
  const int64_t height = args.taps * inputs.width, tiles = V::count(height, args.out_channels);
  // Launch at most one wave of blocks: a few more would run in a second wave and double the time.
  const int64_t max_slices =
      std::max<int64_t>(1, V::kResidentBlocks * executor.multiprocessors() / tiles);
  const int64_t slice_rows = std::max(kMinSliceRows, divide_up(args.rows, max_slices));
  const int64_t slices = divide_up(args.rows, slice_rows);
  Wide<T>* slice_totals = workspace.take<Wide<T>>(slices * height * args.out_channels);
  workspace.require();
  inputs.fill(executor);
  gradients.fill(executor);
  executor.for_each_block(
      slices * tiles,
      WeightGradient<V>{reinterpret_cast<const Chunk<T>*>(inputs.values),
                        reinterpret_cast<const Chunk<T>*>(gradients.values), args.table,
                        slice_totals, int32_t(args.rows), int32_t(slice_rows), int32_t(args.taps),
                        int32_t(inputs.width / V::kChunkElements),
                        int32_t(gradients.width / V::kChunkElements), int32_t(args.out_channels),
                        int32_t(V::count(1, args.out_channels)), int32_t(tiles)});
  executor.for_each(
      height, args.out_channels,
      AddSlices<Wide<T>>{args, slice_totals, uint32_t(slices), uint32_t(inputs.width)});
}

template <class Executor>
void launch_weight_gradient(Executor& executor, Workspace workspace, mmv_convolution_args& args) {
  with_variant(args, true, [&](auto variant) {
    launch_sliced_gradient<Plain<decltype(variant)>>(executor, workspace, args);
  });
}

}  // namespace mmvoxel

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
  static constexpr int kDepth = kStageChunks * V::kChunkElements;           // rows per stage
  static constexpr int kListedRows = 1024, kListed = kListedRows + kDepth;  // loads run ahead
  // A thread copies the same chunk of a few adjacent rows of the list.
  static constexpr int kInputChunks = V::kRows / V::kChunkElements;
  static constexpr int kGradientChunks = V::kColumns / V::kChunkElements;
  static constexpr int kOwnInputs = kDepth * kInputChunks / kThreads;
  static constexpr int kOwnGradients = (kDepth * kGradientChunks + kThreads - 1) / kThreads;

  // Eight spare elements put adjacent rows in different banks.
  struct alignas(16) Stage {
    T inputs[kDepth][V::kRows + 8];
    T gradients[kDepth][V::kColumns + 8];
  };
  static constexpr int kInputRow = (V::kRows + 8) * sizeof(T), kFirstGradient = kDepth * kInputRow;
  static constexpr int kGradientRow = (V::kColumns + 8) * sizeof(T), kChunkBytes = sizeof(Chunk<T>);
  static constexpr int kStages = stages_that_fit(sizeof(Stage), 4 * (kListed + kWarps));
  struct Shared {
    Stage stages[kStages];
    int32_t listed[kListed];  // then -1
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
    const int end = lesser(rows, (slice + 1) * slice_rows);
    Totals totals = {};
    for (int from = slice * slice_rows; from < end; from += kListedRows) {
      const int count = list_rows(shared, from, end, first_tap, last_tap);
      add_rows(shared, count, first_chunk + thread % kInputChunks,
               first_column / V::kChunkElements + thread % kGradientChunks, totals);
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
    const int after = count + thread_index();
    if (after < kListed) shared.listed[after] = -1;
    sync_block();
    return count;
  }

  template <int kCount>
  static MMV_DEVICE Pack<int32_t, kCount> read_list(const int32_t* first) {
    return *reinterpret_cast<const Pack<int32_t, kCount>*>(first);
  }

  // The thread's chunk of the inputs counts through all taps.
  MMV_DEVICE void add_rows(Shared& shared, int count, int input_chunk, int gradient_chunk,
                           Totals& totals) const {
    const int thread = thread_index(), tap = input_chunk / input_chunks;
    const int input_depth = thread / kInputChunks * kOwnInputs;
    const int gradient_depth = thread / kGradientChunks * kOwnGradients;
    const int input_place = opaque(input_depth * kInputRow + thread % kInputChunks * kChunkBytes);
    const int gradient_place = opaque(kFirstGradient + gradient_depth * kGradientRow +
                                      thread % kGradientChunks * kChunkBytes);
    // Past the last tap or channel, any will do: those totals are not written.
    const int32_t* const entries = opaque(table + lesser(tap, taps - 1));
    const Chunk<T>* const own_inputs = opaque(inputs + input_chunk % input_chunks);
    const Chunk<T>* const own_gradients =
        opaque(gradients + lesser(gradient_chunk, gradient_chunks - 1));
    const int table_bytes = opaque(4 * taps), input_bytes = opaque(input_chunks * kChunkBytes);
    const int gradient_bytes = opaque(gradient_chunks * kChunkBytes);
    const int none = opaque(-1);  // a test of the sign would take three instructions
    // The table is read a step early, so that the copies need not wait for it.
    const int32_t* listed = shared.listed;
    Pack<int32_t, kOwnInputs> sources;
    const auto find_sources = [&] {
      sources = read_list<kOwnInputs>(listed + input_depth);
      MMV_UNROLL for (int32_t& row : sources.at) {
        if (row > none) row = read_global(row_of(entries, row, table_bytes));
      }
    };
    const auto load = [&](char* stage) {
      const bool has_gradients = kDepth * kGradientChunks >= kThreads || gradient_depth < kDepth;
      const auto own = read_list<kOwnGradients>(listed + gradient_depth);
      MMV_UNROLL for (int i = 0; i < kOwnInputs; ++i) {
        copy_async(stage + input_place + i * kInputRow,
                   row_of(own_inputs, sources.at[i], input_bytes), sources.at[i] > none);
      }
      MMV_UNROLL for (int i = 0; i < kOwnGradients; ++i) {
        if (!has_gradients) break;
        copy_async(stage + gradient_place + i * kGradientRow,
                   row_of(own_gradients, own.at[i], gradient_bytes), own.at[i] > none);
      }
      listed += kDepth;
      find_sources();
    };
    find_sources();
    const int a_place = opaque(first_word<true>(V::warp_row(thread)));
    const int b_place = opaque(kFirstGradient + first_word<false>(V::warp_column(thread)));
    run_pipeline(shared.stages, (count + kDepth - 1) / kDepth, load,
                 [&](const char* stage) { multiply(stage, a_place, b_place, totals); });
  }

  static MMV_DEVICE void multiply(const char* stage, int a_place, int b_place, Totals& totals) {
    if constexpr (V::kTensorCores) {
      if (has_tensor_cores(T{})) {
        MMV_UNROLL for (int k = 0; k < kDepth; k += kDepth / 2) {
          const char *a_rows = stage + a_place + k * kInputRow,
                     *b_rows = stage + b_place + k * kGradientRow;
          multiply_fragments<T, true>(
              totals,
              [&](uint32_t(&a)[4], int first) { load_words<true>(a, a_rows + first * sizeof(T)); },
              [&](uint32_t(&b)[4], int first) {
                load_words<false>(b, b_rows + first * sizeof(T));
              });
        }
        return;
      }
    }
    const int thread = thread_index(), lane = thread % kWarpThreads;
    multiply_plainly(*reinterpret_cast<const Stage*>(stage), totals,
                     V::warp_row(thread) + lane / 4 * 4, V::warp_column(thread) + lane % 4 * 4);
  }

  // Both factors lie with the summed axis outermost. A's words step across first, and B's down.
  template <bool kIsA>
  static MMV_DEVICE int first_word(int column) {
    constexpr int kRow = kIsA ? kInputRow : kGradientRow, kSize = sizeof(T);
    const int lane = thread_index() % kWarpThreads;
    if (kSize > 2) return lane % 4 * kRow + (column + lane / 4) * kSize;
    const int down = kIsA ? lane / 16 : lane / 8 % 2, across = kIsA ? lane / 8 % 2 : lane / 16;
    return (8 * down + lane % 8) * kRow + (column + 8 * across) * kSize;
  }

  template <bool kIsA>
  static MMV_DEVICE void load_words(uint32_t (&words)[4], const char* first) {
    if constexpr (sizeof(T) == 2) {
      load_matrices_transposed(words, first);
    } else {
      MMV_UNROLL for (int i = 0; i < 4; ++i) {
        const int down = kIsA ? i / 2 : i % 2, across = kIsA ? i % 2 : i / 2;
        const char* row = first + 4 * down * (kIsA ? kInputRow : kGradientRow);
        words[i] = reinterpret_cast<const uint32_t*>(row)[8 * across];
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
    const bool fragments = V::kTensorCores && has_tensor_cores(T{});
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
      std::max<int64_t>(1, executor.resident_blocks(WeightGradient<V>{}) / tiles);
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

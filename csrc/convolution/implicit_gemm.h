// Sparse convolution as a masked implicit GEMM. The input gradient is the same product, over the
// inverse table.
//
// A block owns a tile of outputs, for all the taps or for every n-th. The summed axis is the
// channels of only those taps that some row of the tile has, laid end to end, so a narrow layer
// covers several taps in a step. Input rows go from where they lie straight to shared memory, and a
// missing neighbour becomes zeros there.
#pragma once

#include "convolution/outputs.h"
#include "convolution/tiles.h"

namespace mmvoxel {

template <class V>
struct ImplicitGemm {
  using T = typename V::Element;
  using W = Wide<T>;
  using Stage = Chunk<T>[V::kRows + V::kColumns][kStageChunks];  // inputs, then weights
  static constexpr int kChunkBytes = sizeof(Chunk<T>), kRowBytes = kStageChunks * kChunkBytes;
  using Totals = W[2][V::kFragments][4];
  static constexpr int kResidentBlocks = V::kResidentBlocks;
  static constexpr int kThreads = kTileThreads, kWarps = kThreads / kWarpThreads;
  // A thread copies the same chunk of one row in each pass.
  static constexpr int kRowsAPass = kThreads / kStageChunks, kPasses = V::kRows / kRowsAPass;
  static constexpr int kListed = kWarpThreads + 2 * kStageChunks;  // the loads run past the end
  static constexpr int kStages = stages_that_fit(sizeof(Stage), 4 * (kListed + kWarps));
  using Entries = const int32_t* [kPasses];  // those rows of the table

  struct Shared {
    Stage stages[kStages];
    int32_t taps[kListed];
    uint32_t taps_present[kWarps];
  };

  const Chunk<T>* inputs;
  const Chunk<T>* weights;
  const int32_t* table;
  const int32_t* order;
  Outputs<T> outputs;
  int32_t taps, row_chunks, columns, column_tiles;

  MMV_DEVICE void operator()(uint32_t block, Shared& shared) const {
    const int slice = block % outputs.slices, tile = block / outputs.slices;
    const int first_column = tile % column_tiles * V::kColumns;
    const int first_position = tile / column_tiles * V::kRows, rows = outputs.rows.get();
    if (first_position >= rows) return;
    Entries entries;
    MMV_UNROLL for (int pass = 0; pass < kPasses; ++pass) {
      const int position = first_position + pass * kRowsAPass + thread_index() / kStageChunks;
      entries[pass] = opaque(row_of(table, row_at(lesser(position, rows - 1)), 4 * taps));
    }
    Totals totals = {};
    for (int first_tap = slice; first_tap < taps; first_tap += kWarpThreads * outputs.slices) {
      add_taps(shared, entries, list_taps(shared, entries, first_tap), first_column, totals);
    }
    write_totals(totals, slice, first_position, rows, first_column);
  }

 private:
  // Spreads the same chunk of any eight adjacent rows over all the banks.
  static MMV_DEVICE int swizzle(int row, int chunk) { return chunk ^ (row >> 1 & 3); }
  static MMV_DEVICE int offset_of(int row, int chunk) {
    return opaque(row * kRowBytes + swizzle(row, chunk) * kChunkBytes);
  }

  MMV_DEVICE int row_at(int position) const { return order ? order[position] : position; }

  // Lists those of the slice's next 32 taps that some row has. Returns how many.
  MMV_DEVICE int list_taps(Shared& shared, const Entries& entries, int first_tap) const {
    constexpr int kGroups = kWarpThreads / kStageChunks;
    const int thread = thread_index(), lane = thread % kWarpThreads;
    int32_t common[kGroups];  // negative if none of this thread's rows has that tap
    MMV_UNROLL for (int group = 0; group < kGroups; ++group) {
      const int tap = first_tap + (group * kStageChunks + lane % kStageChunks) * outputs.slices;
      common[group] = -1;
      MMV_UNROLL for (int pass = 0; pass < kPasses; ++pass) {
        if (tap < taps) common[group] &= read_global(entries[pass] + tap);
      }
    }
    uint32_t voters = 0;
    MMV_UNROLL for (int group = 0; group < kGroups; ++group) {
      const uint32_t votes = warp_ballot(common[group] >= 0);
      if (group == lane / kStageChunks) voters = votes;
    }
    uint32_t present = warp_ballot(voters >> lane % kStageChunks & 0x11111111);
    if (lane == 0) shared.taps_present[thread / kWarpThreads] = present;
    sync_block();  // every warp is also done with the last list and its stages
    MMV_UNROLL for (int other = 0; other < kWarps; ++other) present |= shared.taps_present[other];
    const int count = count_bits(present);
    if (thread < kWarpThreads && present >> lane & 1) {
      shared.taps[count_bits(present & ((1u << lane) - 1))] = first_tap + lane * outputs.slices;
    }
    if (thread >= count && thread < kListed) shared.taps[thread] = 0;
    sync_block();
    return count;
  }

  MMV_DEVICE void add_taps(Shared& shared, const Entries& entries, int count, int first_column,
                           Totals& totals) const {
    const int first_row = thread_index() / kStageChunks, own = thread_index() % kStageChunks;
    const int place = offset_of(first_row, own);
    const int slot_step = kStageChunks / row_chunks, chunk_step = kStageChunks % row_chunks;
    const int input_bytes = opaque(row_chunks * kChunkBytes);
    const int weight_bytes = opaque(columns * kChunkBytes);
    const Chunk<T>* const own_weights = opaque(weights + first_column + first_row);
    // The table is read a step early, so that the copies need not wait for it.
    int slot = own / row_chunks, chunk = own % row_chunks, tap, sources[kPasses];
    const auto find_sources = [&] {
      tap = shared.taps[slot];
      MMV_UNROLL for (int pass = 0; pass < kPasses; ++pass) {
        sources[pass] = read_global(entries[pass] + uint32_t(tap));
      }
    };
    const auto load = [&](char* stage) {
      const bool exists = slot < count;
      const Chunk<T>* const own_inputs = opaque(inputs + chunk);
      MMV_UNROLL for (int pass = 0; pass < kPasses; ++pass) {
        copy_async(stage + place + pass * kRowsAPass * kRowBytes,
                   row_of(own_inputs, sources[pass], input_bytes), exists && sources[pass] >= 0);
      }
      const Chunk<T>* const factors = row_of(own_weights, tap * row_chunks + chunk, weight_bytes);
      MMV_UNROLL for (int column = 0; column < V::kColumns; column += kRowsAPass) {
        if (V::kColumns < kRowsAPass && first_row >= V::kColumns) break;
        copy_async(stage + place + (V::kRows + column) * kRowBytes, factors + column, exists);
      }
      chunk += chunk_step;
      const bool wraps = chunk >= row_chunks;
      slot += slot_step + wraps, chunk -= wraps ? row_chunks : 0;
      find_sources();
    };
    find_sources();
    const Factors factors;
    run_pipeline(shared.stages, (count * row_chunks + kStageChunks - 1) / kStageChunks, load,
                 [&](const char* stage) { factors.multiply(stage, totals); });
  }

  // Where a thread reads each half of a stage.
  struct Factors {
    int lane = thread_index() % kWarpThreads, row = V::warp_row(thread_index());
    int column = V::kRows + V::warp_column(thread_index()), a_places[2], b_places[2];

    MMV_DEVICE Factors() {
      MMV_UNROLL for (int half = 0; half < 2; ++half) {
        a_places[half] = offset_of(row + lane % 16, 2 * half + lane / 16);
        b_places[half] = offset_of(column + lane / 16 * 8 + lane % 8, 2 * half + lane / 8 % 2);
      }
    }

    MMV_DEVICE void multiply(const char* stage, Totals& totals) const {
      if constexpr (V::kTensorCores) {
        if (has_tensor_cores(T{})) return multiply_on_tensor_cores(stage, totals);
      }
      multiply_plainly(*reinterpret_cast<const Stage*>(stage), totals, row + lane / 4,
                       column + lane % 4 * 2);
    }

    MMV_DEVICE void multiply_on_tensor_cores(const char* stage, Totals& totals) const {
      MMV_UNROLL for (int half = 0; half < 2; ++half) {
        const char *a_rows = stage + a_places[half], *b_rows = stage + b_places[half];
        multiply_fragments<T, false>(
            totals,
            [&](uint32_t(&a)[4], int first) { load_matrices(a, a_rows + first * kRowBytes); },
            [&](uint32_t(&b)[4], int first) { load_matrices(b, b_rows + first * kRowBytes); });
      }
    }
  };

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

  MMV_DEVICE void write_totals(const Totals& totals, int slice, int first_position, int rows,
                               int first_column) const {
    const int thread = thread_index(), lane = thread % kWarpThreads;
    MMV_UNROLL for (int m = 0; m < 4; ++m) {
      const int position = first_position + V::warp_row(thread) + 8 * m + lane / 4;
      if (position >= rows) return;
      const int row = row_at(position);
      MMV_UNROLL for (int n = 0; n < V::kFragments; n += 2) {
        const int out = first_column + V::warp_column(thread) + 8 * n + lane % 4 * 4;
        Pack<W, 4> pack;
        MMV_UNROLL for (int i = 0; i < 4; ++i) pack.at[i] =
            totals[m / 2][n + i / 2][m % 2 * 2 + i % 2];
        if (outputs.slices > 1) {
          outputs.slice_total(slice, row, out) = pack;
        } else {
          outputs.write(row, out, pack);
        }
      }
    }
  }
};

}  // namespace mmvoxel

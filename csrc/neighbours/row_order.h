// Sorts a table's rows by which taps they have, so that a tile of rows can skip many taps.
//
// Each block sorts a run of rows on its own. One launch then serves every table, and a tile's rows
// stay near each other, so that their neighbours share the cache.
#pragma once

#include <vector>

#include "runtime/block.h"

namespace mmvoxel {

struct TableToOrder {
  const int32_t* table;
  int32_t* order;
  RowCount rows;
  int32_t taps;
};

struct OrderRows {
  static constexpr int kThreads = 256, kResidentBlocks = 2, kRunRows = 2048, kMaxTables = 16;
  struct Shared {
    uint64_t keys[kRunRows];  // the taps that are missing, then the place in the run
  };

  TableToOrder tables[kMaxTables];
  uint32_t first_blocks[kMaxTables];

  MMV_DEVICE void operator()(uint32_t block, Shared& shared) const {
    TableToOrder job{};
    int first_row = 0;
    MMV_UNROLL for (int i = 0; i < kMaxTables; ++i) {
      if (tables[i].table && first_blocks[i] <= block) {
        job = tables[i];
        first_row = (block - first_blocks[i]) * kRunRows;
      }
    }
    const int rows = lesser(+kRunRows, job.rows.get() - first_row), thread = thread_index();
    int size = 2;
    while (size < rows) size *= 2;
    for (int i = thread; i < size; i += kThreads) {
      shared.keys[i] =
          i < rows ? uint64_t(missing_taps(job, first_row + i)) << 32 | i : ~uint64_t(0);
    }
    for (int merged = 2; merged <= size; merged *= 2) {  // a bitonic sort
      for (int gap = merged / 2; gap > 0; gap /= 2) {
        sync_block();
        for (int pair = thread; pair < size / 2; pair += kThreads) {
          const int low = 2 * pair - (pair & (gap - 1));
          const uint64_t a = shared.keys[low], b = shared.keys[low + gap];
          if ((a > b) == ((low & merged) == 0)) shared.keys[low] = b, shared.keys[low + gap] = a;
        }
      }
    }
    sync_block();
    for (int i = thread; i < rows; i += kThreads) {
      job.order[first_row + i] = first_row + int32_t(uint32_t(shared.keys[i]));
    }
  }

  // A bit mask over the first 32 taps.
  static MMV_DEVICE uint32_t missing_taps(const TableToOrder& job, int64_t row) {
    uint32_t missing = 0;
    for (int tap = 0; tap < lesser(job.taps, 32); ++tap) {
      missing |= uint32_t(job.table[row * job.taps + tap] < 0) << tap;
    }
    return missing;
  }
};

template <class Executor>
void order_rows(Executor& executor, const std::vector<TableToOrder>& tables) {
  for (size_t done = 0; done < tables.size();) {
    OrderRows kernel{};
    uint32_t blocks = 0;
    for (int i = 0; i < OrderRows::kMaxTables && done < tables.size(); ++i, ++done) {
      kernel.tables[i] = tables[done];
      kernel.first_blocks[i] = blocks;
      blocks += uint32_t(divide_up(tables[done].rows.capacity, OrderRows::kRunRows));
    }
    executor.for_each_block(blocks, kernel);
  }
}

}  // namespace mmvoxel

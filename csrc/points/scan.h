// Searching with no tree on CUDA: a warp for each centre passes over the points of its sample.
#pragma once

#include "points/parts.h"
#include "points/tree.h"
#include "runtime/block.h"

namespace mmvoxel {

struct ScanningBlock {
  static constexpr int kThreads = 128, kWarps = kThreads / kWarpThreads, kResidentBlocks = 8;

  static MMV_DEVICE int warp() { return thread_index() / kWarpThreads; }
  static MMV_DEVICE int lane() { return thread_index() % kWarpThreads; }
  // A warp beyond the last centre has nothing to do.
  static MMV_DEVICE int64_t centre_in(uint32_t block) { return int64_t(block) * kWarps + warp(); }

  // Calls take(first, lanes) for each run of 32 rows of which some pass the test, in order, until
  // that returns false. Several runs are loaded and tested at once, before any is taken.
  template <class Test, class Take>
  static MMV_DEVICE void scan(const float* points, RowRange span, const Test& passes,
                              const Take& take) {
    constexpr int kRuns = 4;
    for (uint32_t first = span.start; first < span.end; first += kRuns * kWarpThreads) {
      uint32_t own = 0;
      MMV_UNROLL for (int run = 0; run < kRuns; ++run) {
        const uint32_t row = first + run * kWarpThreads + lane();
        const bool is_hit = passes(Position::of(points, lesser(row, span.end - 1)));
        own |= uint32_t(is_hit & (row < span.end)) << run;
      }
      if (!warp_ballot(own)) continue;
      MMV_ROLLED for (int run = 0; run < kRuns; ++run) {
        const uint32_t lanes = warp_ballot(own >> run & 1);
        if (lanes && !take(first + run * kWarpThreads, lanes)) return;
      }
    }
  }
};

template <class Executor, class Kernel>
void for_each_warp(Executor& executor, int64_t centres, const Kernel& kernel) {
  executor.for_each_block(divide_up(centres, Kernel::kWarps), kernel);
}

}  // namespace mmvoxel

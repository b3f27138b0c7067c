// Sums of rows, a few adjacent channels at a time: a CPU's vectors, or one load of a GPU's thread.
#pragma once

#include "runtime/scalars.h"

namespace mmvoxel {

// If kPacked, rows are aligned, and one instruction moves all the lanes.
template <class T, int kMost, bool kPacked, class Count = ConstantCount<kMost>>
struct LaneTotals {
  Count lanes;
  Wide<T> totals[kMost];

  MMV_HD explicit LaneTotals(Count lanes = {}) : lanes(lanes), totals{} {}

  template <class Combine>
  MMV_HD void fold(const T* row, const Combine& combine) {
    Pack<T, kMost> pack;
    if (kPacked) pack = *reinterpret_cast<const Pack<T, kMost>*>(row);
    for (int lane = 0; lane < lanes; ++lane) {
      totals[lane] = combine(totals[lane], widen(kPacked ? pack.at[lane] : row[lane]));
    }
  }

  MMV_HD void add(Wide<T> factor, const T* row) {
    fold(row, [=](Wide<T> total, Wide<T> value) { return total + factor * value; });
  }

  MMV_HD void write(T* row) const {
    Pack<T, kMost> pack;
    for (int lane = 0; lane < lanes; ++lane)
      store(kPacked ? pack.at[lane] : row[lane], totals[lane]);
    if (kPacked) *reinterpret_cast<Pack<T, kMost>*>(row) = pack;
  }
};

template <class T, int kMost, bool kPacked, class Kernel>
struct ByLanes {
  Kernel kernel;
  int64_t channels;

  MMV_HD void operator()(int64_t row, int64_t lane_group) const {
    const int64_t channel = lane_group * kMost;
    if constexpr (!kPacked) {
      const int left = int(lesser<int64_t>(channels - channel, kMost));
      if (left == kMost / 2) return kernel(row, channel, LaneTotals<T, kMost / 2, false>());
      if (left < kMost) return kernel(row, channel, LaneTotals<T, kMost, false, int>(left));
    }
    kernel(row, channel, LaneTotals<T, kMost, kPacked>());
  }
};

// Calls kernel(row, first channel, LaneTotals of zeros), for rows of `input` and `output`.
template <class T, class Executor, class Kernel>
void sum_by_lanes(Executor& executor, int64_t rows, int64_t channels, const void* input,
                  const void* output, const Kernel& kernel) {
  constexpr int kPack = 16 / sizeof(T);
  const uintptr_t addresses =
      reinterpret_cast<uintptr_t>(input) | reinterpret_cast<uintptr_t>(output);
  if constexpr (!Executor::kRunsBlocks) {
    executor.for_each(rows, divide_up(channels, 32),
                      ByLanes<T, 32, false, Kernel>{kernel, channels});
  } else if (channels % kPack == 0 && addresses % 16 == 0) {
    executor.for_each(rows, channels / kPack, ByLanes<T, kPack, true, Kernel>{kernel, channels});
  } else {
    executor.for_each(rows, channels, ByLanes<T, 1, true, Kernel>{kernel, channels});
  }
}

}  // namespace mmvoxel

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

template <class T, int kLanes, class Kernel>
struct ByPacks {
  Kernel kernel;

  MMV_HD void operator()(int64_t row, int64_t pack) const {
    kernel(row, pack * kLanes, LaneTotals<T, kLanes, true>());
  }
};

// In as few passes as keep the totals in a CPU's registers. BEV pools mostly have 80 channels.
template <class T, class Kernel>
struct ByVectors {
  Kernel kernel;
  int64_t channels;

  template <int kLanes>
  bool takes(int64_t row, int64_t& channel) const {
    if (channels - channel < kLanes) return false;
    kernel(row, channel, LaneTotals<T, kLanes, false>());
    channel += kLanes;
    return true;
  }

  void operator()(int64_t row) const {
    int64_t channel = 0;
    if constexpr (std::is_same<T, float>::value) {
      if (channels == 80) takes<80>(row, channel);
      while (takes<64>(row, channel)) continue;
    }
    while (takes<32>(row, channel)) continue;
    if (channel == channels) return;
    kernel(row, channel, LaneTotals<T, 32, false, int>(int(channels - channel)));
  }
};

// Calls kernel(row, first channel, LaneTotals of zeros), for rows of `input` and `output`.
template <class T, class Executor, class Kernel>
void sum_by_lanes(Executor& executor, int64_t rows, int64_t channels, const void* input,
                  const void* output, const Kernel& kernel) {
  constexpr int kPack = 16 / sizeof(T);
  const uintptr_t addresses =
      reinterpret_cast<uintptr_t>(input) | reinterpret_cast<uintptr_t>(output);
  if constexpr (!Executor::kRunsBlocks && std::is_same<T, float>::value) {
    executor.for_each_wide(rows, ByVectors<T, Kernel>{kernel, channels});
  } else if constexpr (!Executor::kRunsBlocks) {
    executor.for_each(rows, ByVectors<T, Kernel>{kernel, channels});
  } else if (channels % kPack == 0 && addresses % 16 == 0) {
    executor.for_each(rows, channels / kPack, ByPacks<T, kPack, Kernel>{kernel});
  } else {
    executor.for_each(rows, channels, ByPacks<T, 1, Kernel>{kernel});
  }
}

}  // namespace mmvoxel

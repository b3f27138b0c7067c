// Sparse max pooling and its gradient. Both only gather.
#pragma once

#include "runtime/scalars.h"
#include "runtime/workspace.h"

namespace mmvoxel {

template <class T, int kLanes, bool kBackward>
struct PoolRows {
  using W = Wide<T>;
  mmv_pool_args args;

  MMV_HD void operator()(int64_t row, int64_t lane_group) const {
    const int64_t channel = lane_group * kLanes;
    const int lanes = kLanes == 1 ? 1 : lesser<int64_t>(kLanes, args.channels - channel);
    W results[kLanes];
    int32_t winners[kLanes];
    for (int lane = 0; lane < lanes; ++lane) {
      results[lane] = kBackward ? 0 : W(args.floor);
      winners[lane] = -1;
    }
    for (int64_t tap = 0; tap < args.taps; ++tap) {
      const int64_t source = args.table[row * args.taps + tap];
      if (source < 0) continue;
      for (int lane = 0; lane < lanes; ++lane) {
        const W value = at(args.inputs, source, channel + lane);
        if (!kBackward) {
          const bool wins = (value > results[lane]) | (winners[lane] < 0);
          winners[lane] = wins ? int32_t(source) : winners[lane];
          results[lane] = value > results[lane] ? value : results[lane];
        } else if (at(args.own_values, row, channel + lane) ==
                   at(args.other_values, source, channel + lane)) {
          results[lane] += value;
        }
      }
    }
    T* to = static_cast<T*>(args.outputs) + row * args.channels + channel;
    for (int lane = 0; lane < lanes; ++lane) store(to[lane], results[lane]);
    for (int lane = 0; args.winners && lane < lanes; ++lane) {
      args.winners[row * args.channels + channel + lane] = winners[lane];
    }
  }

  MMV_HD W at(const void* matrix, int64_t row, int64_t channel) const {
    return widen(static_cast<const T*>(matrix)[row * args.channels + channel]);
  }
};

template <bool kBackward, class Executor>
void pool_rows(Executor& executor, const mmv_pool_args& args) {
  with_dtype(args.dtype, [&](auto element) {
    executor.for_each(args.rows, divide_up(args.channels, Executor::kLanes),
                      PoolRows<Plain<decltype(element)>, Executor::kLanes, kBackward>{args});
  });
}

template <class Executor>
void launch_max_pool(Executor& executor, Workspace, mmv_pool_args& args) {
  pool_rows<false>(executor, args);
}

template <class Executor>
void launch_max_pool_backward(Executor& executor, Workspace, mmv_pool_args& args) {
  pool_rows<true>(executor, args);
}

}  // namespace mmvoxel

// The gradient of a weighted gather's weights.
#pragma once

#include "runtime/block.h"
#include "runtime/workspace.h"

namespace mmvoxel {

// So that a CPU's vectors and a GPU's adjacent threads both add in one fixed order.
constexpr int kPartialSums = 16;

template <class T>
struct RowPair {
  using W = Wide<T>;
  const T *first, *second;
  W share;  // 0 if the row adds nothing

  MMV_HD RowPair(const mmv_row_products_args& args, int64_t point, int64_t tap) {
    const bool exists = args.index[tap] >= 0 && args.index[tap] < args.rows;
    const int64_t row = exists ? args.index[tap] : 0;
    first = static_cast<const T*>(args.by_point) + point * args.channels;
    second = static_cast<const T*>(args.by_row) + row * args.channels;
    share = !exists ? 0 : args.counts ? args.counts[row] : 1;
  }

  MMV_HD W term(int64_t channel) const { return widen(first[channel]) * widen(second[channel]); }

  MMV_HD W finish(const W* sums) const {
    W total = 0;
    for (int lane = 0; lane < kPartialSums; ++lane) total += sums[lane];
    return share == 0 ? 0 : total / share;
  }
};

template <class T>
struct RowProducts {
  mmv_row_products_args args;

  MMV_HD void operator()(int64_t point, int64_t k) const {
    const RowPair<T> pair(args, point, point * args.taps + k);
    const int64_t channels = pair.share == 0 ? 0 : args.channels;
    Wide<T> sums[kPartialSums] = {};
    int64_t start = 0;
    for (; start + kPartialSums <= channels; start += kPartialSums) {
      for (int lane = 0; lane < kPartialSums; ++lane) sums[lane] += pair.term(start + lane);
    }
    for (int lane = 0; start + lane < channels; ++lane) sums[lane] += pair.term(start + lane);
    static_cast<Wide<T>*>(args.products)[point * args.taps + k] = pair.finish(sums);
  }
};

// Sixteen adjacent threads make a product's partial sums. Then each thread finishes one product.
template <class T>
struct CoalescedRowProducts {
  static constexpr int kThreads = 128, kResidentBlocks = 4;
  struct Shared {
    Wide<T> sums[kThreads][kPartialSums + 1];
  };
  mmv_row_products_args args;

  MMV_DEVICE void operator()(uint32_t block, Shared& shared) const {
    const int thread = thread_index(), lane = thread % kPartialSums;
    const int64_t first = int64_t(block) * kThreads;
    const int count = int(lesser<int64_t>(kThreads, args.points * args.taps - first));
    for (int at = thread / kPartialSums; at < count; at += kThreads / kPartialSums) {
      const RowPair<T> pair(args, (first + at) / args.taps, first + at);
      const int64_t channels = pair.share == 0 ? 0 : args.channels;
      Wide<T> sum = 0;
      for (int64_t channel = lane; channel < channels; channel += kPartialSums) {
        sum += pair.term(channel);
      }
      shared.sums[at][lane] = sum;
    }
    sync_block();
    if (thread >= count) return;
    static_cast<Wide<T>*>(args.products)[first + thread] =
        RowPair<T>(args, 0, first + thread).finish(shared.sums[thread]);
  }
};

template <class Executor>
void launch_row_products(Executor& executor, Workspace, mmv_row_products_args& args) {
  with_dtype(args.dtype, [&](auto element) {
    using T = Plain<decltype(element)>;
    if constexpr (Executor::kRunsBlocks) {
      using Kernel = CoalescedRowProducts<T>;
      executor.for_each_block(divide_up(args.points * args.taps, Kernel::kThreads), Kernel{args});
    } else {
      executor.for_each(args.points, args.taps, RowProducts<T>{args});
    }
  });
}

}  // namespace mmvoxel

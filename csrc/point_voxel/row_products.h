// Dot products of pairs of rows, as for the gradient of a weighted gather's weights.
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
  int64_t channels;  // 0 if the product is 0
  W divisor;
  W* product;  // null if it is not wanted

  MMV_HD W term(int64_t channel) const { return widen(first[channel]) * widen(second[channel]); }

  MMV_HD void finish(const W* sums) const {
    W total = 0;
    for (int lane = 0; lane < kPartialSums; ++lane) total += sums[lane];
    if (product) *product = channels ? total / divisor : 0;
  }
};

// `pairs(i)` gives a RowPair.
template <class T, class Pairs>
struct RowProducts {
  Pairs pairs;

  MMV_HD void operator()(int64_t i) const {
    const RowPair<T> pair = pairs(i);
    Wide<T> sums[kPartialSums] = {};
    int64_t start = 0;
    for (; start + kPartialSums <= pair.channels; start += kPartialSums) {
      MMV_VECTORIZE
      for (int lane = 0; lane < kPartialSums; ++lane) sums[lane] += pair.term(start + lane);
    }
    for (int lane = 0; start + lane < pair.channels; ++lane) sums[lane] += pair.term(start + lane);
    pair.finish(sums);
  }
};

// Sixteen adjacent threads make a product's partial sums. Then each thread finishes one product.
template <class T, class Pairs>
struct CoalescedRowProducts {
  static constexpr int kThreads = 128, kResidentBlocks = 4;
  struct Shared {
    Wide<T> sums[kThreads][kPartialSums + 1];
  };
  Pairs pairs;
  int64_t pair_count;

  MMV_DEVICE void operator()(uint32_t block, Shared& shared) const {
    const int thread = thread_index(), lane = thread % kPartialSums;
    const int64_t first = int64_t(block) * kThreads;
    const int count = int(lesser<int64_t>(kThreads, pair_count - first));
    for (int at = thread / kPartialSums; at < count; at += kThreads / kPartialSums) {
      const RowPair<T> pair = pairs(first + at);
      Wide<T> sum = 0;
      for (int64_t channel = lane; channel < pair.channels; channel += kPartialSums) {
        sum += pair.term(channel);
      }
      shared.sums[at][lane] = sum;
    }
    sync_block();
    if (thread < count) pairs(first + thread).finish(shared.sums[thread]);
  }
};

template <class T, class Executor, class Pairs>
void multiply_rows(Executor& executor, int64_t count, const Pairs& pairs) {
  if constexpr (Executor::kRunsBlocks) {
    using Kernel = CoalescedRowProducts<T, Pairs>;
    executor.for_each_block(divide_up(count, Kernel::kThreads), Kernel{pairs, count});
  } else {
    executor.for_each(count, RowProducts<T, Pairs>{pairs});
  }
}

template <class T>
struct PointsAndRows {
  mmv_row_products_args args;

  MMV_HD RowPair<T> operator()(int64_t tap) const {
    const bool exists = is_below(args.index[tap], args.rows);
    const int64_t row = exists ? args.index[tap] : 0, point = uint32_t(tap) / uint32_t(args.taps);
    const Wide<T> share = !exists ? 0 : args.counts ? args.counts[row] : 1;
    return {static_cast<const T*>(args.by_point) + point * args.channels,
            static_cast<const T*>(args.by_row) + row * args.channels,
            share == 0 ? 0 : args.channels, share, static_cast<Wide<T>*>(args.products) + tap};
  }
};

template <class Executor>
void launch_row_products(Executor& executor, Workspace, mmv_row_products_args& args) {
  with_dtype(args.dtype, [&](auto element) {
    using T = Plain<decltype(element)>;
    multiply_rows<T>(executor, args.points * args.taps, PointsAndRows<T>{args});
  });
}

}  // namespace mmvoxel

// The voxels' features: their member points, or their means.
#pragma once

#include "voxelize/cpu/row_members.h"

namespace mmvoxel {
namespace cpu {

// Calls move(i, source(i), target(i)) for each member, with its source and target already on their
// way from memory.
template <class Source, class Target, class Move>
void move_members(uint32_t size, Source source, Target target, Move move) {
  constexpr uint32_t kAhead = 32;
  const auto fetch = [&](uint32_t i) {
    prefetch(source(i));
    prefetch(target(i));
  };
  for (uint32_t i = 0; i < lesser(kAhead, size); ++i) fetch(i);
  uint32_t i = 0;
  for (; i + kAhead < size; ++i) {
    fetch(i + kAhead);
    move(i, source(i), target(i));
  }
  for (; i < size; ++i) move(i, source(i), target(i));
}

// Of one chunk of points. Each has a place of its own, so any thread may take any chunk.
template <class T>
void place_member_points(const SamplePlan& plan, uint32_t chunk, int64_t channels,
                         int64_t max_points, T* voxels) {
  const T* points = static_cast<const T*>(plan.points);
  const ChunkPoints list(plan, chunk);
  with_width(channels, [&](auto width) {
    move_members(
        plan.chunks[chunk].kept,
        [=](uint32_t i) { return points + int64_t(list.points[i]) * width; },
        [=](uint32_t i) { return voxels + (list.rows[i] * max_points + list.ranks[i]) * width; },
        [=](uint32_t, const T* from, T* to) { memcpy(to, from, width * sizeof(T)); });
  });
}

template <class T, class Width>
void add_row(const T* __restrict values, Wide<T>* __restrict sums, Width width) {
  for (int64_t c = 0; c < width; ++c) sums[c] += widen(values[c]);
}

// Averages columns [first, first + width) in the order of scatter/segments.h. `sums` holds each
// row's current run; a row that outgrows one takes a place in run_totals for the earlier ones.
template <class T, class Width, class Also>
void average_columns(const RowRange& range, int64_t channels, int64_t first, Width width,
                     Wide<T>* sums, int64_t stride, uint32_t& long_rows, T* means,
                     const Also& also) {
  using W = Wide<T>;
  const T* points = static_cast<const T*>(range.plan->points) + first;
  uint32_t* const places = range.plan->slot_rows;
  const auto earlier_runs = [&](uint32_t row) {
    return static_cast<W*>(range.plan->run_totals) + places[row] * channels + first;
  };
  const auto close_run = [&](uint32_t row, uint32_t rank) {
    if (rank == kRun && first == 0) places[row] = atomic_add(&long_rows, 1);
    W *earlier = earlier_runs(row), *run = sums + row * stride;
    for (int64_t c = 0; c < width; ++c) earlier[c] = rank == kRun ? run[c] : earlier[c] + run[c];
    std::fill_n(run, int64_t(width), 0);
  };
  std::fill(sums + range.from * stride, sums + range.to * stride, 0);
  range.stream([&](const Members& members) {
    const auto source = [=, &members](uint32_t i) { return points + members.points[i] * channels; };
    const auto target = [=, &members](uint32_t i) { return sums + members.rows[i] * stride; };
    if (range.max_points <= kRun) {
      move_members(members.size, source, target,
                   [=](uint32_t, const T* from, W* to) { add_row(from, to, width); });
    } else {
      move_members(members.size, source, target, [&](uint32_t i, const T* from, W* to) {
        // One test and not two, because whether a rank is 0 cannot be predicted.
        const uint32_t rank = members.ranks[i];
        if (__builtin_expect((rank + (rank == 0)) % kRun == 0, 0)) close_run(members.rows[i], rank);
        add_row(from, to, width);
      });
    }
    also(members);
  });
  for (uint32_t row = range.from; row < range.to; ++row) {
    const uint32_t count = range.counts[row];
    W* sum = sums + row * stride;
    if (count > kRun) {
      for (int64_t c = 0; c < width; ++c) sum[c] = earlier_runs(row)[c] + sum[c];
    }
    T* mean = means + row * channels + first;
    if constexpr (std::is_same<T, W>::value) mean = sum;  // already equal; this tells the compiler
    for (int64_t c = 0; c < width; ++c) store(mean[c], sum[c] / W(int32_t(count)));
  }
}

template <class T, class Also>
void write_means(const RowRange& range, int64_t channels, uint32_t& long_rows, T* means,
                 const Also& also) {
  if constexpr (std::is_same<T, Wide<T>>::value) {
    with_width(channels, [&](auto width) {
      average_columns(range, channels, 0, width, means, channels, long_rows, means, also);
    });
  } else {
    for (int64_t first = 0; first < channels; first += kWidenedChannels) {
      average_columns(range, channels, first, lesser(kWidenedChannels, channels - first),
                      range.plan->widened_sums, kWidenedChannels, long_rows, means, also);
    }
  }
}

inline void divide_early_sums(const RowRange range, int64_t channels, float* means) {
  with_width(channels, [=, sums = range.plan->row_sums](auto width) {
    for (uint32_t row = range.from; row < range.to; ++row) {
      const RowSums own = sums[row];
      for (int64_t c = 0; c < width; ++c)
        means[row * int64_t(width) + c] = own.values[c] / own.count;
      range.counts[row] = int32_t(own.count);
    }
  });
}

}  // namespace cpu
}  // namespace mmvoxel

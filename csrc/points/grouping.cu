// PointNet++'s grouping and interpolation, and their transpose.
#include "runtime/launch.h"
#include "runtime/scalars.h"

namespace mmvoxel {

// The points that one group's indices count within.
struct GroupPoints {
  int64_t sample, first = 0, count;

  MMV_HD GroupPoints(const mmv_grouping_args& args, int64_t group)
      : sample(args.samples == 1 ? 0 : group), count(args.points) {
    if (!args.point_counts) return;
    int64_t points = 0, groups = 0;
    bool are_counts = true;
    for (int64_t part = 0; part < args.parts; ++part) {
      if (groups <= group) first = points, count = args.point_counts[part];
      points += args.point_counts[part], groups += args.group_counts[part];
      are_counts &= (args.point_counts[part] | args.group_counts[part]) >= 0;
    }
    are_counts &= points == args.points && groups == args.groups;
    if (!expect(are_counts, "the samples' counts do not add up to the rows")) count = 0;
  }

  // Its number within the sample, or -1.
  MMV_HD int64_t find(const mmv_grouping_args& args, int64_t tap) const {
    const int64_t index = args.index[tap];
    if (is_below(index, count)) return first + index;
    expect(is_below(index, args.highest + 1), "an index names a point that does not exist");
    return -1;
  }
};

// A call moves up to kWidth channels of up to kRun members of one group, in one direction.
template <class T, bool kBackward, bool kOnGpu>
struct MoveMembers {
  using W = Wide<T>;
  static constexpr int kWidth = kOnGpu ? 4 : 16, kRun = kOnGpu ? 1 : 256;
  mmv_grouping_args args;

  MMV_HD void move(int64_t group, int64_t first, int64_t channel) const {
    const GroupPoints points(args, group);
    const int64_t members = args.members, step = args.feat_strides[1];
    const int64_t corner = points.sample * args.feat_strides[0] + channel * step;
    const int width = int(lesser<int64_t>(kWidth, args.channels - channel));
    const int run = kOnGpu ? 1 : int(lesser<int64_t>(kRun, members - first));
    T* __restrict const grouped =
        static_cast<T*>(args.grouped) + (group * args.channels + channel) * members + first;
    W totals[kWidth][kRun];
    for (int64_t tap = 0; tap < args.taps; ++tap) {
      int64_t offsets[kRun];  // negative for no point
      W weights[kRun];
      for (int m = 0; m < run; ++m) {
        const int64_t at = (group * members + first + m) * args.taps + tap;
        const int64_t point = points.find(args, at);
        offsets[m] = point < 0 ? -1 : corner + point * args.feat_strides[2];
        weights[m] = args.weights ? static_cast<const W*>(args.weights)[at] : 1;
      }
      MMV_UNROLL for (int c = 0; c < kWidth; ++c) {
        if (c == width) break;
        T* const row = grouped + c * members;
        if constexpr (kBackward) {
          W* __restrict const sums = static_cast<W*>(args.sums) + c * step;
          MMV_VECTORIZE for (int m = 0; m < run; ++m) {
            const W term = weights[m] * widen(row[m]);
            if (offsets[m] < 0) continue;
            kOnGpu ? atomic_add_real(sums + offsets[m], term) : void(sums[offsets[m]] += term);
          }
          continue;
        }
        const T* __restrict const feats = static_cast<const T*>(args.feats) + c * step;
        for (int m = 0; m < run; ++m) {
          const W term = offsets[m] < 0 ? 0 : weights[m] * widen(feats[offsets[m]]);
          totals[c][m] = tap ? totals[c][m] + term : term;
        }
        for (int m = 0; m < run && tap + 1 == args.taps; ++m) store(row[m], totals[c][m]);
      }
    }
  }

  // A CPU's way for plain copies: a whole channel at a time, which then stays in the nearest cache.
  bool moves_plainly(int64_t group, int64_t channel) const {
    if (args.taps > 1 || args.weights) return false;
    const GroupPoints points(args, group);
    const int64_t members = args.members, step = args.feat_strides[2];
    const int32_t* __restrict const index = args.index + group * members;
    uint32_t highest = 0;
    for (int64_t m = 0; m < members; ++m) highest = greater(highest, uint32_t(index[m]));
    if (highest >= points.count) return false;
    for (int64_t c = channel; c < lesser<int64_t>(channel + kWidth, args.channels); ++c) {
      const int64_t first =
          points.sample * args.feat_strides[0] + c * args.feat_strides[1] + points.first * step;
      T* __restrict const row =
          static_cast<T*>(args.grouped) + (group * args.channels + c) * members;
      std::conditional_t<kBackward, W*, const T*> __restrict by_point;
      if constexpr (kBackward) by_point = static_cast<W*>(args.sums) + first;
      if constexpr (!kBackward) by_point = static_cast<const T*>(args.feats) + first;
      const auto move_all = [&](auto stride) {
#ifndef __CUDACC__
#pragma GCC unroll 4
#endif
        for (int64_t m = 0; m < members; ++m) {
          if constexpr (kBackward) by_point[index[m] * stride] += widen(row[m]);
          if constexpr (!kBackward) row[m] = by_point[index[m] * stride];
        }
      };
      if (step == 1 && members >= points.count / 16) {
        for (int64_t at = 0; at < points.count; at += 16) prefetch(by_point + at);
      }
      step == 1 ? move_all(ConstantCount<1>()) : move_all(step);
    }
    return true;
  }

  // On a GPU, adjacent threads take adjacent members.
  MMV_HD void operator()(int64_t group, int64_t column) const {
    const uint32_t members = uint32_t(args.members);
    move(group, uint32_t(column) % members, uint32_t(column) / members * kWidth);
  }
};

struct ListRows {
  mmv_grouping_args args;

  MMV_HD void operator()(int64_t group, int64_t column) const {
    const GroupPoints points(args, group);
    const int64_t tap = group * args.members * args.taps + column, point = points.find(args, tap);
    args.rows[tap] = point < 0 ? -1 : int32_t(points.sample * args.points + point);
  }
};

// Outside a generic lambda, where CUDA 11.2 would compile both branches.
template <class T, bool kBackward, class Executor>
void move_elements(Executor& executor, const mmv_grouping_args& args) {
  using Kernel = MoveMembers<T, kBackward, Executor::kRunsBlocks>;
  const int64_t blocks = divide_up(args.channels, Kernel::kWidth);
  if constexpr (Executor::kRunsBlocks) {
    executor.for_each(args.groups, blocks * args.members, Kernel{args});
  } else {
    // Going backward, a task owns its sums, so it takes every group of its sample.
    const int64_t groups = args.samples > 1 ? 1 : kBackward ? args.groups + 1 : 64;
    executor.for_each_task(divide_up(args.groups, groups) * blocks, [=](int64_t task) {
      const int64_t from = task / blocks * groups, channel = task % blocks * Kernel::kWidth;
      for (int64_t group = from; group < lesser(from + groups, args.groups); ++group) {
        if (Kernel{args}.moves_plainly(group, channel)) continue;
        for (int64_t first = 0; first < args.members; first += Kernel::kRun) {
          Kernel{args}.move(group, first, channel);
        }
      }
    });
  }
}

template <bool kBackward, class Executor>
void move_members(Executor& executor, const mmv_grouping_args& args) {
  if (args.taps < 1) throw std::invalid_argument("each member needs an index");
  if (args.samples != 1 && (args.samples != args.groups || args.point_counts)) {
    throw std::invalid_argument("there must be one sample, or one for each group");
  }
  if (args.rows) return executor.for_each(args.groups, args.members * args.taps, ListRows{args});
  with_dtype(args.dtype, [&](auto element) {
    move_elements<Plain<decltype(element)>, kBackward>(executor, args);
  });
}

template <class Executor>
void launch_group(Executor& executor, Workspace, mmv_grouping_args& args) {
  move_members<false>(executor, args);
}

template <class Executor>
void launch_ungroup(Executor& executor, Workspace, mmv_grouping_args& args) {
  move_members<true>(executor, args);
}

}  // namespace mmvoxel

MMV_LAUNCH(group)
MMV_LAUNCH(ungroup)

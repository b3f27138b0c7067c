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

// A call moves `width` channels of some members of one group, in one direction.
template <class T, bool kBackward, bool kAtomic>
struct MoveMembers {
  using W = Wide<T>;
  mmv_grouping_args args;

  MMV_HD void move(int64_t group, int64_t from, int64_t to, int64_t channel, int width) const {
    const GroupPoints points(args, group);
    const int64_t* strides = args.feat_strides;
    const int64_t corner = points.sample * strides[0] + channel * strides[1];
    T* const grouped =
        static_cast<T*>(args.grouped) + (group * args.channels + channel) * args.members;
    for (int64_t member = from; member < to; ++member) {
      const int64_t first_tap = (group * args.members + member) * args.taps;
      if (!kBackward && !args.weights && args.taps == 1) {
        const int64_t point = points.find(args, first_tap);
        const T* feats =
            static_cast<const T*>(args.feats) + corner + greater<int64_t>(point, 0) * strides[2];
        for (int c = 0; c < width; ++c) {
          grouped[c * args.members + member] = point < 0 ? T{} : feats[c * strides[1]];
        }
        continue;
      }
      W totals[kWidth] = {};
      for (int64_t tap = first_tap; tap < first_tap + args.taps; ++tap) {
        const int64_t point = points.find(args, tap), at = corner + point * strides[2];
        if (point < 0) continue;
        const W weight = args.weights ? static_cast<const W*>(args.weights)[tap] : 1;
        MMV_UNROLL for (int c = 0; c < kWidth; ++c) {
          if (c == width) break;
          if constexpr (kBackward) {
            W* const sum = static_cast<W*>(args.sums) + at + c * strides[1];
            const W term = weight * widen(grouped[c * args.members + member]);
            kAtomic ? atomic_add_real(sum, term) : void(*sum += term);
          } else {
            totals[c] += weight * widen(static_cast<const T*>(args.feats)[at + c * strides[1]]);
          }
        }
      }
      MMV_UNROLL for (int c = 0; c < kWidth; ++c) {
        if (!kBackward && c < width) store(grouped[c * args.members + member], totals[c]);
      }
    }
  }

  static constexpr int kWidth = 4;
  MMV_HD void move(int64_t group, int64_t from, int64_t to, int64_t block) const {
    const int64_t channel = block * kWidth;
    if (channel + kWidth <= args.channels) return move(group, from, to, channel, kWidth);
    move(group, from, to, channel, int(args.channels - channel));
  }

  // On a GPU, adjacent threads take adjacent members.
  MMV_HD void operator()(int64_t group, int64_t column) const {
    const int64_t member = uint32_t(column) % uint32_t(args.members);
    move(group, member, member + 1, uint32_t(column) / uint32_t(args.members));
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

template <bool kBackward, class Executor>
void move_members(Executor& executor, const mmv_grouping_args& args) {
  if (args.samples != 1 && (args.samples != args.groups || args.point_counts)) {
    throw std::invalid_argument("there must be one sample, or one for each group");
  }
  if (args.rows) return executor.for_each(args.groups, args.members * args.taps, ListRows{args});
  with_dtype(args.dtype, [&](auto element) {
    using Kernel = MoveMembers<Plain<decltype(element)>, kBackward, Executor::kRunsBlocks>;
    const int64_t blocks = divide_up(args.channels, Kernel::kWidth);
    if constexpr (Executor::kRunsBlocks) {
      executor.for_each(args.groups, blocks * args.members, Kernel{args});
    } else {
      // Going backward, a task owns its sums. Adjacent channels go together, as they share a line.
      const int64_t together = args.feat_strides[1] == 1 ? 16 / Kernel::kWidth : 1;
      const int64_t bands = divide_up(blocks, together);
      const int64_t run = args.samples > 1 ? 1 : kBackward ? greater<int64_t>(args.groups, 1) : 64;
      executor.for_each_task(divide_up(args.groups, run) * bands, [=](int64_t task) {
        const int64_t first = task / bands * run, band = task % bands * together;
        for (int64_t group = first; group < lesser(first + run, args.groups); ++group) {
          for (int64_t block = band; block < lesser(band + together, blocks); ++block) {
            Kernel{args}.move(group, 0, args.members, block);
          }
        }
      });
    }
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

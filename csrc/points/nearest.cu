// Each centre's nearest points.
#include "points/build_forest.h"
#include "points/search.h"
#include "runtime/launch.h"

namespace mmvoxel {

struct ByDistance {
  Position centre;

  MMV_HD uint32_t of_point(Position point, uint32_t) const {
    return same_bits<uint32_t>(centre.squared_distance(point));
  }
  MMV_HD uint32_t of_box(const Box& box, uint32_t) const {
    return same_bits<uint32_t>(box.squared_distance(centre));
  }
};

// One call serves a run of centres. In a sweep, each lies near the one before, whose neighbours
// then bound its search closely.
template <class List, int kRun>
struct FindNearest {
  mmv_nearest_points_args args;
  Forest forest;

  MMV_HD void operator()(int64_t run) const {
    int64_t last_filled = -1;  // the sample of the centre before, if it found k points
    for (int64_t i = run * kRun; i < lesser((run + 1) * kRun, args.centre_count); ++i) {
      const ByDistance measure{Position::of(args.centres, i)};
      const int64_t sample = sample_of_centre(args, i);
      uint32_t* rows = reinterpret_cast<uint32_t*>(args.rows) + i * args.k;
      uint32_t bound = sample == last_filled ? 0 : cap();
      for (int64_t at = -args.k; at < 0 && sample == last_filled; ++at) {
        bound = greater(bound, measure.of_point(Position::of(args.points, rows[at]), 0));
      }
      List list({reinterpret_cast<uint32_t*>(args.squared_distances) + i * args.k, rows, args.k},
                lesser(bound, cap() - 1) + 1);
      if (measure.centre.is_finite()) search(forest, sample, measure, list);
      list.finish();
      if (!args.stable && has_tie(list)) replay_heap(list, measure, forest.starts[sample]);
      last_filled = list.size == args.k ? sample : -1;
    }
  }

  MMV_HD uint32_t cap() const { return same_bits<uint32_t>(float(args.cap)); }

  static MMV_HD bool has_tie(const ListState& list) {
    const uint32_t* scores = list.slots.scores;
    bool found = list.size > 0 && scores[list.size - 1] == list.least_left_out;
    for (int64_t at = 1; at < list.size; ++at) found |= scores[at] == scores[at - 1];
    return found;
  }

  // The order of mmcv's ties depends on every point that passed through its heap, so there is no
  // shorter way than to pass them again. None gets in after the last row that the list has.
  MMV_HD void replay_heap(const ListState& list, ByDistance measure, uint32_t first_row) const {
    const Slots slots = list.slots;
    const uint64_t compared = rank_of(kNone, 0);
    uint32_t last_row = 0, limit = cap();
    for (int64_t at = 0; at < list.size; ++at) last_row = greater(last_row, slots.rows[at]);
    for (int64_t at = 0; at < slots.k; ++at) slots.set(at, rank_of(cap(), kNone));
    for (uint32_t row = first_row; row <= last_row; ++row) {
      const uint32_t score = measure.of_point(Position::of(args.points, row), row);
      if (score >= limit) continue;
      slots.sink(rank_of(score, row), 0, slots.k, compared);
      limit = slots.scores[0];
    }
    slots.sort_heap(slots.k, compared);
  }
};

template <class Executor, class Kernel>
void for_each_run(Executor& executor, int64_t runs, const Kernel& kernel) {
  if constexpr (Executor::kRunsBlocks) {
    executor.for_each(runs, kernel);
  } else {
    executor.for_each_task(runs, kernel);
  }
}

template <class Executor>
void launch_nearest_points(Executor& executor, Workspace workspace, mmv_nearest_points_args& args) {
  ForestBuilder<Executor> builder(executor, workspace, args);
  workspace.require();
  if (args.centre_count * args.k == 0) return;
  const Forest forest = builder.build();
  constexpr int kRun = Executor::kRunsBlocks ? 1 : 64;
  const int64_t runs = divide_up(args.centre_count, kRun);
  const auto run = [&](auto kernel) { for_each_run(executor, runs, kernel); };
  if (args.k <= 3) return run(FindNearest<ShortList<int64_t, 3>, kRun>{args, forest});
  if (args.k <= 16) return run(FindNearest<ShortList<int64_t, 16>, kRun>{args, forest});
  if (args.k <= 32) return run(FindNearest<ShortList<int64_t, 32>, kRun>{args, forest});
  run(FindNearest<LongList, kRun>{args, forest});
}

struct FindNearestListed {
  mmv_nearest_listed_args args;

  MMV_HD void operator()(int64_t group, int64_t member) const {
    const int64_t spot = group * args.group_size + member, start = args.spans[2 * group];
    const int64_t end = lesser(start + args.spans[2 * group + 1], args.entries);
    const ByDistance measure{Position::of(args.spots, spot)};
    ShortList<int64_t, 3> list({reinterpret_cast<uint32_t*>(args.squared_distances) + 3 * spot,
                                reinterpret_cast<uint32_t*>(args.rows) + 3 * spot, 3},
                               kFloatInfinity);
    for (int64_t entry = greater<int64_t>(start, 0); entry < end; ++entry) {
      const uint32_t row = args.lists[entry];
      if (row >= args.point_count) continue;
      const uint32_t score = measure.of_point(Position::of(args.points, row), row);
      if (score < list.limit()) list.add(rank_of(score, uint32_t(entry)), {});
    }
    list.finish();
    for (int at = 0; at < list.size; ++at) list.slots.rows[at] = args.lists[list.slots.rows[at]];
  }
};

template <class Executor>
void launch_nearest_listed(Executor& executor, Workspace, mmv_nearest_listed_args& args) {
  executor.for_each(args.groups, args.group_size, FindNearestListed{args});
}

}  // namespace mmvoxel

MMV_LAUNCH(nearest_points)
MMV_LAUNCH(nearest_listed)

// Each centre's nearest points.
#include "points/build_forest.h"
#include "points/nearest.h"
#include "points/scan.h"
#include "runtime/launch.h"
#if !MMV_RUNS_CUDA_KERNELS
#include "points/cpu/ties.h"
#endif

namespace mmvoxel {

// One call serves a run of centres. In a sweep, or along the curve, each lies near the one before,
// whose neighbours then bound its search closely.
template <class List, int kRun>
struct FindNearest : NearestSearch {
  Forest forest;
  const uint32_t* order;  // optional: of the centres

  MMV_HD void operator()(int64_t run) const {
    const uint32_t* last_rows = nullptr;
    int64_t last_filled = -1;  // the sample of the centre before, if it found k points
    for (int64_t turn = run * kRun; turn < lesser((run + 1) * kRun, args.centre_count); ++turn) {
      const int64_t i = order ? order[turn] : turn;
      const ByDistance measure{Position::of(args.centres, i)};
      const int64_t sample = samples.sample_of(i);
      const Numbering numbers = numbering(forest.starts[sample]);
      const Slots slots = results_of(i);
      uint32_t bound = sample == last_filled ? 0 : cap();
      for (int64_t at = 0; at < args.k && sample == last_filled; ++at) {
        const uint32_t row = last_rows[at] + numbers.skipped_rows();
        bound = greater(bound, measure.of_point(Position::of(args.points, row)));
      }
      List list(slots, lesser(bound, cap() - 1) + 1);
      if (measure.centre.is_finite()) search(forest, sample, measure, list);
      list.finish();
      if (tie_ends) tie_ends[i] = tie_end(list);
      numbers.apply(slots.rows, args.k);
      last_filled = list.size == args.k ? sample : -1, last_rows = slots.rows;
    }
  }

  static MMV_HD uint32_t tie_end(const ListState& list) {
    const uint32_t* scores = list.slots.scores;
    bool has_tie = list.size > 0 && scores[list.size - 1] == list.least_left_out;
    for (int64_t at = 1; at < list.size; ++at) has_tie |= scores[at] == scores[at - 1];
    uint32_t end = 0;
    for (int64_t at = 0; has_tie && at < list.size; ++at)
      end = greater(end, list.slots.rows[at] + 1);
    return end;
  }
};

// The warp finds the points that may enter the heap, and its first thread keeps that.
struct ScanNearest : ScanningBlock, NearestSearch {
  static constexpr int kMostShared = 128;
  struct Shared {
    uint32_t scores[kWarps][kMostShared], rows[kWarps][kMostShared];
  };

  MMV_DEVICE void operator()(uint32_t block, Shared& shared) const {
    const int64_t i = centre_in(block);
    if (i >= args.centre_count || (tie_ends && !tie_ends[i])) return;
    const ByDistance measure{Position::of(args.centres, i)};
    RowRange span = samples.points.span(samples.sample_of(i));
    if (tie_ends) span.end = tie_ends[i];
    const Slots heap = args.k <= kMostShared
                           ? Slots{shared.scores[warp()], shared.rows[warp()], args.k}
                           : results_of(i);
    const uint64_t compared = args.stable ? kAllBits : kScoreBits;
    const bool is_keeper = lane() == 0;
    for (int64_t at = 0; is_keeper && at < args.k; ++at) heap.set(at, rank_of(cap(), kNone));
    uint32_t limit = cap();
    const auto may_enter = [&](Position point) { return measure.of_point(point) < limit; };
    scan(args.points, span, may_enter, [&](uint32_t first, uint32_t lanes) {
      for (; is_keeper && lanes; lanes &= lanes - 1) {
        const uint32_t row = first + lowest_bit(lanes);
        const uint32_t score = measure.of_point(Position::of(args.points, row));
        if (score >= limit) continue;
        heap.sink(rank_of(score, row), 0, args.k, compared);
        limit = heap.scores[0];
      }
      return (limit = warp_max(is_keeper ? int32_t(limit) : 0)) > 0;
    });
    if (!is_keeper) return;
    heap.sort_heap(args.k, compared);
    write(i, heap, span.start);
  }
};

// For enough centres to fill a GPU with a thread each. A warp's threads then load the same point.
struct ScanForThree : NearestSearch {
  static constexpr int64_t kLeastCentres = 1 << 15;

  MMV_HD void operator()(int64_t i) const {
    const ByDistance measure{Position::of(args.centres, i)};
    const RowRange span = samples.points.span(samples.sample_of(i));
    ShortList<int64_t, 3> list(results_of(i), cap());
    for (uint32_t row = span.start; row < span.end; ++row) {
      const uint32_t score = measure.of_point(Position::of(args.points, row));
      if (score < list.limit()) list.add(rank_of(score, row), {});
    }
    list.finish();
    numbering(span.start).apply(list.slots.rows, args.k);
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
void walk_to_nearest(Executor& executor, const NearestSearch& job, const Forest& forest,
                     const uint32_t* order = nullptr) {
  constexpr int kRun = Executor::kRunsBlocks ? 1 : 64;
  const int64_t k = job.args.k, runs = divide_up(job.args.centre_count, kRun);
  const auto run = [&](auto kernel) { for_each_run(executor, runs, kernel); };
  if (k <= 3) return run(FindNearest<ShortList<int64_t, 3>, kRun>{job, forest, order});
  if (k <= 16) return run(FindNearest<ShortList<int64_t, 16>, kRun>{job, forest, order});
  if (k <= 32) return run(FindNearest<ShortList<int64_t, 32>, kRun>{job, forest, order});
  run(FindNearest<LongList, kRun>{job, forest, order});
}

template <class Executor>
void launch_nearest_points(Executor& executor, Workspace workspace, mmv_nearest_points_args& args) {
  const int64_t count = args.centre_count;
  if (count * args.k == 0) return;
  NearestSearch job{args, Samples::of(args), nullptr};
  const bool is_stable = args.stable || args.k == 1;  // a heap of one keeps the first of equals
#if MMV_RUNS_CUDA_KERNELS
  if (args.scans && is_stable && args.k <= 3 && count >= ScanForThree::kLeastCentres) {
    return executor.for_each(count, ScanForThree{job});
  }
  if (args.scans) return for_each_warp(executor, count, ScanNearest{{}, job});
#endif
  ForestBuilder<Executor> builder(executor, workspace, args.points, job.samples.points);
  if (is_stable) {
    workspace.require();
    return walk_to_nearest(executor, job, builder.build());
  }
  job.tie_ends = workspace.take<uint32_t>(count);
#if MMV_RUNS_CUDA_KERNELS
  workspace.require();
  walk_to_nearest(executor, job, builder.build());
  for_each_warp(executor, count, ScanNearest{{}, job});
#else
  cpu::TieBreaker ties(executor, workspace, job);
  workspace.require();
  const Forest forest = builder.build();
  walk_to_nearest(executor, job, forest, ties.sort_centres());
  ties.run(forest, builder.sorted_rows());
#endif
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
      const bool is_point = row < args.point_count;
      expect(is_point || !args.is_strict, "a list names a point that does not exist");
      if (!is_point) continue;
      const uint32_t score = measure.of_point(Position::of(args.points, row), row);
      if (score < list.limit()) list.add(rank_of(score, uint32_t(entry)), {});
    }
    list.finish();
    for (int at = 0; at < list.size; ++at) list.slots.rows[at] = args.lists[list.slots.rows[at]];
    if (!args.repeats_first) return;
    for (int64_t at = list.size; at < 3; ++at) list.slots.set(at, list.slots.get(0));
  }
};

template <class Executor>
void launch_nearest_listed(Executor& executor, Workspace, mmv_nearest_listed_args& args) {
  executor.for_each(args.groups, args.group_size, FindNearestListed{args});
}

}  // namespace mmvoxel

MMV_LAUNCH(nearest_points)
MMV_LAUNCH(nearest_listed)

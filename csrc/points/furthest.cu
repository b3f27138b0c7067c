// Furthest point sampling on CUDA: a block for each cloud, and one barrier for each pick.
#include "points/furthest.h"
#include "runtime/block.h"
#include "runtime/launch.h"

namespace mmvoxel {

MMV_DEVICE Candidate best_in_warp(Candidate own) {
  const int32_t distance = warp_max(own.distance);
  return {distance, warp_max(own.distance == distance ? own.priority : -1)};
}

struct SamplingBlock {
  static constexpr int kThreads = 512, kWarps = kThreads / kWarpThreads, kResidentBlocks = 1;
  // Picks take turns, so that a warp may write for the next while others still read for this one.
  struct Shared {
    int32_t distances[2][kWarps], priorities[2][kWarps];
  };

  static MMV_DEVICE Candidate best_in_block(Candidate own, Shared& shared, int64_t pick) {
    const int thread = thread_index(), turn = pick % 2;
    const Candidate best = best_in_warp(own);
    if (thread % kWarpThreads == 0) {
      shared.distances[turn][thread / kWarpThreads] = best.distance;
      shared.priorities[turn][thread / kWarpThreads] = best.priority;
    }
    sync_block();
    return best_in_warp(
        {shared.distances[turn][thread % kWarps], shared.priorities[turn][thread % kWarps]});
  }

  // Lowers each distance from `first` on to distance_of(i), or starts it so, and gives this
  // thread's best. All of a round's loads come before any store, to wait for memory together.
  template <class Distance>
  static MMV_DEVICE Candidate lower(int32_t* distances, uint32_t first, uint32_t count, bool starts,
                                    bool by_512, const Distance& distance_of) {
    constexpr int kLoads = 4;
    Candidate best;
    for (uint32_t from = first + thread_index(); from < count; from += kLoads * kThreads) {
      int32_t before[kLoads], now[kLoads];
      MMV_UNROLL for (int at = 0; at < kLoads; ++at) {
        const uint32_t i = from + at * kThreads < count ? from + at * kThreads : from;
        before[at] = starts ? INT32_MAX : distances[i];
        now[at] = lesser(before[at], distance_of(i));
      }
      MMV_UNROLL for (int at = 0; at < kLoads; ++at) {
        const uint32_t i = from + at * kThreads;
        if (i >= count) break;
        if (starts || now[at] < before[at]) distances[i] = now[at];
        if (now[at] >= best.distance) best.consider({now[at], priority_of(i, by_512)});
      }
    }
    return best;
  }
};

// With no tree. The first points stay in registers with their distances, and the rest in memory.
struct SampleEveryPoint : SamplingBlock {
  static constexpr int kHeld = 20;
  mmv_furthest_points_args args;
  Samples samples;
  int32_t* distances;  // [point_count]

  MMV_DEVICE void operator()(uint32_t sample, Shared& shared) const {
    if (sample == 0 && thread_index() == 0) samples.points.check(), samples.centres.check();
    const RowRange span = samples.points.span(sample), picks = samples.centres.span(sample);
    const float* points = args.points + 3 * int64_t(span.start);
    const uint32_t count = span.end - span.start;
    const int32_t own_priority = priority_of(thread_index());
    const bool by_512 = args.as_pointnet2;
    Position held[kHeld];
    int32_t nearest[kHeld];
    MMV_UNROLL for (int at = 0; at < kHeld; ++at) {
      const uint32_t i = at * kThreads + thread_index();
      held[at] = i < count ? Position::of(points, i) : Position{infinity(), 0, 0};
      nearest[at] = first_distance(args, held[at]);
    }
    Position last{infinity(), 0, 0};  // which lowers nothing
    for (uint32_t pick = picks.start; pick < picks.end; ++pick) {
      const bool is_first = pick == picks.start;
      Candidate best =
          lower(distances + span.start, kHeld * kThreads, count, is_first, by_512, [&](uint32_t i) {
            const Position point = Position::of(points, i);
            return is_first ? first_distance(args, point)
                            : as_distance(last.squared_distance(point));
          });
      MMV_UNROLL for (int at = 0; at < kHeld; ++at) {
        if (at % 4 == 0 && uint32_t(at * kThreads) >= count) break;
        nearest[at] = lesser(nearest[at], as_distance(last.squared_distance(held[at])));
        // The thread's number and the multiple of kThreads have no bit in common.
        best.consider({nearest[at], own_priority & priority_of(at * kThreads, by_512)});
      }
      const int32_t row =
          picked_row(args, best_in_block(best, shared, pick), span.start, count, is_first);
      if (row >= 0) last = Position::of(args.points, row);
      if (thread_index() == 0) args.picks[pick] = as_result(args, row, span.start);
    }
  }
};

// Each thread keeps a bucket of leaves in its registers: their box, and their best candidate. A
// warp updates only the buckets that a pick can reach. Neighbouring buckets go to different warps.
struct SampleCloud : SamplingBlock {
  static constexpr int kLoads = 8;
  mmv_furthest_points_args args;
  Forest forest;
  const uint32_t* pick_starts;
  int32_t* distances;  // [leaves, kFan]

  MMV_DEVICE void operator()(uint32_t sample, Shared& shared) const {
    const int warp = thread_index() / kWarpThreads, lane = thread_index() % kWarpThreads;
    const uint32_t first_row = forest.starts[sample];
    const int leaf_count = int(forest.nodes_in(0, sample));
    const int bucket_leaves = int(divide_up(leaf_count, 2 * kThreads)) * 2;  // a warp takes two
    const Leaf* leaves = forest.leaves + forest.first_node(0, sample);
    int32_t* own_distances = distances + forest.first_node(0, sample) * kFan;
    const auto start_of = [&](int owner) { return (owner * kWarps + warp) * bucket_leaves; };
    const auto end_of = [&](int owner) {
      return lesser(start_of(owner) + bucket_leaves, leaf_count);
    };

    Box box = Box::empty();
    for (int leaf = start_of(lane); leaf < end_of(lane); ++leaf) {
      box.include(forest.branch(forest.first_node(1, sample) + leaf / kFan).box(leaf % kFan));
    }
    Candidate own;
    Position last{};
    for (int64_t pick = pick_starts[sample]; pick < pick_starts[sample + 1]; ++pick) {
      const bool is_first = pick == pick_starts[sample];
      uint32_t reached =
          warp_ballot(is_first ? start_of(lane) < leaf_count
                               : as_distance(box.squared_distance(last)) < own.distance);
      for (; reached; reached &= reached - 1) {
        const int owner = lowest_bit(reached), end = end_of(owner) * kFan;
        Candidate best;
        for (int from = start_of(owner) * kFan + lane; from < end; from += kLoads * kWarpThreads) {
          // All the loads come before any store, so that they wait for memory together.
          uint32_t rows[kLoads];
          int32_t nearest[kLoads];
          MMV_UNROLL for (int i = 0; i < kLoads; ++i) {
            const uint32_t at = from + i * kWarpThreads < end ? from + i * kWarpThreads : from;
            const Leaf& leaf = leaves[at / kFan];
            const int32_t to_last = as_distance(last.squared_distance(leaf.points[at % kFan]));
            rows[i] = leaf.rows[at % kFan];
            nearest[i] = is_first ? first_distance(args, leaf.points[at % kFan])
                                  : lesser(own_distances[at], to_last);
          }
          MMV_UNROLL for (int i = 0; i < kLoads; ++i) {
            if (from + i * kWarpThreads >= end) break;
            own_distances[from + i * kWarpThreads] = nearest[i];
            if (rows[i] != kNone)
              best.consider({nearest[i], priority_of(rows[i] - first_row, args.as_pointnet2)});
          }
        }
        best = best_in_warp(best);
        if (lane == owner) own = best;
      }
      const int32_t row = picked_row(args, best_in_block(own, shared, pick), first_row,
                                     forest.size(sample), is_first);
      if (row >= 0) last = Position::of(args.points, row);
      if (thread_index() == 0) args.picks[pick] = as_result(args, row, first_row);
    }
  }
};

template <class Executor>
void launch_furthest_points(Executor& executor, Workspace workspace,
                            mmv_furthest_points_args& args) {
  if (args.pick_count == 0) return;
  const Samples samples = samples_of(args);
  const int64_t clouds = samples.points.samples;
  if (args.scans) {
    int32_t* distances = workspace.take<int32_t>(args.point_count);
    workspace.require();
    return executor.for_each_block(clouds, SampleEveryPoint{{}, args, samples, distances});
  }
  ForestBuilder<Executor> builder(executor, workspace, args.points, samples.points);
  uint32_t* pick_starts = workspace.take<uint32_t>(clouds + 1);
  int32_t* distances = workspace.take<int32_t>(builder.leaf_count() * kFan);
  workspace.require();
  executor.for_each(1, HoldOffsets{samples.centres, pick_starts});
  executor.for_each_block(clouds, SampleCloud{{}, args, builder.build(), pick_starts, distances});
}

struct SampleMatrix : SamplingBlock {
  mmv_furthest_by_matrix_args args;
  int32_t* distances;  // [samples, point_count]

  MMV_DEVICE void operator()(uint32_t sample, Shared& shared) const {
    const int64_t count = args.point_count;
    int32_t* own_distances = distances + sample * count;
    int32_t last = -1;
    for (int64_t pick = 0; pick < args.pick_count; ++pick) {
      const Candidate best =
          lower(own_distances, 0, uint32_t(count), pick == 0, false, [&](uint32_t i) {
            if (pick == 0) return entry_as_distance(float(args.cap));
            const int64_t from = sample * count + last;
            return args.distances ? entry_as_distance(args.distances[from * count + i])
                                  : weighted_entry(args, from, sample * count + i);
          });
      last = row_of(best_in_block(best, shared, pick), 0);
      if (thread_index() == 0) args.picks[sample * args.pick_count + pick] = last;
    }
  }
};

template <class Executor>
void launch_furthest_by_matrix(Executor& executor, Workspace workspace,
                               mmv_furthest_by_matrix_args& args) {
  int32_t* distances = workspace.take<int32_t>(args.samples * args.point_count);
  workspace.require();
  executor.for_each_block(args.samples, SampleMatrix{{}, args, distances});
}

}  // namespace mmvoxel

MMV_LAUNCH_ON_CUDA(furthest_points)
MMV_LAUNCH_ON_CUDA(furthest_by_matrix)

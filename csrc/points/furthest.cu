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
    const int32_t cap = as_distance(float(args.cap));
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
            nearest[i] = is_first ? cap : lesser(own_distances[at], to_last);
          }
          MMV_UNROLL for (int i = 0; i < kLoads; ++i) {
            if (from + i * kWarpThreads >= end) break;
            own_distances[from + i * kWarpThreads] = nearest[i];
            if (rows[i] != kNone) best.consider({nearest[i], priority_of(rows[i] - first_row)});
          }
        }
        best = best_in_warp(best);
        if (lane == owner) own = best;
      }
      const int32_t row = row_of(best_in_block(own, shared, pick), first_row);
      if (row >= 0) last = Position::of(args.points, row);
      if (thread_index() == 0) args.picks[pick] = row;
    }
  }
};

template <class Executor>
void launch_furthest_points(Executor& executor, Workspace workspace,
                            mmv_furthest_points_args& args) {
  const int64_t samples = args.bounds - 1;
  ForestBuilder<Executor> builder(executor, workspace, args);
  uint32_t* pick_starts = workspace.take<uint32_t>(args.bounds);
  int32_t* distances = workspace.take<int32_t>(builder.leaf_count() * kFan);
  workspace.require();
  executor.for_each(1, HoldOffsets{args.pick_offsets, samples, args.pick_count, pick_starts});
  executor.for_each_block(samples, SampleCloud{{}, args, builder.build(), pick_starts, distances});
}

struct SampleMatrix : SamplingBlock {
  mmv_furthest_by_matrix_args args;
  int32_t* distances;  // [samples, point_count]

  MMV_DEVICE void operator()(uint32_t sample, Shared& shared) const {
    const int64_t count = args.point_count;
    int32_t* own_distances = distances + sample * count;
    int32_t last = -1;
    for (int64_t pick = 0; pick < args.pick_count; ++pick) {
      Candidate best;
      for (int64_t i = thread_index(); i < count; i += kThreads) {
        own_distances[i] =
            pick ? lesser(own_distances[i],
                          entry_as_distance(args.distances[(sample * count + last) * count + i]))
                 : entry_as_distance(float(args.cap));
        best.consider({own_distances[i], priority_of(uint32_t(i))});
      }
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

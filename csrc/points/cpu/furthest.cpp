// Furthest point sampling on the CPU: a thread for each cloud. Each node of the tree remembers its
// children's best candidates, and a pick descends only where it can lower one.
#include "points/furthest.h"

#include "backends.h"
#include "runtime/cpu/executor.h"

namespace mmvoxel {
namespace cpu {
namespace {

Candidate best_of(const int32_t* distances, const int32_t* priorities, int count) {
  int32_t distance = Candidate::kNoPoint, priority = -1;
  MMV_VECTORIZE
  for (int i = 0; i < count; ++i) distance = greater(distance, distances[i]);
  MMV_VECTORIZE
  for (int i = 0; i < count; ++i) {
    priority = greater(priority, priorities[i] | -int32_t(distances[i] != distance));
  }
  return {distance, priority};
}

struct alignas(64) Candidates {
  int32_t distances[kFan], priorities[kFan];

  Candidate best() const { return best_of(distances, priorities, kFan); }
  void set(int lane, Candidate to) {
    distances[lane] = to.distance, priorities[lane] = to.priority;
  }
};

class Sampler {
 public:
  Sampler(const Forest& forest, Candidates* candidates, int64_t sample)
      : forest_(forest),
        candidates_(candidates),
        sample_(sample),
        root_(forest.root_level(sample)) {
    for (int level = 0; level <= root_; ++level) first_[level] = forest.first_node(level, sample);
  }

  Candidate start(const mmv_furthest_points_args& args) const {
    const uint32_t first_row = forest_.starts[sample_];
    for (int64_t number = 0; number < forest_.nodes_in(0, sample_); ++number) {
      const Leaf& leaf = forest_.leaves[first_[0] + number];
      Candidates& own = at(0, number);
      MMV_EACH_LANE(lane) {
        const uint32_t row = leaf.rows[lane];
        own.set(lane, {row == kNone ? Candidate::kNoPoint : first_distance(args, leaf.points[lane]),
                       priority_of(row - first_row, args.as_pointnet2)});
      }
    }
    for (int level = 1; level <= root_; ++level) {
      const int64_t children = forest_.nodes_in(level - 1, sample_);
      for (int64_t child = 0; child < divide_up(children, kFan) * kFan; ++child) {
        at(level, child / kFan)
            .set(child % kFan, child < children ? at(level - 1, child).best() : Candidate{});
      }
    }
    return forest_.size(sample_) ? at(root_, 0).best() : Candidate{};
  }

  Candidate after(Position pick) const {
    if (root_ == 0) return update_leaf(0, pick);
    uint32_t reached[kMaxLevels];
    int64_t number = 0;
    reached[root_] = lanes_reached(root_, 0, pick);
    for (int level = root_;;) {
      if (reached[level]) {
        const int lane = lowest_bit(reached[level]);
        reached[level] &= reached[level] - 1;
        if (level == 1) {
          at(1, number).set(lane, update_leaf(number * kFan + lane, pick));
        } else {
          --level, number = number * kFan + lane;
          reached[level] = lanes_reached(level, number, pick);
        }
      } else {
        const Candidate best = at(level, number).best();
        if (level == root_) return best;
        at(++level, number / kFan).set(number % kFan, best);
        number /= kFan;
      }
    }
  }

 private:
  Candidates& at(int level, int64_t number) const { return candidates_[first_[level] + number]; }

  uint32_t lanes_reached(int level, int64_t number, Position pick) const {
    const Branch& branch = forest_.branch(first_[level] + number);
    const Candidates& own = at(level, number);
    uint32_t lanes = 0;
    MMV_EACH_LANE(lane) {
      lanes |= uint32_t(as_distance(branch.box(lane).squared_distance(pick)) < own.distances[lane])
               << lane;
    }
    return lanes;
  }

  Candidate update_leaf(int64_t number, Position pick) const {
    const Positions& points = forest_.leaves[first_[0] + number].points;
    Candidates& own = at(0, number);
    MMV_EACH_LANE(lane) {
      own.distances[lane] =
          lesser(own.distances[lane], as_distance(pick.squared_distance(points[lane])));
    }
    return own.best();
  }

  const Forest forest_;
  Candidates* candidates_;
  int64_t sample_, first_[kMaxLevels];
  int root_;
};

}  // namespace

void furthest_points(mmv_context& context, mmv_furthest_points_args& args) {
  if (args.pick_count == 0) return;
  Executor executor(context);
  Workspace workspace(context);
  const Samples samples = samples_of(args);
  ForestBuilder<Executor> builder(executor, workspace, args.points, samples.points);
  uint32_t* pick_starts = workspace.take<uint32_t>(samples.points.samples + 1);
  Candidates* candidates = workspace.take<Candidates>(builder.node_count());
  workspace.require();
  const Forest forest = builder.build();
  HoldOffsets{samples.centres, pick_starts}(0);
  executor.for_each_task(forest.samples, [&](int64_t sample) {
    const Sampler sampler(forest, candidates, sample);
    Candidate best = sampler.start(args);
    for (int64_t pick = pick_starts[sample]; pick < pick_starts[sample + 1]; ++pick) {
      const int32_t row = picked_row(args, best, forest.starts[sample], forest.size(sample),
                                     pick == pick_starts[sample]);
      args.picks[pick] = as_result(args, row, forest.starts[sample]);
      if (row >= 0) best = sampler.after(Position::of(args.points, row));
    }
  });
}

void furthest_by_matrix(mmv_context& context, mmv_furthest_by_matrix_args& args) {
  const int count = int(args.point_count);
  Workspace workspace(context);
  int32_t* priorities = workspace.take<int32_t>(count);
  int32_t* distances = workspace.take<int32_t>(args.samples * count);
  workspace.require();
  for (int i = 0; i < count; ++i) priorities[i] = priority_of(i);
  Executor(context).for_each_task(args.samples, [=](int64_t sample) {
    int32_t* own = distances + sample * count;
    std::fill_n(own, count, entry_as_distance(float(args.cap)));
    for (int64_t pick = 0; pick < args.pick_count; ++pick) {
      const int32_t last = row_of(best_of(own, priorities, count), 0);
      args.picks[sample * args.pick_count + pick] = last;
      const int64_t first = sample * count;
      if (args.distances) {
        const float* entries = args.distances + (first + last) * count;
        for (int i = 0; i < count; ++i) own[i] = lesser(own[i], entry_as_distance(entries[i]));
      } else {
        for (int i = 0; i < count; ++i)
          own[i] = lesser(own[i], weighted_entry(args, first + last, first + i));
      }
    }
  });
}

}  // namespace cpu
}  // namespace mmvoxel

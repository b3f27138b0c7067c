// PAConv's weighting of each neighbour's banks, and its gradients.
#include "runtime/launch.h"
#include "runtime/scalars.h"

namespace mmvoxel {

// Groups and members are numbered over the batch.
template <class W>
struct Banks {
  mmv_assign_scores_args args;

  MMV_HD int64_t sample_of(int64_t group) const { return uint32_t(group) / uint32_t(args.groups); }

  // Where a member's banks start in an array of points, or -1.
  MMV_HD int64_t start_of(int64_t sample, int64_t member) const {
    const int64_t point = load_index(args.index, args.index_dtype, member);
    if (!is_below(point, args.point_count)) return -1;
    return (sample * args.point_count + point) * args.banks * args.channels;
  }

  // Calls use(lane, the point's value less the centre's), for adjacent channels.
  template <class Use>
  MMV_HD void differences(int64_t point, int64_t centre, int64_t at, int lanes,
                          const Use& use) const {
    const W* own = static_cast<const W*>(args.points) + point + at;
    const W* less = static_cast<const W*>(args.centres) + greater<int64_t>(centre, 0) + at;
    if (centre < 0) {
      for (int lane = 0; lane < lanes; ++lane) use(lane, own[lane]);
    } else {
      MMV_VECTORIZE for (int lane = 0; lane < lanes; ++lane) use(lane, own[lane] - less[lane]);
    }
  }

  MMV_HD W score(int64_t member, int64_t bank) const {
    return static_cast<const W*>(args.scores)[member * args.banks + bank];
  }
  MMV_HD const W* gradients(int64_t member) const {
    return static_cast<const W*>(args.gradients) + member * args.channels;
  }
};

// A call takes kLanes channels of kMembers members, which are adjacent in the output.
template <class W, int kLanes>
struct AssignScores : Banks<W> {
  static constexpr int kMembers = 8;

  MMV_HD void operator()(int64_t group, int64_t column) const {
    const mmv_assign_scores_args& args = this->args;
    const uint32_t lane_groups = uint32_t(divide_up(args.channels, kLanes));
    const int64_t channel = uint32_t(column) % lane_groups * kLanes;
    const int64_t from = uint32_t(column) / lane_groups * kMembers;
    const int lanes = int(lesser<int64_t>(kLanes, args.channels - channel));
    const int members = int(lesser<int64_t>(kMembers, args.members - from));
    const int64_t sample = this->sample_of(group), first = group * args.members;
    const int64_t centre = this->start_of(sample, first);
    W totals[kMembers][kLanes] = {};
    MMV_UNROLL for (int at = 0; at < kMembers; ++at) {
      const int64_t point = at < members ? this->start_of(sample, first + from + at) : -1;
      for (int64_t bank = 0; bank < args.banks && point >= 0; ++bank) {
        const W score = this->score(first + from + at, bank);
        this->differences(point, centre, bank * args.channels + channel, kLanes == 1 ? 1 : lanes,
                          [&](int lane, W value) { totals[at][lane] += score * value; });
      }
    }
    const int64_t plane = args.groups * args.members;
    W* const output = static_cast<W*>(args.output) +
                      (sample * (args.channels - 1) + channel) * plane + first + from;
    for (int lane = 0; lane < (kLanes == 1 ? 1 : lanes); ++lane) {
      MMV_UNROLL for (int at = 0; at < kMembers; ++at) {
        if (at < members) output[lane * plane + at] = totals[at][lane];
      }
    }
  }
};

template <class Executor>
void launch_assign_scores(Executor& executor, Workspace, mmv_assign_scores_args& args) {
  with_wide_dtype(args.dtype, [&](auto element) {
    using Kernel = AssignScores<Plain<decltype(element)>, Executor::kLanes>;
    const int64_t columns =
        divide_up(args.members, Kernel::kMembers) * divide_up(args.channels, Executor::kLanes);
    executor.for_each(args.samples * args.groups, columns, Kernel{{args}});
  });
}

// Channel c goes into partial sum c % kSums.
template <class W>
struct ScoreGradients : Banks<W> {
  static constexpr int kSums = 8;

  MMV_HD void operator()(int64_t member, int64_t bank) const {
    const mmv_assign_scores_args& args = this->args;
    const int64_t group = uint32_t(member) / uint32_t(args.members);
    const int64_t sample = this->sample_of(group), point = this->start_of(sample, member);
    const int64_t centre = this->start_of(sample, group * args.members);
    const W* gradients = this->gradients(member);
    W sums[kSums] = {}, total = 0;
    int64_t channel = point < 0 ? args.channels : 0;
    for (; channel + kSums <= args.channels; channel += kSums) {
      this->differences(
          point, centre, bank * args.channels + channel, kSums,
          [&](int lane, W value) { sums[lane] += gradients[channel + lane] * value; });
    }
    for (; channel < args.channels; ++channel) {
      this->differences(point, centre, bank * args.channels + channel, 1,
                        [&](int, W value) { total += gradients[channel] * value; });
    }
    MMV_UNROLL for (int lane = 0; lane < kSums; ++lane) total += sums[lane];
    static_cast<W*>(args.score_gradients)[member * args.banks + bank] = total;
  }
};

// A call adds kLanes channels of one bank, for a run of groups. With a whole sample in each run, no
// two calls meet, so the order is fixed.
template <class W, int kLanes, bool kAtomic>
struct BankGradients : Banks<W> {
  int64_t run;

  static MMV_HD void add(void* sums, int64_t at, W term) {
    W* const sum = static_cast<W*>(sums) + at;
    kAtomic ? atomic_add_real(sum, term) : void(*sum += term);
  }

  MMV_HD void operator()(int64_t number, int64_t column) const {
    const mmv_assign_scores_args& args = this->args;
    const uint32_t lane_groups = uint32_t(divide_up(args.channels, kLanes));
    const int64_t channel = uint32_t(column) % lane_groups * kLanes;
    const int64_t bank = uint32_t(column) / lane_groups, at = bank * args.channels + channel;
    const int lanes = kLanes == 1 ? 1 : int(lesser<int64_t>(kLanes, args.channels - channel));
    const int64_t sample = this->sample_of(number * run);
    for (int64_t group = number * run; group < (number + 1) * run; ++group) {
      W totals[kLanes] = {};
      for (int64_t member = group * args.members; member < (group + 1) * args.members; ++member) {
        const int64_t point = this->start_of(sample, member);
        if (point < 0) continue;
        const W score = this->score(member, bank), *gradients = this->gradients(member) + channel;
        for (int lane = 0; lane < lanes; ++lane) {
          const W term = score * gradients[lane];
          add(args.point_gradients, point + at + lane, term), totals[lane] -= term;
        }
      }
      const int64_t centre = this->start_of(sample, group * args.members);
      for (int lane = 0; lane < lanes && centre >= 0; ++lane) {
        add(args.centre_gradients, centre + at + lane, totals[lane]);
      }
    }
  }
};

template <class W, class Executor>
void add_to_banks(Executor& executor, const mmv_assign_scores_args& args) {
  const int64_t columns = args.banks * divide_up(args.channels, Executor::kLanes);
  const int64_t run = Executor::kRunsBlocks && !args.in_order ? 1 : args.groups;
  const BankGradients<W, Executor::kLanes, Executor::kRunsBlocks> kernel{{args}, run};
  if constexpr (Executor::kRunsBlocks) {
    executor.for_each(args.samples * args.groups / run, columns, kernel);
  } else {
    executor.for_each_task(args.samples * columns,
                           [=](int64_t task) { kernel(task / columns, task % columns); });
  }
}

template <class Executor>
void launch_assign_backward(Executor& executor, Workspace, mmv_assign_scores_args& args) {
  const int64_t members = args.samples * args.groups * args.members;
  if (members == 0) return;
  with_wide_dtype(args.dtype, [&](auto element) {
    using W = Plain<decltype(element)>;
    executor.for_each(members, args.banks, ScoreGradients<W>{{args}});
    add_to_banks<W>(executor, args);
  });
}

}  // namespace mmvoxel

MMV_LAUNCH(assign_scores)
MMV_LAUNCH(assign_backward)

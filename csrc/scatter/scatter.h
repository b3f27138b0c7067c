// dynamic_scatter, and the gradient of its maximum.
#pragma once

#include "scatter/groups.h"

namespace mmvoxel {

struct ScatterPlan {
  Groups groups;
  void* run_totals;

  template <class Executor>
  ScatterPlan(Executor& executor, Workspace workspace, const mmv_scatter_args& args)
      : groups(executor, workspace, CoorRows{args.coors, int(args.coor_columns)}, args.points),
        run_totals(take_run_totals(workspace, args.points, args.channels)) {
    workspace.require();
  }
};

template <class Executor>
void launch_scatter_plan(Executor& executor, Workspace workspace, mmv_scatter_args& args) {
  args.rows = ScatterPlan(executor, workspace, args).groups.find(executor, args.point_rows);
}

template <class Executor>
void launch_scatter_write(Executor& executor, Workspace workspace, mmv_scatter_args& args) {
  const ScatterPlan plan(executor, workspace, args);
  const Segments segments = plan.groups.segments(args.rows);
  executor.for_each(args.rows,
                    WriteGroupCoors{plan.groups.input, segments, args.row_coors, args.counts});
  with_dtype(args.dtype, [&](auto element) {
    using T = Plain<decltype(element)>;
    const MatrixRows<T> values{static_cast<const T*>(args.values), args.channels};
    const Divisor divisor{args.reduce == MMV_MEAN, nullptr};
    if (args.reduce == MMV_MAX) {
      reduce_segments<Max>(executor, values, segments, args.channels, divisor, plan.run_totals,
                           args.rows, args.reduced);
    } else {
      reduce_segments<Sum>(executor, values, segments, args.channels, divisor, plan.run_totals,
                           args.rows, args.reduced);
    }
  });
}

// Channels [first, first + width) of a maximum's gradient.
template <class T>
struct MaxGradient {
  mmv_max_backward_args args;
  uint32_t* winners;  // [rows, width]
  int64_t first, width;

  MMV_HD const T& at(const void* matrix, int64_t row, int64_t lane) const {
    return static_cast<const T*>(matrix)[row * args.channels + first + lane];
  }
};

template <class T>
struct FindWinners {
  MaxGradient<T> job;

  MMV_HD void operator()(int64_t i, int64_t lane) const {
    const int64_t row = job.args.point_rows[i];
    if (row < 0 || row >= job.args.rows) return;
    if (widen(job.at(job.args.values, i, lane)) == widen(job.at(job.args.maxima, row, lane))) {
      atomic_min(job.winners + row * job.width + lane, i);
    }
  }
};

template <class T>
struct RewardWinners {
  MaxGradient<T> job;

  MMV_HD void operator()(int64_t row, int64_t lane) const {
    const uint32_t winner = job.winners[row * job.width + lane];
    if (winner == kNone) return;
    static_cast<T*>(job.args.gradients)[winner * job.args.channels + job.first + lane] =
        job.at(job.args.row_gradients, row, lane);
  }
};

// Takes the channels in slices, so that the workspace does not grow with their number.
template <class Executor>
void launch_max_backward(Executor& executor, Workspace workspace, mmv_max_backward_args& args) {
  const int64_t affordable = (15 * args.points + (4 << 20)) / (args.rows + 1) + 1;
  const int64_t slice = lesser(args.channels, affordable);
  uint32_t* winners = workspace.take<uint32_t>(args.rows * slice);
  workspace.require();
  with_dtype(args.dtype, [&](auto element) {
    using T = Plain<decltype(element)>;
    executor.fill(args.gradients, 0, args.points * args.channels * sizeof(T));
    for (int64_t first = 0; first < args.channels; first += slice) {
      const MaxGradient<T> job{args, winners, first, lesser(slice, args.channels - first)};
      executor.fill(winners, 0xff, args.rows * job.width * sizeof(uint32_t));
      executor.for_each(args.points, job.width, FindWinners<T>{job});
      executor.for_each(args.rows, job.width, RewardWinners<T>{job});
    }
  });
}

}  // namespace mmvoxel

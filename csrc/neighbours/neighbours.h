// Neighbour tables for sparse convolution.
#pragma once

#include "point_voxel/site_table.h"

namespace mmvoxel {

struct Window {
  int32_t kernel[3], stride[3], padding[3], output_shape[3];
  int32_t reach[3];  // how many outputs can cover one input
  int32_t taps = 1, reaches = 1;

  explicit Window(const mmv_window& window) {
    for (int axis = 0; axis < 3; ++axis) {
      kernel[axis] = int32_t(window.kernel[axis]);
      stride[axis] = int32_t(window.stride[axis]);
      padding[axis] = int32_t(window.padding[axis]);
      output_shape[axis] = int32_t(window.output_shape[axis]);
      reach[axis] = int32_t(divide_up(kernel[axis], stride[axis]));
      taps *= kernel[axis];
      reaches *= reach[axis];
    }
  }
};

// Being neighbours is mutual, so each site looks up half of its taps and writes both entries.
struct LinkNeighbours {
  Window window;
  SiteTable sites;
  int32_t* table;

  MMV_HD void operator()(int64_t i) const {
    const int32_t* site = sites.sites.row(i);
    const int centre = window.taps / 2;
    const int32_t first_occurrence = table[i * window.taps + centre] = sites.find(site);
    if (first_occurrence != i) return;
    const int r0 = window.kernel[0] / 2, r1 = window.kernel[1] / 2, r2 = window.kernel[2] / 2;
    int tap = 0;
    for (int d0 = -r0; d0 <= r0; ++d0) {
      for (int d1 = -r1; d1 <= r1; ++d1) {
        for (int d2 = -r2; d2 <= r2; ++d2, ++tap) {
          if (tap == centre) return;
          const int32_t other[4] = {site[0], site[1] + d0, site[2] + d1, site[3] + d2};
          const int64_t found = sites.find(other);
          if (found < 0) continue;
          table[i * window.taps + tap] = int32_t(found);
          table[found * window.taps + window.taps - 1 - tap] = int32_t(i);
        }
      }
    }
  }
};

template <class Executor>
void launch_submanifold_table(Executor& executor, Workspace workspace, mmv_neighbours_args& args) {
  const Window window(*args.window);
  const SiteTable sites(workspace, CoorRows{args.sites, 4}, args.inputs);
  workspace.require();
  build_site_table(executor, sites);
  executor.fill(args.table, 0xff, args.inputs * window.taps * sizeof(int32_t));
  executor.for_each(args.inputs, LinkNeighbours{window, sites, args.table});
}

// Lists the outputs that cover each input. One that does not exist gets a negative coordinate.
struct ProposeOutputs {
  Window window;
  const int32_t* sites;
  int32_t* proposals;

  MMV_HD void operator()(int64_t i) const {
    const int32_t* site = sites + i * 4;
    int32_t highest[3], lowest[3];
    for (int axis = 0; axis < 3; ++axis) {
      const int32_t padded = site[axis + 1] + window.padding[axis], stride = window.stride[axis];
      highest[axis] = lesser(padded / stride, window.output_shape[axis] - 1);
      lowest[axis] = padded < window.kernel[axis] ? 0 : (padded - window.kernel[axis]) / stride + 1;
    }
    int32_t* proposal = proposals + i * window.reaches * 4;
    for (int c0 = lowest[0]; c0 < lowest[0] + window.reach[0]; ++c0) {
      for (int c1 = lowest[1]; c1 < lowest[1] + window.reach[1]; ++c1) {
        for (int c2 = lowest[2]; c2 < lowest[2] + window.reach[2]; ++c2, proposal += 4) {
          const bool exists = (c0 <= highest[0]) & (c1 <= highest[1]) & (c2 <= highest[2]);
          proposal[0] = exists ? site[0] : -1;
          proposal[1] = c0;
          proposal[2] = c1;
          proposal[3] = c2;
        }
      }
    }
  }
};

struct StridedPlan {
  Window window;
  int32_t* proposals;
  int32_t* proposal_rows;
  Groups outputs;

  template <class Executor>
  StridedPlan(Executor& executor, Workspace workspace, const mmv_neighbours_args& args)
      : window(*args.window),
        proposals(workspace.take<int32_t>(args.inputs * window.reaches * 4)),
        proposal_rows(workspace.take<int32_t>(args.inputs * window.reaches)),
        outputs(executor, workspace, CoorRows{proposals, 4}, args.inputs * window.reaches) {
    workspace.require();
  }
};

struct LinkProposals {
  StridedPlan plan;
  mmv_neighbours_args args;

  MMV_HD void operator()(int64_t i, int64_t reach) const {
    const Window& window = plan.window;
    const int64_t proposal = i * window.reaches + reach, row = plan.proposal_rows[proposal];
    if (row < 0) return;
    int tap = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const int32_t corner =
          plan.proposals[proposal * 4 + axis + 1] * window.stride[axis] - window.padding[axis];
      tap = tap * window.kernel[axis] + args.sites[i * 4 + axis + 1] - corner;
    }
    args.table[row * window.taps + tap] = int32_t(i);
    args.inverse_table[i * window.taps + tap] = int32_t(row);
  }
};

template <class Executor>
void launch_strided_plan(Executor& executor, Workspace workspace, mmv_neighbours_args& args) {
  const StridedPlan plan(executor, workspace, args);
  executor.for_each(args.inputs, ProposeOutputs{plan.window, args.sites, plan.proposals});
  args.outputs = plan.outputs.find(executor, plan.proposal_rows);
}

template <class Executor>
void launch_strided_write(Executor& executor, Workspace workspace, mmv_neighbours_args& args) {
  const StridedPlan plan(executor, workspace, args);
  const int64_t row_bytes = plan.window.taps * sizeof(int32_t);
  executor.fill(args.table, 0xff, args.outputs * row_bytes);
  executor.fill(args.inverse_table, 0xff, args.inputs * row_bytes);
  executor.for_each(args.inputs, plan.window.reaches, LinkProposals{plan, args});
  executor.for_each(args.outputs,
                    WriteGroupCoors{plan.outputs.input, plan.outputs.segments(args.outputs),
                                    args.output_sites, nullptr});
}

}  // namespace mmvoxel

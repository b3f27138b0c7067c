// Groups points into voxels with a result that no schedule can change: a voxel's row is the rank
// of its lowest point index, and its members are its max_points lowest.
#pragma once

#include "runtime/cuda/scan.cuh"
#include "scatter/segments.h"
#include "voxelize/batch.h"
#include "voxelize/grid.h"

namespace mmvoxel {

// Up to this max_points, a voxel's members are chosen with atomics. Above it they are sorted, which
// costs the same for any max_points.
constexpr int64_t kMaxMembersWithoutSort = 64;

struct VoxelPlan {
  Grid grid;
  Batch batch;
  uint32_t points, max_points, max_voxels, max_rows;
  bool sorts;

  // These are adjacent, so that one fill sets them all to kNone.
  uint32_t* first_points;  // a hash table with two slots per point; each cloud has its own part
  uint32_t* later_counts;  // by slot: the voxel's points less one, counted up to max_points
  uint32_t* begin;
  uint32_t* end;
  uint32_t* members;

  uint32_t* point_rows;  // each point's slot, and then its row
  uint64_t* sums;        // before each point: voxels in the high half, members in the low
  uint32_t* row_shifts;  // by sample: the voxels that max_voxels took from earlier samples
  VoxelTally* tally;
  SortBuffers sort;
  void* scratch;
  void* run_totals;

  template <class Executor>
  VoxelPlan(Executor& executor, Workspace workspace, const mmv_voxelize_args& args)
      : grid(*args.grid), batch(*args.clouds, workspace) {
    const int64_t n = point_count(*args.clouds);
    points = uint32_t(n);
    max_points = uint32_t(args.max_points);
    max_voxels = uint32_t(args.max_voxels);
    max_rows = uint32_t(lesser(n, args.max_voxels * batch.samples));
    sorts = args.max_points > kMaxMembersWithoutSort;
    first_points = workspace.take<uint32_t>(2 * n);
    later_counts = workspace.take<uint32_t>(sorts ? 0 : 2 * n);
    begin = workspace.take<uint32_t>(max_rows);
    end = workspace.take<uint32_t>(max_rows);
    members = workspace.take<uint32_t>(sorts ? 0 : n);
    point_rows = workspace.take<uint32_t>(n);
    sums = workspace.take<uint64_t>(n + 1);
    row_shifts = workspace.take<uint32_t>(batch.samples);
    tally = workspace.take<VoxelTally>(1);
    sort = workspace.take_sort_buffers(sorts ? n : 0);
    scratch = workspace.take<char>(executor.scratch_bytes(n));
    run_totals = take_run_totals(workspace, sorts ? n : 0, batch.channels);
    workspace.require();
  }

  MMV_HD uint32_t voxels_before(uint32_t point) const { return uint32_t(sums[point] >> 32); }
  MMV_HD uint32_t member_count(uint32_t slot) const {
    return sorts ? 0 : lesser(later_counts[slot] + 1, max_points);
  }

  Segments segments() const {
    return {sorts ? sort.values : members,
            sorts ? sort.keys : nullptr,
            begin,
            end,
            points,
            max_rows,
            max_points};
  }
};

// A slot holds a point index, not a key. Any point in a cell identifies that cell, so one may
// replace another.
template <class T>
struct InsertPoints {
  VoxelPlan plan;

  MMV_HD void operator()(int64_t i) const {
    const Cloud cloud = plan.batch.cloud_of(i);
    const Cell cell = plan.grid.cell_of(plan.batch.point<T>(cloud, i));
    if (cell.dropped()) {
      plan.point_rows[i] = kNone;
      return;
    }
    const uint32_t base = 2 * cloud.start, slots = 2 * (cloud.end - cloud.start);
    uint32_t slot = home_slot(scramble(plan.grid.linear_index(cell)), slots);
    for (;; slot = next_slot(slot, slots)) {
      uint32_t* entry = plan.first_points + base + slot;
      uint32_t holder = atomic_load(entry);
      if (holder == kNone) holder = atomic_swap_if(entry, kNone, i);
      if (holder == kNone) break;
      if (plan.grid.cell_of(plan.batch.point<T>(cloud, holder)) == cell) {
        if (i < holder) atomic_min(entry, i);
        break;
      }
    }
    plan.point_rows[i] = base + slot;
    if (plan.sorts) return;
    uint32_t* later = plan.later_counts + base + slot;
    if (atomic_load(later) + 1 < plan.max_points) atomic_add(later, 1);
  }
};

struct VoxelsOpenedBy {
  VoxelPlan plan;

  MMV_HD uint64_t operator()(int64_t i) const {
    const uint32_t slot = plan.point_rows[i];
    if (slot == kNone || plan.first_points[slot] != i) return 0;
    return uint64_t(1) << 32 | plan.member_count(slot);
  }
};

struct CapSamples {
  VoxelPlan plan;
  int32_t* device_count;
  uint8_t* overflowed;

  MMV_HD void operator()(int64_t) const {
    uint32_t removed = 0, notices = 0;
    for (int sample = 0; sample < plan.batch.samples; ++sample) {
      const Cloud cloud = plan.batch.cloud(sample);
      const uint32_t voxels = plan.voxels_before(cloud.end) - plan.voxels_before(cloud.start);
      plan.row_shifts[sample] = removed;
      removed += voxels - lesser(voxels, plan.max_voxels);
      if (voxels > plan.max_voxels) notices |= MMV_HIT_MAX_VOXELS;
      if (voxels == 0) notices |= MMV_EMPTY_SAMPLE;
    }
    const uint32_t rows = plan.voxels_before(plan.points) - removed;
    *plan.tally = {rows, notices};
    if (device_count) *device_count = int32_t(rows);
    if (overflowed) *overflowed = removed > 0;
  }
};

struct JoinRows {
  VoxelPlan plan;

  MMV_HD void operator()(int64_t i) const {
    const uint32_t slot = plan.point_rows[i];
    const uint32_t row = slot == kNone ? kNone : row_of(plan.first_points[slot]);
    plan.point_rows[i] = row;
    if (plan.sorts) {
      plan.sort.keys[i] = lesser(row, plan.max_rows);
      plan.sort.values[i] = i;
    } else if (row != kNone) {
      enlist(i, slot, row);
    }
  }

  MMV_HD uint32_t row_of(uint32_t first_point) const {
    const Cloud cloud = plan.batch.cloud_of(first_point);
    const uint32_t voxel = plan.voxels_before(first_point);
    if (voxel - plan.voxels_before(cloud.start) >= plan.max_voxels) return kNone;
    return voxel - plan.row_shifts[cloud.sample];
  }

  // Each place keeps the lower of what it holds and what arrives, and passes the higher on. The
  // places end up holding the lowest indices in order, whichever came first.
  MMV_HD void enlist(uint32_t point, uint32_t slot, uint32_t row) const {
    const uint32_t first_point = plan.first_points[slot];
    const uint32_t begin = uint32_t(plan.sums[first_point]), end = begin + plan.member_count(slot);
    if (point == first_point) {
      plan.begin[row] = begin;
      plan.end[row] = end;
      plan.members[begin] = point;
      return;
    }
    if (begin + 1 == end || atomic_load(plan.members + end - 1) < point) return;
    for (uint32_t place = begin + 1; place < end && point != kNone; ++place) {
      const uint32_t held = atomic_min(plan.members + place, point);
      if (held > point) point = held;
    }
  }
};

template <class Executor>
void launch_voxelize_plan(Executor& executor, Workspace workspace, mmv_voxelize_args& args) {
  const VoxelPlan plan(executor, workspace, args);
  plan.batch.upload(executor, *args.clouds);
  const int64_t points = plan.points, unsorted = plan.sorts ? 0 : points;
  workspace.fill_with_none(executor, {{plan.first_points, 2 * points},
                                      {plan.later_counts, 2 * unsorted},
                                      {plan.begin, plan.max_rows},
                                      {plan.end, plan.max_rows},
                                      {plan.members, unsorted}});
  with_dtype(args.clouds->dtype, [&](auto element) {
    executor.for_each(plan.points, InsertPoints<Plain<decltype(element)>>{plan});
  });
  executor.scan(plan.points, VoxelsOpenedBy{plan}, plan.sums, plan.scratch);
  executor.for_each(1, CapSamples{plan, args.device_count, args.overflowed});
  executor.for_each(plan.points, JoinRows{plan});
  if (plan.sorts) {
    executor.sort(plan.sort, plan.points, bits_to_hold(plan.max_rows), plan.scratch);
    executor.for_each(plan.points, MarkSegments{plan.sort.keys, plan.begin, plan.end, plan.points,
                                                plan.max_rows});
  }
  if (args.device_count) return;
  VoxelTally tally;
  executor.read(&tally, plan.tally, sizeof tally);
  args.rows = tally.rows;
  args.notices = tally.notices;
}

}  // namespace mmvoxel

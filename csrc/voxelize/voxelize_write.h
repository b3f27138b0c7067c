// Writes the outputs of a VoxelPlan, each byte once.
#pragma once

#include "voxelize/voxelize_plan.h"

namespace mmvoxel {

template <class T>
struct BatchRows {
  using Element = T;
  Batch batch;

  MMV_HD const T* row(uint32_t point) const { return batch.point<T>(batch.cloud_of(point), point); }
  MMV_HD Wide<T> apply_weight(uint32_t, Wide<T> value) const { return value; }
};

template <class T>
struct WriteVoxelCells {
  Grid grid;
  Batch batch;
  Segments segments;
  int32_t* coors;
  int32_t* counts;

  MMV_HD void operator()(int64_t row) const {
    int32_t sample = -1;
    Cell cell = no_cell();
    counts[row] = segments.count(row);
    if (counts[row]) {
      const uint32_t point = segments.members[segments.begin[row]];
      const Cloud cloud = batch.cloud_of(point);
      sample = cloud.sample;
      cell = grid.cell_of(batch.point<T>(cloud, point));
    }
    grid.write_coors(coors + row * batch.coor_columns, batch.coor_columns, sample, cell);
  }
};

// One call an element, so that neighbouring threads write neighbouring addresses.
template <class T>
struct WriteMemberPoints {
  BatchRows<T> points;
  Segments segments;
  T* voxels;

  MMV_HD void operator()(int64_t slot, int64_t channel) const {
    const uint32_t row = uint32_t(slot) / segments.limit, rank = uint32_t(slot) % segments.limit;
    T value{};
    if (rank < segments.count(row)) {
      value = points.row(segments.members[segments.begin[row] + rank])[channel];
    }
    voxels[slot * points.batch.channels + channel] = value;
  }
};

struct WritePointSlots {
  const uint32_t* point_rows;
  Segments segments;
  bool slot_per_member;
  int32_t* point_slots;

  MMV_HD void operator()(int64_t i) const {
    point_slots[i] = point_rows[i] == kNone ? -1 : slot_of(i, point_rows[i]);
  }

  MMV_HD int32_t slot_of(uint32_t point, uint32_t row) const {
    const uint32_t* members = segments.members + segments.begin[row];
    uint32_t low = 0, high = segments.count(row) - 1;
    if (point > members[high]) return -1;
    if (!slot_per_member) return row;
    while (low < high) {
      const uint32_t middle = (low + high) / 2;
      if (members[middle] < point) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return row * segments.limit + low;
  }
};

template <class Executor>
void launch_voxelize_write(Executor& executor, Workspace workspace, mmv_voxelize_args& args) {
  const VoxelPlan plan(executor, workspace, args);
  const Segments segments = plan.segments();
  const int64_t channels = plan.batch.channels;
  with_dtype(args.clouds->dtype, [&](auto element) {
    using T = Plain<decltype(element)>;
    const BatchRows<T> points{plan.batch};
    executor.for_each(args.rows,
                      WriteVoxelCells<T>{plan.grid, plan.batch, segments, args.coors, args.counts});
    if (args.feature_kind == MMV_MEMBER_POINTS) {
      executor.for_each(args.rows * args.max_points, channels,
                        WriteMemberPoints<T>{points, segments, static_cast<T*>(args.features)});
    } else if (args.feature_kind == MMV_MEAN_POINT) {
      reduce_segments<Sum>(executor, points, segments, channels, Divisor{true, nullptr},
                           plan.run_totals, args.rows, args.features);
    }
  });
  if (args.point_slots) {
    executor.for_each(plan.points,
                      WritePointSlots{plan.point_rows, segments,
                                      args.feature_kind == MMV_MEMBER_POINTS, args.point_slots});
  }
}

}  // namespace mmvoxel

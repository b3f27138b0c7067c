// How much rotated boxes overlap, pair by pair.
#pragma once

#include "boxes/geometry.h"
#include "runtime/workspace.h"

namespace mmvoxel {

template <class W>
struct MeasureOverlaps {
  const RotatedBox<W>* first;
  const RotatedBox<W>* second;
  int64_t columns, aligned, measure;
  W* overlaps;

  MMV_HD void operator()(int64_t row, int64_t column) const {
    const RotatedBox<W>&a = first[row], &b = second[aligned ? row : column];
    const W shared = a.intersection(b);
    const W whole = measure == MMV_IOU ? a.area + b.area - shared : measure == MMV_IOF ? a.area : 1;
    overlaps[row * columns + column] = shared == 0 ? 0 : shared / whole;
  }
};

template <class Executor>
void launch_box_overlaps(Executor& executor, Workspace workspace, mmv_box_overlaps_args& args) {
  with_box_dtype(args.dtype, [&](auto element) {
    using W = Plain<decltype(element)>;
    using Box = RotatedBox<W>;
    Box* first = workspace.take<Box>(args.first_count);
    Box* second = workspace.take<Box>(args.second_count);
    workspace.require();
    using Prepare = PrepareBoxes<Box, W>;
    executor.for_each(args.first_count, Prepare{static_cast<const W*>(args.first), 0, first});
    executor.for_each(args.second_count, Prepare{static_cast<const W*>(args.second), 0, second});
    const int64_t columns = args.aligned ? 1 : args.second_count;
    executor.for_each(args.first_count, columns,
                      MeasureOverlaps<W>{first, second, columns, args.aligned, args.measure,
                                         static_cast<W*>(args.overlaps)});
  });
}

}  // namespace mmvoxel

// How much rotated boxes overlap, pair by pair.
#pragma once

#include "boxes/geometry.h"
#include "runtime/workspace.h"

namespace mmvoxel {

// Those of both arrays, one after the other.
template <class W>
struct PrepareBoth {
  mmv_box_overlaps_args args;
  RotatedBox<W>* boxes;

  MMV_HD void operator()(int64_t i) const {
    const bool is_first = i < args.first_count;
    const W* rows = static_cast<const W*>(is_first ? args.first : args.second);
    const int64_t row = is_first ? i : i - args.first_count;
    boxes[i] = RotatedBox<W>::from(rows + row * args.columns, args.layout);
  }
};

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
  check_columns(args.layout, args.columns);
  with_wide_dtype(args.dtype, [&](auto element) {
    using W = Plain<decltype(element)>;
    RotatedBox<W>* first = workspace.take<RotatedBox<W>>(args.first_count + args.second_count);
    workspace.require();
    const RotatedBox<W>* second = first + args.first_count;
    executor.for_each(args.first_count + args.second_count, PrepareBoth<W>{args, first});
    const int64_t columns = args.aligned ? 1 : args.second_count;
    executor.for_each(args.first_count, columns,
                      MeasureOverlaps<W>{first, second, columns, args.aligned, args.measure,
                                         static_cast<W*>(args.overlaps)});
  });
}

}  // namespace mmvoxel

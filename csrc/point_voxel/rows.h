// Weighted gathering of rows, and its transpose.
#pragma once

#include "runtime/lanes.h"
#include "scatter/segments.h"

namespace mmvoxel {

template <class T>
struct GatherRows {
  using W = Wide<T>;
  mmv_gather_rows_args args;

  template <class Totals>
  MMV_HD void operator()(int64_t i, int64_t channel, Totals totals) const {
    for (int64_t tap = i * args.taps; tap < (i + 1) * args.taps; ++tap) {
      const int64_t row = args.index[tap];
      if (!is_below(row, args.rows)) continue;
      const W weight = args.weights ? static_cast<const W*>(args.weights)[tap] : 1;
      const W share = args.counts ? args.counts[row] : 1;
      const T* values = static_cast<const T*>(args.input) + row * args.channels + channel;
      if (share == 1) {
        totals.add(weight, values);
      } else if (share != 0) {
        totals.fold(values, [=](W total, W value) { return total + weight * value / share; });
      }
    }
    totals.write(static_cast<T*>(args.output) + i * args.channels + channel);
  }
};

template <class Executor>
void launch_gather_rows(Executor& executor, Workspace, mmv_gather_rows_args& args) {
  with_dtype(args.dtype, [&](auto element) {
    using T = Plain<decltype(element)>;
    sum_by_lanes<T>(executor, args.points, args.channels, args.input, args.output,
                    GatherRows<T>{args});
  });
}

struct KeyTapsByRow {
  const int32_t* index;
  uint32_t rows;
  SortBuffers sort;

  MMV_HD void operator()(int64_t tap) const {
    sort.keys[tap] = lesser(uint32_t(index[tap]), rows);
    sort.values[tap] = tap;
  }
};

template <class T>
struct WeightedTaps {
  using Element = T;
  MatrixRows<T> points;
  const Wide<T>* weights;
  uint32_t taps;

  MMV_HD const T* row(uint32_t tap) const { return points.row(tap / taps); }
  MMV_HD Wide<T> apply_weight(uint32_t tap, Wide<T> value) const {
    return (weights ? weights[tap] : 1) * value;
  }
};

struct AddToRows {
  mmv_scatter_rows_args args;

  MMV_HD void operator()(int64_t i, int64_t channel) const {
    const float value = static_cast<const float*>(args.input)[i * args.channels + channel];
    const int64_t in_run = uint32_t(i) % uint32_t(args.run),
                  first = (i - in_run) * args.taps + in_run;
    for (int64_t tap = first; tap < first + args.taps * args.run; tap += args.run) {
      if (!is_below(args.index[tap], args.rows)) continue;
      const float weight = args.weights ? static_cast<const float*>(args.weights)[tap] : 1;
      atomic_add_real(static_cast<float*>(args.output) + args.index[tap] * args.channels + channel,
                      weight * value);
    }
  }
};

template <class Executor>
void launch_scatter_rows(Executor& executor, Workspace workspace, mmv_scatter_rows_args& args) {
  if (args.adds &&
      (args.dtype != MMV_FLOAT32 || args.counts || args.run < 1 || args.points % args.run)) {
    throw std::invalid_argument("adding takes float32, no counts, and whole runs");
  }
  if (args.adds) return executor.for_each(args.points, args.channels, AddToRows{args});
  const uint32_t taps = uint32_t(args.points * args.taps), rows = uint32_t(args.rows);
  const SortBuffers sort = workspace.take_sort_buffers(taps);
  uint32_t* begin = workspace.take<uint32_t>(2 * args.rows);
  void* scratch = workspace.take<char>(executor.scratch_bytes(taps));
  void* run_totals = take_run_totals(workspace, taps, args.channels);
  workspace.require();
  uint32_t* end = begin + rows;
  executor.for_each(taps, KeyTapsByRow{args.index, rows, sort});
  executor.sort(sort, taps, bits_to_hold(rows), scratch);
  executor.fill(begin, 0, 2 * args.rows * sizeof(uint32_t));
  executor.for_each(taps, MarkSegments{sort.keys, begin, end, taps, rows});
  with_dtype(args.dtype, [&](auto element) {
    using T = Plain<decltype(element)>;
    const WeightedTaps<T> source{{static_cast<const T*>(args.input), args.channels},
                                 static_cast<const Wide<T>*>(args.weights),
                                 uint32_t(args.taps)};
    reduce_segments<Sum>(executor, source, {sort.values, sort.keys, begin, end, taps, rows, kNone},
                         args.channels, Divisor{false, args.counts}, run_totals, rows, args.output);
  });
}

}  // namespace mmvoxel

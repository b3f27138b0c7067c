// The bird's-eye-view pools: each cell's row, and sums over intervals that the caller has found.
#include "point_voxel/row_products.h"
#include "runtime/lanes.h"
#include "runtime/launch.h"

namespace mmvoxel {

// If kIsPlain, there are four int32 columns and nothing else, so a CPU can use its vectors.
template <bool kIsPlain>
struct FindCellRows {
  mmv_cell_rows_args args;

  MMV_HD void operator()(int64_t i) const {
    const int64_t columns = kIsPlain ? 4 : args.columns;
    const auto cell = [&](int at) {
      return load_index(args.cells, kIsPlain ? MMV_INT32 : args.index_dtype, i * columns + at);
    };
    const bool has_samples = !kIsPlain && args.sample_cells;
    const int64_t sample = has_samples ? uint32_t(i) / uint32_t(args.sample_cells) : 0;
    uint32_t sum = uint32_t(sample * args.sample_step), is_inside = 1;
    MMV_ALWAYS_UNROLL for (int at = 0; at < 4; ++at) {
      if (at >= columns) break;
      is_inside &= is_below(cell(at), args.sizes[at]);
      sum += uint32_t(cell(at)) * uint32_t(args.steps[at]);
    }
    const int32_t row = args.rows[i] = int32_t(sum | (is_inside - 1));
    if (kIsPlain || !args.places) return;
    args.places[3 * i] = row < 0 ? -1 : int32_t(sample);
    args.places[3 * i + 1] = row < 0 ? -1 : int32_t(cell(1));
    args.places[3 * i + 2] = row < 0 ? -1 : int32_t(cell(0));
  }
};

template <class Executor>
void launch_cell_rows(Executor& executor, Workspace, mmv_cell_rows_args& args) {
  if (args.columns < 2 || args.columns > 4) {
    throw std::invalid_argument("a cell needs 2 to 4 coordinates");
  }
  if constexpr (!Executor::kRunsBlocks) {
    if (args.columns == 4 && args.index_dtype == MMV_INT32 && !args.sample_cells && !args.places) {
      return executor.for_each(args.count, FindCellRows<true>{args});
    }
  }
  executor.for_each(args.count, FindCellRows<false>{args});
}

struct Entry {
  int64_t input_row, weight_row;
  bool exists;

  MMV_HD Entry(const mmv_intervals_args& args, int64_t entry)
      : input_row(args.input_rows ? args.input_rows[entry] : entry),
        weight_row(args.weight_rows ? args.weight_rows[entry] : -1),
        exists(is_below(input_row, args.input_count) &&
               (!args.weight_rows || is_below(weight_row, args.weight_count))) {}
};

MMV_HD bool expect_entry(bool exists) {
  return expect(exists, "a BEV pool names a feature or a depth that does not exist");
}

MMV_HD bool has_output(const mmv_intervals_args& args, int64_t row) {
  return row != -1 &&
         expect(is_below(row, args.output_count), "a BEV pool names a cell that does not exist");
}

template <class T>
struct SumIntervals {
  using W = Wide<T>;
  mmv_intervals_args args;

  template <class Totals>
  MMV_HD void operator()(int64_t interval, int64_t channel, Totals totals) const {
    const int64_t start = args.starts[interval],
                  end = start + (args.lengths ? args.lengths[interval] : 1);
    const bool fits = start >= 0 && start <= end && end <= args.entries;
    if (!expect(fits, "an interval of a BEV pool is out of range") || start == end) return;
    if (!has_output(args, args.output_rows[start])) return;
    const T* const input = static_cast<const T*>(args.input) + channel;
    int64_t at = start;
    const auto visit = [&](const auto& take) {
      for (; at < end; ++at) {
        const Entry entry(args, at);
        if (!entry.exists) break;
        fetch_ahead(at, input);
        take(input + entry.input_row * args.channels, entry.weight_row);
      }
    };
    if (args.takes_maximum) {
      const auto larger = [](W most, W value) { return greater(most, value); };
      visit([&](const T* row, int64_t) { totals.fold(row, larger); });
    } else {
      const W* weights = static_cast<const W*>(args.weights);
      visit([&](const T* row, int64_t tap) { totals.add(tap < 0 ? 1 : weights[tap], row); });
    }
    expect_entry(at == end);
    totals.write(static_cast<T*>(args.output) + args.output_rows[start] * args.channels + channel);
  }

  // The next interval's entries mostly follow this one's, and a depth is read only once.
  MMV_HD void fetch_ahead(int64_t at, const T* input) const {
    if (!args.weight_rows || at + 24 >= args.entries) return;
    const Entry later(args, at + 24);
    if (!later.exists) return;
    prefetch(static_cast<const W*>(args.weights) + later.weight_row);
    prefetch(input + later.input_row * args.channels);
  }
};

template <class T>
struct EntryPairs {
  mmv_intervals_args args;

  MMV_HD RowPair<T> operator()(int64_t at) const {
    const Entry entry(args, at);
    if (!expect_entry(entry.exists) || !has_output(args, args.output_rows[at])) return {};
    return {static_cast<const T*>(args.input) + entry.input_row * args.channels,
            static_cast<const T*>(args.others) + args.output_rows[at] * args.channels,
            args.channels, 1, static_cast<Wide<T>*>(args.weight_gradients) + entry.weight_row};
  }
};

template <class Executor>
void launch_sum_intervals(Executor& executor, Workspace, mmv_intervals_args& args) {
  with_dtype(args.dtype, [&](auto element) {
    using T = Plain<decltype(element)>;
    sum_by_lanes<T>(executor, args.intervals, args.channels, args.input, args.output,
                    SumIntervals<T>{args});
    if (args.weight_gradients && args.weight_rows && args.others) {
      multiply_rows<T>(executor, args.entries, EntryPairs<T>{args});
    }
  });
}

}  // namespace mmvoxel

MMV_LAUNCH(cell_rows)
MMV_LAUNCH(sum_intervals)

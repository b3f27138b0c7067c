// The first points in a region around each centre.
#include <optional>

#include "points/build_forest.h"
#include "points/regions.h"
#include "points/scan.h"
#include "points/search.h"
#include "runtime/launch.h"

namespace mmvoxel {

// Each list starts where those before it end. A scan of the lengths would take two launches. Here
// one sums them in chunks of about the root of their number, and each centre adds up the rest.
struct ListPlaces {
  uint32_t* lengths;
  int64_t* chunk_totals;
  int64_t count;
  int chunk_bits;

  MMV_HD int64_t sum(int64_t from, int64_t to) const {
    int64_t total = 0;
    for (int64_t at = from; at < to; ++at) total += lengths[at];
    return total;
  }
  MMV_HD void operator()(int64_t chunk) const {
    chunk_totals[chunk] = sum(chunk << chunk_bits, lesser((chunk + 1) << chunk_bits, count));
  }
  MMV_HD int64_t start_of(int64_t centre) const {
    const int64_t chunk = centre >> chunk_bits;
    int64_t start = sum(chunk << chunk_bits, centre);
    for (int64_t before = 0; before < chunk; ++before) start += chunk_totals[before];
    return start;
  }
};

enum class Pass { kRows, kCells, kLengths, kLists };

struct RegionSearch {
  mmv_points_within_args args;
  Samples samples;
  Pass pass;
  ListPlaces places;

  // Where a centre's rows go. One of the threads that call this for it must be `is_writer`.
  MMV_HD Slots slots_of(int64_t centre, bool is_writer) const {
    if (pass == Pass::kLengths) return {nullptr, nullptr, args.most};
    if (pass != Pass::kLists) return slots_at(args.rows + centre * args.k, args.k);
    const int64_t start = places.start_of(centre), length = places.lengths[centre];
    if (is_writer) {
      args.spans[2 * centre] = int32_t(lesser<int64_t>(start, INT32_MAX));
      args.spans[2 * centre + 1] = int32_t(length);
      if (centre + 1 == args.centre_count) {
        *args.total = int32_t(lesser<int64_t>(start + length, INT32_MAX));
      }
    }
    return start + length <= args.room ? slots_at(args.lists + start, length) : Slots{};
  }

  static MMV_HD Slots slots_at(int32_t* rows, int64_t k) {
    return {reinterpret_cast<uint32_t*>(rows), reinterpret_cast<uint32_t*>(rows), k};
  }
};

// A list with the lowest row of each cell.
struct FirstInCells {
  uint32_t* rows;
  Cells cells;

  MMV_HD uint32_t limit() const { return kAboveEveryRow; }
  MMV_HD bool wants(uint64_t rank, const Box& box) const {
    return cells.number(box.low, 1) != cells.number(box.high, 1) ||
           score_in(rank) < rows[cells.of(box.low)];
  }
  MMV_HD void add(uint64_t rank, Position point) const { rows[cells.of(point)] = score_in(rank); }
};

// A list that only counts, up to `most`.
struct Tally {
  int64_t most, size = 0;

  MMV_HD uint32_t limit() const { return size < most ? kAboveEveryRow : 0; }
  MMV_HD bool wants(uint64_t rank, const Box&) const { return score_in(rank) < limit(); }
  MMV_HD void add(uint64_t, Position) { ++size; }
};

template <class Region, class List>
struct FindWithin : RegionSearch {
  Forest forest;
  Region region;

  MMV_HD void operator()(int64_t i) const {
    const Position centre = Position::of(args.centres, i);
    const int64_t sample = samples.sample_of(i);
    const Slots slots = slots_of(i, true);
    if (slots.k == 0 && pass != Pass::kLengths) return;
    const auto fill = [&](auto& list) {
      if (centre.is_finite()) search(forest, sample, region.around(centre), list);
    };
    if constexpr (std::is_same<List, Tally>::value) {
      Tally tally{slots.k};
      fill(tally);
      places.lengths[i] = uint32_t(tally.size);
    } else if constexpr (std::is_same<List, FirstInCells>::value) {
      for (int64_t cell = 0; cell < slots.k; ++cell) slots.rows[cell] = kNone;
      FirstInCells firsts{slots.rows, Cells::around(args, i)};
      fill(firsts);
    } else {
      List list(slots, kAboveEveryRow);
      fill(list);
      list.finish();
      Numbering{args.in_sample, args.padding, forest.starts[sample]}.apply(slots.rows, slots.k);
    }
  }
};

struct ScanWithin : ScanningBlock, RegionSearch {
  struct Shared {};
  InRegion region;

  MMV_DEVICE void operator()(uint32_t block, Shared&) const {
    const int64_t i = centre_in(block);
    if (i >= args.centre_count) return;
    const Position centre = Position::of(args.centres, i);
    RowRange span = samples.points.span(samples.sample_of(i));
    const Slots slots = slots_of(i, lane() == 0);
    if (!centre.is_finite() || slots.k == 0) span.end = span.start;
    const InRegion own = region.around(centre);
    const auto is_inside = [&](Position point) { return own.of_point(point, 0) == 0; };
    if (pass == Pass::kCells) return fill_cells(slots, Cells::around(args, i), span, is_inside);

    const Numbering numbering{args.in_sample, args.padding, span.start};
    uint32_t size = 0, first_found = kNone;
    scan(args.points, span, is_inside, [&](uint32_t first, uint32_t lanes) {
      const uint32_t at = size + count_bits(lanes & ((1u << lane()) - 1));
      if (slots.rows && (lanes >> lane() & 1) && at < slots.k) {
        slots.rows[at] = first + lane() - numbering.skipped_rows();
      }
      first_found = lesser(first_found, first + lowest_bit(lanes));
      return (size += count_bits(lanes)) < slots.k;
    });
    if (pass == Pass::kLengths) {
      if (lane() == 0) places.lengths[i] = uint32_t(lesser<int64_t>(size, slots.k));
      return;
    }
    for (int64_t at = size + lane(); at < slots.k; at += kWarpThreads) {
      slots.rows[at] = numbering.of(kNone, at, first_found);
    }
  }

  // The rows start as kNone.
  template <class Test>
  MMV_DEVICE void fill_cells(Slots slots, Cells cells, RowRange span, const Test& is_inside) const {
    scan(args.points, span, is_inside, [&](uint32_t first, uint32_t lanes) {
      const uint32_t row = first + lane();
      if (lanes >> lane() & 1) {
        atomic_min(slots.rows + cells.of(Position::of(args.points, row)), row);
      }
      return true;
    });
  }
};

// Runs the passes of one op, by one tree or by none.
template <class Executor>
class RegionFinder {
 public:
  RegionFinder(Executor& executor, Workspace& workspace, const mmv_points_within_args& args)
      : executor_(executor) {
    if (args.cells[0]) Cells::check(args.cells, args.radius, args.k);
    const bool scans = Executor::kRunsBlocks && args.scans;
    std::optional<ForestBuilder<Executor>> builder;
    if (!scans) builder.emplace(executor, workspace, args.points, parts_of_points(args));
    workspace.require();
    if (!scans) forest_ = builder->build();
  }

  void run(const RegionSearch& job) const {
    const mmv_points_within_args& args = job.args;
    const InRegion any = InRegion::from(args);
    if constexpr (Executor::kRunsBlocks) {
      if (args.scans) {
        if (job.pass == Pass::kCells) {
          executor_.fill(args.rows, 0xff, args.centre_count * args.k * sizeof(int32_t));
        }
        return for_each_warp(executor_, args.centre_count, ScanWithin{{}, job, any});
      }
    }
    if (job.pass == Pass::kCells) return walk<FirstInCells>(job, any);
    if (job.pass == Pass::kLengths) return walk<Tally>(job, any);
    if (job.pass == Pass::kLists || any.is_cube || args.k > 64) return walk<LongList>(job, any);
    if (args.k > 32) return walk<ShortList<int32_t, 64>>(job, any.ball);
    walk<ShortList<int32_t, 32>>(job, any.ball);
  }

 private:
  template <class List, class Region>
  void walk(const RegionSearch& job, Region region) const {
    executor_.for_each(job.args.centre_count, FindWithin<Region, List>{job, forest_, region});
  }

  Executor& executor_;
  Forest forest_{};
};

// Puts a copy after each point at the very centre. The padding starts where the rows stop rising.
struct RepeatCentres : RegionSearch {
  MMV_HD void operator()(int64_t i) const {
    const Position centre = Position::of(args.centres, i);
    const RowRange span = samples.points.span(samples.sample_of(i));
    int32_t* rows = args.rows + i * args.k;
    for (int64_t at = 0; at < args.k && rows[at] > (at ? rows[at - 1] : -1); ++at) {
      const uint32_t row = rows[at] + (args.in_sample ? span.start : 0);
      if (row < span.end && centre.squared_distance(Position::of(args.points, row)) == 0) {
        for (int64_t to = args.k - 1; to > at; --to) rows[to] = rows[to - 1];
        ++at;
      }
    }
  }
};

template <class Executor>
void launch_points_within(Executor& executor, Workspace workspace, mmv_points_within_args& args) {
  if (args.centre_count * args.k == 0) return;
  const RegionSearch job{args, Samples::of(args), args.cells[0] ? Pass::kCells : Pass::kRows, {}};
  RegionFinder<Executor>(executor, workspace, args).run(job);
  if (args.twice) executor.for_each(args.centre_count, RepeatCentres{job});
}

// Counts or lists the lowest rows of those that a centre's cells hold.
struct ListFirstInCells : RegionSearch {
  MMV_HD void operator()(int64_t i) const {
    const uint32_t* firsts = reinterpret_cast<const uint32_t*>(args.rows) + i * args.k;
    const auto count_below = [&](uint32_t limit) {
      uint32_t count = 0;
      for (int64_t cell = 0; cell < args.k; ++cell) count += firsts[cell] < limit;
      return count;
    };
    const int64_t found = count_below(kNone);
    if (pass == Pass::kLengths) {
      places.lengths[i] = uint32_t(lesser(found, args.most));
      return;
    }
    const Slots slots = slots_of(i, true);
    for (int64_t cell = 0, at = 0; at < slots.k; ++cell) {
      const uint32_t row = firsts[cell];
      if (found > slots.k ? count_below(row) < slots.k : row != kNone) slots.rows[at++] = row;
    }
  }
};

template <class Executor>
void launch_list_within(Executor& executor, Workspace workspace, mmv_points_within_args& given) {
  mmv_points_within_args args = given;
  const int64_t count = args.centre_count;
  if (count == 0) return executor.fill(args.total, 0, sizeof *args.total);
  const int chunk_bits = bits_to_hold(count) / 2;
  const int64_t chunks = divide_up(count, 1 << chunk_bits);
  const ListPlaces places{workspace.take<uint32_t>(count), workspace.take<int64_t>(chunks), count,
                          chunk_bits};
  if (args.cells[0]) args.rows = workspace.take<int32_t>(count * args.k);
  const RegionFinder<Executor> finder(executor, workspace, args);
  const auto run = [&](Pass pass) {
    const RegionSearch job{args, Samples::of(args), pass, places};
    args.cells[0] && pass != Pass::kCells ? executor.for_each(count, ListFirstInCells{job})
                                          : finder.run(job);
  };
  if (args.cells[0]) run(Pass::kCells);
  run(Pass::kLengths);
  executor.for_each(chunks, places);
  run(Pass::kLists);
}

}  // namespace mmvoxel

MMV_LAUNCH(points_within)
MMV_LAUNCH(list_within)

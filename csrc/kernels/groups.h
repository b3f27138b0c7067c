// Groups equal rows of integer coordinates, in sorted order.
#pragma once

#include "kernels/segments.h"

namespace mmvoxel {

constexpr int kMostCoorColumns = 8;

struct CoorRows {
  const int32_t* coors;
  int columns;

  MMV_HD const int32_t* row(int64_t i) const { return coors + i * columns; }

  MMV_HD bool dropped(int64_t i) const {
    int32_t signs = 0;
    for (int column = 0; column < columns; ++column) signs |= row(i)[column];
    return signs < 0;
  }

  MMV_HD bool equal(int64_t i, const int32_t* other) const {
    int32_t difference = 0;
    for (int column = 0; column < columns; ++column) difference |= row(i)[column] ^ other[column];
    return difference == 0;
  }
};

// Leaves the complement of each column's largest value, so that a fill with 0xff means 0.
struct FindExtents {
  static constexpr int kPointsPerCall = 16;
  CoorRows input;
  int64_t points;
  uint32_t* complements;

  MMV_HD void operator()(int64_t block) const {
    const int64_t from = block * kPointsPerCall, to = lesser(from + kPointsPerCall, points);
    for (int column = 0; column < input.columns; ++column) {
      int32_t largest = 0;
      for (int64_t i = from; i < to; ++i) largest = Max::combine(largest, input.row(i)[column]);
      atomic_min(complements + column, ~uint32_t(largest));
    }
  }
};

// Packs columns [from, to) into one sort key. Dropped points get a key above all others.
struct PackColumns {
  CoorRows input;
  SortBuffers sort;
  uint32_t extents[kMostCoorColumns];
  int from, to;
  uint32_t dropped_key;

  MMV_HD void operator()(int64_t position) const {
    if (to == input.columns) sort.values[position] = position;
    const uint32_t point = sort.values[position];
    uint32_t key = 0;
    for (int column = from; column < to; ++column) {
      key = key * extents[column] + input.row(point)[column];
    }
    sort.keys[position] = key ^ ((key ^ dropped_key) & -uint32_t(input.dropped(point)));
  }
};

struct OpensGroup {
  CoorRows input;
  SortBuffers sort;
  uint32_t dropped_key;
  bool key_is_whole;

  MMV_HD uint64_t operator()(int64_t position) const {
    if (sort.keys[position] == dropped_key) return 0;
    if (position == 0) return 1;
    const bool key_changes = sort.keys[position] != sort.keys[position - 1];
    if (key_is_whole) return key_changes;
    return !input.equal(sort.values[position], input.row(sort.values[position - 1]));
  }
};

// Replaces the sorted keys with rows.
struct NumberGroups {
  SortBuffers sort;
  const uint64_t* sums;
  uint32_t dropped_key;
  int32_t* point_rows;

  MMV_HD void operator()(int64_t position) const {
    const uint32_t row = sort.keys[position] == dropped_key ? kNone : sums[position + 1] - 1;
    sort.keys[position] = row;
    point_rows[sort.values[position]] = int32_t(row);
  }
};

struct WriteGroupCoors {
  CoorRows input;
  Segments segments;
  int32_t* row_coors;
  int32_t* counts;  // optional

  MMV_HD void operator()(int64_t row) const {
    const int32_t* coors = input.row(segments.members[segments.begin[row]]);
    for (int column = 0; column < input.columns; ++column) {
      row_coors[row * input.columns + column] = coors[column];
    }
    if (counts) counts[row] = segments.count(row);
  }
};

struct Groups {
  CoorRows input;
  uint32_t points;
  SortBuffers sort;  // once sorted, the spare halves hold each group's begin and end
  uint64_t* sums;
  uint32_t* complements;
  void* scratch;

  template <class Executor>
  Groups(Executor& executor, Workspace& workspace, CoorRows input, int64_t points)
      : input(input),
        points(uint32_t(points)),
        sort(workspace.take_sort_buffers(points)),
        sums(workspace.take<uint64_t>(points + 1)),
        complements(workspace.take<uint32_t>(kMostCoorColumns)),
        scratch(workspace.take<char>(executor.scratch_bytes(points))) {}

  Segments segments(int64_t rows) const {
    return {sort.values, sort.keys,      sort.spare_keys, sort.spare_values,
            points,      uint32_t(rows), kNone};
  }

  // Returns the number of groups.
  template <class Executor>
  int64_t find(Executor& executor, int32_t* point_rows) const {
    if (points == 0) return 0;
    PackColumns pack{input, sort, {}, input.columns, input.columns, 0};
    executor.fill(complements, 0xff, sizeof pack.extents);
    executor.for_each(divide_up(points, FindExtents::kPointsPerCall),
                      FindExtents{input, points, complements});
    executor.read(pack.extents, complements, sizeof pack.extents);
    for (uint32_t& extent : pack.extents) extent = ~extent + 1;

    // One stable sort for as many columns as fit a key, the last columns first.
    while (pack.from > 0) {
      uint64_t keys = 1;
      pack.to = pack.from;
      while (pack.from > 0 && keys * pack.extents[pack.from - 1] <= kNone) {
        keys *= pack.extents[--pack.from];
      }
      pack.dropped_key = uint32_t(keys);
      executor.for_each(points, pack);
      executor.sort(sort, points, bits_to_hold(keys), scratch);
    }
    executor.scan(points, OpensGroup{input, sort, pack.dropped_key, pack.to == input.columns}, sums,
                  scratch);
    executor.for_each(points, NumberGroups{sort, sums, pack.dropped_key, point_rows});
    executor.for_each(points,
                      MarkSegments{sort.keys, sort.spare_keys, sort.spare_values, points, points});
    uint64_t rows;
    executor.read(&rows, sums + points, sizeof rows);
    return int64_t(rows);
  }
};

}  // namespace mmvoxel

// Groups equal rows of integer coordinates, in sorted order.
#pragma once

#include "runtime/cuda/scan.cuh"
#include "scatter/segments.h"

namespace mmvoxel {

constexpr int kMaxCoorColumns = 8;

struct CoorRows {
  const int32_t* coors;
  int columns;

  MMV_HD const int32_t* row(int64_t i) const { return coors + i * columns; }

  MMV_HD bool equal(int64_t i, const int32_t* other) const {
    int32_t difference = 0;
    for (int column = 0; column < columns; ++column) difference |= row(i)[column] ^ other[column];
    return difference == 0;
  }
};

// Leaves the complement of each column's largest value, so that a fill with 0xff means 0.
template <class Columns, int kPointsPerCall>
struct FindExtents {
  const int32_t* coors;
  Columns columns;
  int64_t points;
  uint32_t* complements;

  MMV_HD void operator()(int64_t block) const {
    const int64_t from = block * kPointsPerCall, to = lesser(from + kPointsPerCall, points);
    int32_t largest[kMaxCoorColumns] = {};
    for (int64_t i = from; i < to; ++i) {
      for (int column = 0; column < columns; ++column) {
        largest[column] = Max::combine(largest[column], coors[i * columns + column]);
      }
    }
    for (int column = 0; column < columns; ++column) {
      atomic_min(complements + column, ~uint32_t(largest[column]));
    }
  }
};

// Some adjacent columns as one number. Dropped points get a key above all others.
struct SortKey {
  uint32_t factors[kMaxCoorColumns];  // 0 for the other columns
  uint32_t dropped;
};

template <class Columns, bool kFirstSort>
struct PackColumns {
  const int32_t* coors;
  Columns columns;
  SortKey packing;
  SortBuffers sort;

  MMV_HD void operator()(int64_t position) const {
    const int32_t* row = coors + (kFirstSort ? position : sort.values[position]) * columns;
    uint32_t key = 0;
    int32_t signs = 0;
    for (int column = 0; column < columns; ++column) {
      key += packing.factors[column] * row[column];
      signs |= row[column];
    }
    sort.keys[position] = key ^ ((key ^ packing.dropped) & uint32_t(signs >> 31));
    if (kFirstSort) sort.values[position] = position;
  }
};

struct OpensGroup {
  CoorRows input;
  SortBuffers sort;
  uint32_t dropped_key;
  bool key_is_whole;

  MMV_HD uint64_t operator()(int64_t position) const {
    const uint32_t key = sort.keys[position];
    if (key == dropped_key) return 0;
    if (position == 0) return 1;
    if (key_is_whole) return key != sort.keys[position - 1];
    return !input.equal(sort.values[position], input.row(sort.values[position - 1]));
  }
};

// Replaces the sorted keys with rows, and notes where each row begins.
struct NumberGroups {
  SortBuffers sort;
  const uint64_t* sums;
  uint32_t dropped_key;
  uint32_t* begin;
  int32_t* point_rows;  // optional

  MMV_HD void operator()(int64_t position) const {
    const uint32_t before = uint32_t(sums[position]), through = uint32_t(sums[position + 1]);
    const uint32_t row = sort.keys[position] == dropped_key ? kNone : through - 1;
    sort.keys[position] = row;
    store_if(before != through, begin + before, position);
    if (point_rows) point_rows[sort.values[position]] = int32_t(row);
  }
};

// The last group ends where the dropped points begin.
struct CloseGroups {
  const uint32_t* member_rows;
  const uint64_t* sums;
  uint32_t points;
  uint32_t* begin;

  MMV_HD void operator()(int64_t) const {
    uint32_t low = 0, high = points;
    while (low < high) {
      const uint32_t middle = (low + high) / 2;
      if (member_rows[middle] == kNone) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    begin[sums[points]] = low;
  }
};

struct WriteGroupCoors {
  CoorRows input;
  Segments segments;
  int32_t* row_coors;
  int32_t* counts;  // optional

  MMV_HD void operator()(int64_t row) const {
    prefetch(
        input.row(segments.members[segments.begin[lesser<int64_t>(row + 32, segments.rows - 1)]]));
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
  SortBuffers sort;
  uint64_t* sums;
  uint32_t* begin;
  uint32_t* complements;
  void* scratch;

  template <class Executor>
  Groups(Executor& executor, Workspace& workspace, CoorRows input, int64_t points)
      : input(input),
        points(uint32_t(points)),
        sort(workspace.take_sort_buffers(points)),
        sums(workspace.take<uint64_t>(points + 1)),
        begin(workspace.take<uint32_t>(points + 1)),
        complements(workspace.take<uint32_t>(kMaxCoorColumns)),
        scratch(workspace.take<char>(executor.scratch_bytes(points))) {}

  Segments segments(int64_t rows) const {
    return {sort.values, sort.keys, begin, begin + 1, points, uint32_t(rows), kNone};
  }

  // Returns the number of groups.
  template <class Executor>
  int64_t find(Executor& executor, int32_t* point_rows) const {
    if (points == 0) return 0;
    OpensGroup opens{input, sort, 0, true};
    with_width(input.columns, [&](auto columns) { sort_points(executor, columns, opens); });
    executor.scan(points, opens, sums, scratch);
    executor.for_each(points, NumberGroups{sort, sums, opens.dropped_key, begin, point_rows});
    executor.for_each(1, CloseGroups{sort.keys, sums, points, begin});
    uint64_t rows;
    executor.read(&rows, sums + points, sizeof rows);
    return int64_t(rows);
  }

 private:
  // One stable sort for as many columns as fit a key, the last columns first.
  template <class Executor, class Columns>
  void sort_points(Executor& executor, Columns columns, OpensGroup& opens) const {
    constexpr int kPointsPerCall = Executor::kLanes > 1 ? 128 : 16;
    uint32_t extents[kMaxCoorColumns];
    executor.fill(complements, 0xff, sizeof extents);
    executor.for_each(
        divide_up(points, kPointsPerCall),
        FindExtents<Columns, kPointsPerCall>{input.coors, columns, points, complements});
    executor.read(extents, complements, sizeof extents);
    for (uint32_t& extent : extents) extent = ~extent + 1;
    for (int unsorted = input.columns; unsorted > 0;) {
      opens.key_is_whole = unsorted == input.columns;
      SortKey key{{}, 1};
      for (; unsorted > 0 && uint64_t(key.dropped) * extents[unsorted - 1] <= kNone; --unsorted) {
        key.factors[unsorted - 1] = key.dropped;
        key.dropped *= extents[unsorted - 1];
      }
      if (opens.key_is_whole) {
        executor.for_each(points, PackColumns<Columns, true>{input.coors, columns, key, sort});
      } else {
        executor.for_each(points, PackColumns<Columns, false>{input.coors, columns, key, sort});
      }
      executor.sort(sort, points, bits_to_hold(key.dropped), scratch);
      opens.dropped_key = key.dropped;
    }
  }
};

}  // namespace mmvoxel

// The levels of a chain of windows: its input, and the outputs of each window that makes new cells.
//
// A level maps a Coord to its row. It is a hash table, or a dense array with a slot for every cell
// if that is no larger. Its capacity is a bound that depends only on the number of inputs, so every
// level can be built before the host reads any count.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "neighbours/window.h"
#include "runtime/workspace.h"

namespace mmvoxel {

constexpr uint64_t kNoKey = ~uint64_t(0);
constexpr int64_t kMaxOutputs = int64_t(1) << 30;

// Keys ascend by level, sample and cell, so that one sort orders the cells of all levels.
struct Level {
  int32_t shape[3];
  uint64_t first_key;
  uint32_t capacity, slots;
  uint64_t* keys;  // by slot; null if every cell has one
  uint32_t* rows;

  MMV_HD bool holds(const Coord& coord) const {
    return (uint32_t(coord.cell[0]) < uint32_t(shape[0])) &
           (uint32_t(coord.cell[1]) < uint32_t(shape[1])) &
           (uint32_t(coord.cell[2]) < uint32_t(shape[2]));
  }

  MMV_HD uint64_t key_of(const Coord& coord) const {
    const uint64_t plane = uint64_t(coord.sample) * shape[0] + coord.cell[0];
    return first_key + (plane * shape[1] + coord.cell[1]) * shape[2] + coord.cell[2];
  }

  MMV_HD uint64_t key_at(uint32_t slot) const { return keys ? keys[slot] : first_key + slot; }

  MMV_HD Coord coord_at(uint32_t slot) const {
    const uint64_t cell = key_at(slot) - first_key;
    return cell <= kNone ? coord_of(uint32_t(cell)) : coord_of(cell);  // a long division is slow
  }

  template <class Word>
  MMV_HD Coord coord_of(Word cell) const {
    const Word line = cell / shape[2], plane = line / shape[1];
    return {int32_t(plane / shape[0]),
            {int32_t(plane % shape[0]), int32_t(line % shape[1]), int32_t(cell % shape[2])}};
  }

  // Four consecutive cells get adjacent slots, so that a kernel's taps share cache lines.
  MMV_HD uint32_t home_of(uint64_t key) const {
    return home_slot(scramble(key / 4), slots - 3) + key % 4;
  }

  // Returns the key's slot.
  MMV_HD uint32_t insert(uint64_t key) const {
    if (!keys) return uint32_t(key - first_key);
    for (uint32_t slot = home_of(key);; slot = next_slot(slot, slots)) {
      uint64_t held = atomic_load(keys + slot);
      if (held == kNoKey) held = atomic_swap_if(keys + slot, kNoKey, key);
      if (held == kNoKey || held == key) return slot;
    }
  }

  MMV_HD void fetch_ahead(uint64_t key) const {
    prefetch(keys + home_of(key));
    prefetch(rows + home_of(key));
  }

  // The row, or -1.
  MMV_HD int32_t find(uint64_t key) const {
    if (!keys) return int32_t(rows[key - first_key]);
    uint32_t slot = home_of(key);
    // An empty slot's row is -1 too, so the usual look-up takes no branch on what it finds.
    while ((keys[slot] != key) & (keys[slot] != kNoKey)) slot = next_slot(slot, slots);
    return int32_t(rows[slot]);
  }
};

// How many output coordinates can descend from one input coordinate, through the windows so far.
struct AxisReach {
  int64_t span = 1, count = 1;

  void pass_through(const WindowAxis& axis) {
    const int64_t extent = int64_t(axis.kernel - 1) * axis.dilation;
    span = axis.transposed ? (span - 1) * axis.stride + extent + 1
                           : (span - 1 + extent) / axis.stride + 1;
    span = std::min<int64_t>(span, axis.output_size);
    count = std::min(span, count * axis.kernel);
  }
};

// The values that the host reads back. All start as kNone (-1), so each later level's count is
// stored minus one.
enum Tally { kFirstOutside, kFirstRepeated, kLevelCounts };

struct Levels {
  std::vector<Level> all;
  uint64_t key_count = 0;
  int64_t capacity = 0;  // of the later levels
  uint32_t* tallies;
  SortBuffers sort;  // each output cell's key, cut to 32 bits, and its slot; level after level
  std::vector<Workspace::Array> to_clear;
  void* scratch;

  template <class Executor>
  Levels(Executor& executor, Workspace workspace, const mmv_neighbours_args& args) {
    // Most look-ups are for empty cells. A low load factor ends those at the first slot.
    add(workspace, args, args.shape, double(args.inputs), Executor::kRunsBlocks ? 4 : 8);
    AxisReach reach[3];
    for (const mmv_window* window = args.windows; window < args.windows + args.window_count;
         ++window) {
      if (window->kind == MMV_SUBMANIFOLD) continue;
      double max_rows = double(args.inputs), cells = double(args.batch_size);
      for (int axis = 0; axis < 3; ++axis) {
        reach[axis].pass_through(Window(*window).axes[axis]);
        max_rows *= reach[axis].count;
        cells *= window->output_shape[axis];
      }
      add(workspace, args, window->output_shape, std::min(max_rows, cells), 1.5);
      capacity += all.back().capacity;
    }
    tallies = take_to_clear<uint32_t>(workspace, tally_count());
    sort = workspace.take_sort_buffers(capacity);
    scratch = workspace.take<char>(capacity ? executor.scratch_bytes(capacity) : 0);
    workspace.require();
  }

  int64_t tally_count() const { return kLevelCounts + all.size() - 1; }

 private:
  template <class T>
  T* take_to_clear(Workspace& workspace, int64_t count) {
    T* array = workspace.take<T>(count);
    to_clear.emplace_back(array, count);
    return array;
  }

  void add(Workspace& workspace, const mmv_neighbours_args& args, const int64_t* shape,
           double max_rows, double slots_per_row) {
    const double cells = double(args.batch_size) * shape[0] * shape[1] * shape[2];
    if (key_count + cells > 0x1p62) {
      throw std::length_error(
          "the batch has more than the limit of 2^62 cells; use a smaller spatial_shape");
    }
    if (capacity + max_rows > kMaxOutputs) {
      throw std::length_error(std::to_string(args.inputs) +
                              " rows could make more than the limit of 2^30 outputs; use fewer "
                              "rows, or a smaller kernel");
    }
    const double hash_slots = std::min<double>(slots_per_row * max_rows + 4, kNone);
    const bool hashed = cells > std::min<double>(3 * hash_slots, kNone);  // 12 bytes a slot, or 4
    Level level{{int32_t(shape[0]), int32_t(shape[1]), int32_t(shape[2])},
                key_count,
                uint32_t(max_rows),
                uint32_t(hashed ? hash_slots : cells)};
    level.keys = hashed ? take_to_clear<uint64_t>(workspace, level.slots) : nullptr;
    level.rows = take_to_clear<uint32_t>(workspace, level.slots);
    all.push_back(level);
    key_count += uint64_t(args.batch_size) * shape[0] * shape[1] * shape[2];
  }
};

}  // namespace mmvoxel

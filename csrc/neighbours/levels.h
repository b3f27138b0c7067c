// The levels of a chain of windows: its input, and the outputs of each window that makes new sites.
//
// A level is a hash table from a site to its row. Its size is a bound that follows from the number
// of inputs alone, so every level can be found before the host learns any count.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "neighbours/window.h"
#include "runtime/workspace.h"

namespace mmvoxel {

constexpr uint64_t kNoKey = ~uint64_t(0);
constexpr int64_t kMaxSites = int64_t(1) << 30;

// Keys ascend by level, sample and cell, so that one sort orders the sites of all levels.
struct Level {
  int32_t shape[3];
  uint64_t first_key;
  uint32_t capacity, first_slot, slots;
  uint64_t* keys;  // these two serve all levels, by slot
  uint32_t* rows;

  MMV_HD bool holds(const Site& site) const {
    return (uint32_t(site.cell[0]) < uint32_t(shape[0])) &
           (uint32_t(site.cell[1]) < uint32_t(shape[1])) &
           (uint32_t(site.cell[2]) < uint32_t(shape[2]));
  }

  MMV_HD uint64_t key_of(const Site& site) const {
    const uint64_t plane = uint64_t(site.sample) * shape[0] + site.cell[0];
    return first_key + (plane * shape[1] + site.cell[1]) * shape[2] + site.cell[2];
  }

  MMV_HD Site site_at(uint32_t slot) const {
    const uint64_t cell = keys[slot] - first_key, line = cell / shape[2], plane = line / shape[1];
    return {int32_t(plane / shape[0]),
            {int32_t(plane % shape[0]), int32_t(line % shape[1]), int32_t(cell % shape[2])}};
  }

  struct Insertion {
    uint32_t slot;
    bool is_new;
  };

  MMV_HD Insertion insert(uint64_t key) const {
    for (uint32_t slot = home_slot(scramble(key), slots);; slot = next_slot(slot, slots)) {
      uint64_t held = atomic_load(keys + first_slot + slot);
      if (held == kNoKey) held = atomic_swap_if(keys + first_slot + slot, kNoKey, key);
      if (held == kNoKey || held == key) return {first_slot + slot, held == kNoKey};
    }
  }

  // The row, or -1.
  MMV_HD int32_t find(uint64_t key) const {
    for (uint32_t slot = home_slot(scramble(key), slots);; slot = next_slot(slot, slots)) {
      const uint64_t held = keys[first_slot + slot];
      if (held == kNoKey) return -1;
      if (held == key) return int32_t(rows[first_slot + slot]);
    }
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

// What the host reads. All start as kNone, so each later level's count is kept less one.
enum Tally { kFirstOutside, kFirstRepeated, kLevelCounts };

struct Levels {
  std::vector<Level> all;
  uint64_t key_count = 0;
  int64_t slots = 0, capacity = 0;  // the capacity is that of the later levels
  uint32_t* tallies;
  SortBuffers sort;  // each later site's key, cut to 32 bits, and its slot; level after level
  void* scratch;

  template <class Executor>
  Levels(Executor& executor, Workspace workspace, const mmv_neighbours_args& args) {
    // Most look-ups are for empty cells, and a sparse table ends those at the first slot.
    add(args, args.shape, double(args.inputs), 4);
    AxisReach reach[3];
    for (const mmv_window* window = args.windows; window < args.windows + args.window_count;
         ++window) {
      if (window->kind == MMV_SUBMANIFOLD) continue;
      double sites = double(args.inputs), cells = double(args.batch_size);
      for (int axis = 0; axis < 3; ++axis) {
        reach[axis].pass_through(Window(*window).axes[axis]);
        sites *= reach[axis].count;
        cells *= window->output_shape[axis];
      }
      add(args, window->output_shape, std::min(sites, cells), 1.5);
      capacity += all.back().capacity;
    }
    uint64_t* keys = workspace.take<uint64_t>(slots);
    uint32_t* rows = workspace.take<uint32_t>(slots);
    tallies = workspace.take<uint32_t>(tally_count());
    sort = workspace.take_sort_buffers(capacity);
    scratch = workspace.take<char>(capacity ? executor.scratch_bytes(capacity) : 0);
    workspace.require();
    for (Level& level : all) level.keys = keys, level.rows = rows;
  }

  int64_t tally_count() const { return kLevelCounts + all.size() - 1; }

 private:
  void add(const mmv_neighbours_args& args, const int64_t* shape, double sites,
           double slots_a_site) {
    const double cells = double(args.batch_size) * shape[0] * shape[1] * shape[2];
    if (key_count + cells > 0x1p62) {
      throw std::length_error(
          "the batch has more than the limit of 2^62 cells; use a smaller spatial_shape");
    }
    if (capacity + sites > kMaxSites || slots + slots_a_site * sites >= kNone) {
      throw std::length_error(std::to_string(args.inputs) +
                              " rows could make more than the limit of 2^30 outputs; use fewer "
                              "rows, or a smaller kernel");
    }
    all.push_back({{int32_t(shape[0]), int32_t(shape[1]), int32_t(shape[2])},
                   key_count,
                   uint32_t(sites),
                   uint32_t(slots),
                   uint32_t(slots_a_site * sites) + 1});
    key_count += uint64_t(args.batch_size) * shape[0] * shape[1] * shape[2];
    slots += all.back().slots;
  }
};

}  // namespace mmvoxel

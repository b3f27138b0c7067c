// Checks the input indices and counts the rows of every later level, with one wait.
#pragma once

#include "neighbours/levels.h"

namespace mmvoxel {

struct InputIndices {
  IndexRows indices;
  uint32_t batch_size;

  MMV_HD bool is_inside(const Coord& coord, const Level& level) const {
    return uint32_t(coord.sample) < batch_size && level.holds(coord);
  }
};

struct InsertInputs {
  InputIndices inputs;
  Level level;
  uint32_t* tallies;

  MMV_HD void operator()(int64_t i) const {
    const uint32_t row = uint32_t(i);
    const Coord coord = inputs.indices[row];
    if (!inputs.is_inside(coord, level)) {
      atomic_min(tallies + kFirstOutside, row);
      return;
    }
    const uint32_t rival = atomic_min(level.rows + level.insert(level.key_of(coord)), row);
    if (rival != kNone) atomic_min(tallies + kFirstRepeated, rival > row ? rival : row);
  }
};

// Runs once for each row that the level before could have. The order in which new cells are
// listed depends on the schedule, and the sort undoes that.
struct InsertOutputs {
  InputIndices inputs;
  Level before, level;
  Window window;
  int32_t earlier_levels;  // not counting the input
  uint32_t* counts;
  SortBuffers list;

  MMV_HD void operator()(int64_t i) const {
    const uint32_t count_before = earlier_levels ? counts[earlier_levels - 1] + 1 : before.capacity;
    if (i >= count_before) return;
    uint32_t listed = 0;
    for (int earlier = 0; earlier < earlier_levels; ++earlier) listed += counts[earlier] + 1;
    const Coord coord = earlier_levels ? before.coord_at(list.values[listed - count_before + i])
                                       : inputs.indices[i];
    if (!inputs.is_inside(coord, before)) return;
    window.for_each_output(coord, [&](int, const Coord& output) {
      const uint64_t key = level.key_of(output);
      const uint32_t slot = level.insert(key);
      if (atomic_min(level.rows + slot, 0) != kNone) return;  // any row marks it as listed
      const uint32_t place = listed + atomic_add(counts + earlier_levels, 1) + 1;
      list.keys[place] = uint32_t(key);
      list.values[place] = slot;
    });
  }
};

template <class Executor>
void launch_neighbours_plan(Executor& executor, Workspace workspace, mmv_neighbours_args& args) {
  const Levels levels(executor, workspace, args);
  const InputIndices inputs{{args.indices, int32_t(args.columns)}, uint32_t(args.batch_size)};
  const Level* level = levels.all.data();
  workspace.fill_with_none(executor, levels.to_clear);
  executor.for_each(args.inputs, InsertInputs{inputs, *level, levels.tallies});
  mmv_window* const end = args.windows + args.window_count;
  for (const mmv_window* window = args.windows; window < end; ++window) {
    if (window->kind == MMV_SUBMANIFOLD) continue;
    const int32_t earlier = int32_t(level - levels.all.data());
    uint32_t* counts = levels.tallies + kLevelCounts;
    // On the CPU the true count is free to read, and using it balances the threads better.
    const bool is_counted = !Executor::kRunsBlocks && earlier > 0;
    executor.for_each(
        is_counted ? counts[earlier - 1] + 1 : level->capacity,
        InsertOutputs{inputs, level[0], level[1], Window(*window), earlier, counts, levels.sort});
    ++level;
  }
  std::vector<uint32_t> tallies(levels.tally_count());
  executor.read(tallies.data(), levels.tallies, tallies.size() * sizeof(uint32_t));
  args.first_outside = int32_t(tallies[kFirstOutside]);
  args.first_repeated = int32_t(tallies[kFirstRepeated]);
  int64_t rows = args.inputs, next_count = kLevelCounts;
  for (mmv_window* window = args.windows; window < end; ++window) {
    if (window->kind != MMV_SUBMANIFOLD) rows = tallies[next_count++] + 1;
    window->outputs = rows;
  }
}

}  // namespace mmvoxel

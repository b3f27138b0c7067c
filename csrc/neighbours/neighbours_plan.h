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

  MMV_HD uint32_t count_before() const {
    return earlier_levels ? counts[earlier_levels - 1] + 1 : before.capacity;
  }

  MMV_HD uint32_t listed_before() const {
    uint32_t listed = 0;
    for (int earlier = 0; earlier < earlier_levels; ++earlier) listed += counts[earlier] + 1;
    return listed;
  }

  // Calls add(key, slot) for each output cell that no other row has made.
  template <class Add>
  MMV_HD void insert(int64_t i, const uint32_t* slots_before, Add&& add) const {
    const Coord coord = earlier_levels ? before.coord_at(slots_before[i]) : inputs.indices[i];
    if (!inputs.is_inside(coord, before)) return;
    window.for_each_output_or_twice(coord, [&](int, const Coord& output) {
      const uint64_t key = level.key_of(output);
      const uint32_t slot = level.insert(key);
      if (atomic_min(level.rows + slot, 0) != kNone) return;  // any row marks it as listed
      add(uint32_t(key), slot);
    });
  }

  MMV_HD const uint32_t* slots_before() const {
    return earlier_levels ? list.values + listed_before() - count_before() : nullptr;
  }

  MMV_HD void operator()(int64_t i) const {
    if (i >= count_before()) return;
    const uint32_t listed = listed_before();
    insert(i, slots_before(), [&](uint32_t key, uint32_t slot) {
      const uint32_t place = listed + atomic_add(counts + earlier_levels, 1) + 1;
      list.keys[place] = key;
      list.values[place] = slot;
    });
  }
};

// On a CPU, a counter that the cores share is slow, so a task lists its cells in batches.
struct InsertOutputsInBatches {
  static constexpr int64_t kRows = 1024;
  InsertOutputs outputs;

  struct Batch {
    static constexpr uint32_t kCells = 256;
    const InsertOutputs& outputs;
    uint32_t listed, held, keys[kCells], slots[kCells];

    MMV_HD void operator()(uint32_t key, uint32_t slot) {
      keys[held] = key, slots[held] = slot;
      if (++held == kCells) flush();
    }

    MMV_HD void flush() {
      const uint32_t place = listed + atomic_add(outputs.counts + outputs.earlier_levels, held) + 1;
      for (uint32_t at = 0; at < held; ++at) {
        outputs.list.keys[place + at] = keys[at];
        outputs.list.values[place + at] = slots[at];
      }
      held = 0;
    }
  };

  void operator()(int64_t task) const {
    Batch batch{outputs, outputs.listed_before(), 0, {}, {}};
    const uint32_t* slots_before = outputs.slots_before();
    const int64_t end = lesser<int64_t>((task + 1) * kRows, outputs.count_before());
    for (int64_t i = task * kRows; i < end; ++i) outputs.insert(i, slots_before, batch);
    batch.flush();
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
    const InsertOutputs outputs{inputs,  level[0], level[1],   Window(*window),
                                earlier, counts,   levels.sort};
    if constexpr (Executor::kRunsBlocks) {
      executor.for_each(level->capacity, outputs);
    } else {  // where the true count is free to read
      executor.for_each_task(divide_up(outputs.count_before(), InsertOutputsInBatches::kRows),
                             InsertOutputsInBatches{outputs});
    }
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

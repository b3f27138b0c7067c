// Sorts and numbers the output cells that the plan found, and fills every window's tables.
#pragma once

#include "neighbours/neighbours_plan.h"
#include "neighbours/row_order.h"

namespace mmvoxel {

struct TakeHighKeyBits {
  Level level;
  SortBuffers sort;

  MMV_HD void operator()(int64_t i) const {
    sort.keys[i] = uint32_t(level.key_at(sort.values[i]) >> 32);
  }
};

struct NumberOutputs {
  Level level;
  const uint32_t* sorted_slots;
  int32_t* indices;
  int32_t columns;

  MMV_HD void operator()(int64_t row) const {
    const Coord coord = level.coord_at(sorted_slots[row]);
    level.rows[sorted_slots[row]] = uint32_t(row);
    int32_t* to = indices + row * columns;
    to[0] = coord.sample, to[1] = coord.cell[0], to[2] = coord.cell[1];
    if (columns == 4) to[3] = coord.cell[2];
  }
};

struct FindFirstRows {
  IndexRows inputs;
  Level level;
  int32_t* first_rows;

  MMV_HD void operator()(int64_t row) const {
    first_rows[row] = level.find(level.key_of(inputs[row]));
  }
};

struct Links {
  IndexRows inputs;
  const int32_t* first_rows;  // null if no cell repeats
  Window window;
  Level outputs;
  int32_t* table;
  int32_t* inverse_table;

  MMV_HD bool repeats(int64_t row) const { return first_rows && first_rows[row] != row; }
};

struct LinkOutputs {
  Links links;

  MMV_HD void operator()(int64_t input) const {
    if (links.repeats(input)) return;
    const int64_t taps = links.window.taps;
    links.window.for_each_output_or_twice(links.inputs[input], [&](int tap, const Coord& coord) {
      const int32_t output = links.outputs.find(links.outputs.key_of(coord));
      if (output < 0) return;
      links.table[output * taps + tap] = int32_t(input);
      if (links.inverse_table) links.inverse_table[input * taps + tap] = output;
    });
  }
};

// An odd submanifold kernel has no inverse table, so each output just looks its inputs up, and its
// table needs no clearing. One call does the taps at one place along the first axis.
struct FindInputs {
  Links links;

  MMV_HD void operator()(int64_t row, int64_t t0) const {
    const bool repeats = links.repeats(row);
    const Level level = links.outputs;
    const WindowAxis a0 = links.window.axes[0], a1 = links.window.axes[1],
                     a2 = links.window.axes[2];
    const Coord coord = links.inputs[row];
    Coord line{coord.sample, {coord.cell[0] - a0.padding + int32_t(t0) * a0.dilation, 0, 0}};
    for (int t1 = 0; t1 < a1.kernel; ++t1) {
      line.cell[1] = coord.cell[1] - a1.padding + t1 * a1.dilation;
      const bool has_line = !repeats && level.holds(line);
      const uint64_t first_key = level.key_of(line);
      int32_t* entries = links.table + ((row * a0.kernel + t0) * a1.kernel + t1) * a2.kernel;
      for (int t2 = 0; t2 < a2.kernel; ++t2) {
        const uint32_t along = coord.cell[2] - a2.padding + t2 * a2.dilation;
        entries[t2] =
            has_line && along < uint32_t(level.shape[2]) ? level.find(first_key + along) : -1;
      }
    }
  }
};

// On a CPU, look-ups cost more than clearing the table. So each pair is found once, from the taps
// before the centre, and written for both of its rows. `Size` is the kernel's, on each axis.
template <class Size, bool kHashed>
struct FindPairs {
  Links links;
  int64_t rows;
  Size sizes[3];

  template <class Visit>
  void for_each_line(const Coord& coord, const Visit& visit) const {
    const WindowAxis* axes = links.window.axes;
    const int lines = sizes[0] * sizes[1] / 2 + 1;
    MMV_ALWAYS_UNROLL for (int line = 0; line < lines; ++line) {
      const int32_t first = coord.cell[0] - axes[0].padding + line / sizes[1] * axes[0].dilation;
      const int32_t second = coord.cell[1] - axes[1].padding + line % sizes[1] * axes[1].dilation;
      visit(line * sizes[2], Coord{coord.sample, {first, second, coord.cell[2]}});
    }
  }

  void operator()(int64_t row) const {
    Level level = links.outputs;
    if (!kHashed) level.keys = nullptr;  // already so; this tells the compiler
    if (kHashed) {
      for_each_line(links.inputs[lesser(row + 4, rows - 1)],
                    [&](int, const Coord& line) { level.fetch_ahead(level.key_of(line)); });
    }
    if (links.repeats(row)) return;
    const int taps = sizes[0] * sizes[1] * sizes[2];
    const WindowAxis last = links.window.axes[2];
    uint32_t* const table = reinterpret_cast<uint32_t*>(links.table);
    table[row * taps + taps / 2] = uint32_t(row);
    for_each_line(links.inputs[row], [&](int first_tap, const Coord& line) {
      if (!level.holds(line)) return;
      const uint64_t key = level.key_of(line);
      for (int t2 = 0; t2 < sizes[2] && first_tap + t2 < taps / 2; ++t2) {
        const int32_t step = t2 * last.dilation - last.padding;
        if (uint32_t(line.cell[2] + step) >= uint32_t(level.shape[2])) continue;
        const int32_t other = level.find(key + step);
        const int64_t absent = other >> 31, own = row * taps + first_tap + t2;
        const int64_t mirrored = int64_t(other) * taps + taps - 1 - first_tap - t2;
        // Without a branch: for an empty cell, both write to this row's entry.
        table[(own & absent) | (mirrored & ~absent)] = uint32_t(row);
        table[own] = uint32_t(other);
      }
    });
  }
};

template <class Executor>
void find_inputs(Executor& executor, const Links& links, int64_t rows) {
  const WindowAxis* axes = links.window.axes;
  if constexpr (Executor::kRunsBlocks) {
    executor.for_each(rows, axes[0].kernel, FindInputs{links});
  } else {
    executor.fill(links.table, 0xff, rows * links.window.taps * sizeof(int32_t));
    const auto run = [&](auto size, auto... sizes) {
      using Size = decltype(size);
      links.outputs.keys
          ? executor.for_each(rows, FindPairs<Size, true>{links, rows, {size, sizes...}})
          : executor.for_each(rows, FindPairs<Size, false>{links, rows, {size, sizes...}});
    };
    const bool is_usual = axes[0].kernel == 3 && axes[1].kernel == 3 && axes[2].kernel == 3;
    is_usual ? run(ConstantCount<3>{}) : run(axes[0].kernel, axes[1].kernel, axes[2].kernel);
  }
}

template <class Executor>
void sort_outputs(Executor& executor, const Levels& levels, const mmv_neighbours_args& args) {
  std::vector<int64_t> starts{0};
  for (int64_t i = 0; i < args.window_count; ++i) {
    if (args.windows[i].kind != MMV_SUBMANIFOLD)
      starts.push_back(starts.back() + args.windows[i].outputs);
  }
  const int bits = bits_to_hold(levels.key_count - 1);
  if (bits <= 32) return void(executor.sort(levels.sort, starts.back(), bits, levels.scratch));
  // Longer keys take two sorts. A slot does not tell its level, so the levels stay apart.
  for (size_t level = 1; level < starts.size(); ++level) {
    const int64_t first = starts[level - 1], count = starts[level] - first;
    const SortBuffers part{levels.sort.keys + first, levels.sort.values + first,
                           levels.sort.spare_keys, levels.sort.spare_values};
    executor.sort(part, count, 32, levels.scratch);
    executor.for_each(count, TakeHighKeyBits{levels.all[level], part});
    executor.sort(part, count, bits - 32, levels.scratch);
  }
}

template <class Executor>
void launch_neighbours_write(Executor& executor, Workspace workspace, mmv_neighbours_args& args) {
  const Levels levels(executor, workspace, args);
  sort_outputs(executor, levels, args);
  executor.fill(args.tables, 0xff, args.table_entries * sizeof(int32_t));
  const Level* level = levels.all.data();
  const uint32_t* sorted_slots = levels.sort.values;
  const int32_t* first_rows = args.first_repeated < 0 ? nullptr : args.first_rows;
  IndexRows inputs{args.indices, int32_t(args.columns)};
  int64_t input_count = args.inputs;
  if (first_rows) executor.for_each(args.inputs, FindFirstRows{inputs, *level, args.first_rows});
  std::vector<TableToOrder> tables;
  for (const mmv_window* window = args.windows; window < args.windows + args.window_count;
       ++window) {
    const bool makes_indices = window->kind != MMV_SUBMANIFOLD;
    if (makes_indices) {
      executor.for_each(window->outputs, NumberOutputs{*++level, sorted_slots,
                                                       window->output_indices, inputs.columns});
      sorted_slots += window->outputs;
    }
    const Links links{inputs, first_rows,    Window(*window),
                      *level, window->table, window->inverse_table};
    tables.push_back(
        {window->table, window->order, {nullptr, int32_t(window->outputs)}, links.window.taps});
    if (window->inverse_table) {
      tables.push_back({window->inverse_table,
                        window->inverse_order,
                        {nullptr, int32_t(input_count)},
                        links.window.taps});
    }
    if (makes_indices || links.window.taps % 2 == 0) {
      executor.for_each(input_count, LinkOutputs{links});
    } else {
      find_inputs(executor, links, input_count);
    }
    if (makes_indices) {
      inputs.indices = window->output_indices;
      input_count = window->outputs;
      first_rows = nullptr;
    }
  }
  if constexpr (Executor::kRunsBlocks) order_rows(executor, tables);
}

}  // namespace mmvoxel

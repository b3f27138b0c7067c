// RoI-aware pooling: the points in each cell of each box, their mean or maximum, and its transpose.
#include "boxes/scene.h"
#include "runtime/launch.h"

namespace mmvoxel {

template <class W>
struct ListMembers : BoxVisitor {
  mmv_cell_members_args args;
  const W* points;

  MMV_HD int32_t cell_of(const SolidBox<W>& solid, int64_t row) const {
    const auto place = solid.place_of(points + 3 * row);
    int32_t cell = 0;
    MMV_UNROLL for (int axis = 0; axis < 3; ++axis) {
      const int32_t cells = int32_t(args.sizes[axis]);
      const W size = solid.sizes[axis], steps = (place.along[axis] + size / 2) / (size / cells);
      // A box with no height gives NaN, and so the first cell.
      cell = cell * cells + lesser(int32_t(lesser(greater(W(0), steps), W(cells))), cells - 1);
    }
    return cell;
  }

  MMV_HD int lane_of(const SolidBox<W>& solid, int64_t row) const {
    return cell_of(solid, row) % 31;  // a prime, as a box's floor may have only every 16th cell
  }

  MMV_HD void take(int64_t box, const SolidBox<W>& solid, int64_t row, int64_t) const {
    const int64_t cell = box * args.sizes[0] * args.sizes[1] * args.sizes[2] + cell_of(solid, row);
    int32_t* list = args.lists + cell * args.width;
    const int32_t place = list[0];
    if (!is_below(place, args.most)) return;
    list[0] = place + 1;
    if (args.starts) {
      const int64_t entry = args.starts[cell] + place;
      if (is_below(entry, args.entries)) args.members[entry] = int32_t(row);
    } else if (args.most < args.width) {
      list[1 + place] = int32_t(row);
    }
  }
};

template <class Executor>
void launch_cell_members(Executor& executor, Workspace workspace, mmv_cell_members_args& args) {
  const int64_t* sizes = args.sizes;
  if (args.width < 1 || args.cells != args.scene->box_count * sizes[0] * sizes[1] * sizes[2]) {
    throw std::invalid_argument("there must be a list, with room for its count, for each cell");
  }
  if (args.cells == 0) return;
  with_scene(executor, workspace, *args.scene, [&](const auto& scene, auto element) {
    walk_boxes(executor, scene, ListMembers<Plain<decltype(element)>>{{}, args, scene.xyz});
  });
}

struct Members {
  const int32_t* rows;
  int64_t count = 0;

  MMV_HD Members(const mmv_pool_cells_args& args, int64_t cell) : rows(args.members) {
    if (args.starts) {
      const int64_t start = args.starts[cell], end = args.starts[cell + 1];
      if (is_sound(0 <= start && start <= end && end <= args.entries)) {
        rows += start, count = end - start;
      }
    } else if (is_sound(is_below(args.lists[cell * args.width], args.width))) {
      prefetch(args.lists + lesser(cell + 16, args.cells - 1) * args.width);
      rows = args.lists + cell * args.width + 1, count = rows[-1];
    }
  }

  static MMV_HD bool is_sound(bool holds) {
    return expect(holds, "a cell's list names a point that does not exist");
  }

  MMV_HD bool exists(int64_t at, int64_t points) const {
    return is_sound(is_below(rows[at], points));
  }
};

template <class W, int kLanes>
struct PoolCells {
  mmv_pool_cells_args args;

  MMV_HD void operator()(int64_t cell, int64_t lane_group) const {
    const int64_t channel = lane_group * kLanes, at = cell * args.channels + channel;
    const int lanes = kLanes == 1 ? 1 : lesser<int64_t>(kLanes, args.channels - channel);
    const Members members(args, cell);
    const W* feats = static_cast<const W*>(args.feats) + channel;
    W* pooled = static_cast<W*>(args.pooled) + at;
    if (members.count == 0) {  // as most are
      for (int lane = 0; args.starts && lane < lanes; ++lane) pooled[lane] = 0;
      for (int lane = 0; args.winners && lane < lanes; ++lane) args.winners[at + lane] = -1;
    } else if (args.winners) {
      take_maximum(members, feats, lanes, pooled, args.winners + at);
    } else {
      take_mean(members, feats, lanes, pooled);
    }
  }

  MMV_HD void take_maximum(const Members& members, const W* feats, int lanes, W* pooled,
                           int32_t* written) const {
    W best[kLanes];
    int32_t winners[kLanes];
    for (int lane = 0; lane < lanes; ++lane) best[lane] = -W(INFINITY), winners[lane] = -1;
    for (int64_t at = 0; at < members.count; ++at) {
      if (!members.exists(at, args.points)) continue;
      const int32_t row = members.rows[at];
      for (int lane = 0; lane < lanes; ++lane) {
        const W value = feats[row * args.channels + lane];
        const int32_t wins = -int32_t(value > best[lane]);  // as a mask, which vectorizes
        winners[lane] = (row & wins) | (winners[lane] & ~wins);
        best[lane] = greater(best[lane], value);
      }
    }
    for (int lane = 0; lane < lanes; ++lane) {
      pooled[lane] = winners[lane] < 0 ? 0 : best[lane];
      written[lane] = winners[lane];
    }
  }

  MMV_HD void take_mean(const Members& members, const W* feats, int lanes, W* pooled) const {
    W totals[kLanes], run[kLanes];
    for (int lane = 0; lane < lanes; ++lane) totals[lane] = 0;
    for (int64_t first = 0; first < members.count; first += 256) {
      for (int lane = 0; lane < lanes; ++lane) run[lane] = 0;
      for (int64_t at = first; at < lesser(first + 256, members.count); ++at) {
        if (!members.exists(at, args.points)) continue;
        const W* values = feats + members.rows[at] * args.channels;
        for (int lane = 0; lane < lanes; ++lane) run[lane] += values[lane];
      }
      for (int lane = 0; lane < lanes; ++lane) totals[lane] += run[lane];
    }
    for (int lane = 0; lane < lanes; ++lane) pooled[lane] = totals[lane] / W(members.count);
  }
};

inline void check_lists(const mmv_pool_cells_args& args) {
  if (args.cells && !args.starts && args.width < 1) {
    throw std::invalid_argument("the cells need lists, or else starts and members");
  }
}

template <class Executor>
void launch_pool_cells(Executor& executor, Workspace, mmv_pool_cells_args& args) {
  check_lists(args);
  with_wide_dtype(args.dtype, [&](auto element) {
    executor.for_each(args.cells, divide_up(args.channels, Executor::kLanes),
                      PoolCells<Plain<decltype(element)>, Executor::kLanes>{args});
  });
}

// What one of a cell's points gets of its gradient.
template <class W>
MMV_HD W share_of(const mmv_pool_cells_args& args, int64_t at, int32_t row, int64_t count) {
  const W gradient = static_cast<const W*>(args.pooled)[at];
  if (!args.winners) return gradient / W(count);
  return args.winners[at] == row ? gradient : 0;
}

template <class W>
void add_cells_in_turn(const mmv_pool_cells_args args) {
  for (int64_t cell = 0; cell < args.cells; ++cell) {
    const Members members(args, cell);
    for (int64_t at = 0; at < members.count; ++at) {
      if (!members.exists(at, args.points)) continue;
      const int32_t row = members.rows[at];
      W* sums = static_cast<W*>(args.feats) + row * args.channels;
      for (int64_t channel = 0; channel < args.channels; ++channel) {
        sums[channel] += share_of<W>(args, cell * args.channels + channel, row, members.count);
      }
    }
  }
}

template <class W>
struct AddCellsAtOnce {
  mmv_pool_cells_args args;

  MMV_HD void operator()(int64_t cell, int64_t channel) const {
    const Members members(args, cell);
    for (int64_t at = 0; at < members.count; ++at) {
      const int32_t row = members.rows[at];
      const W share = share_of<W>(args, cell * args.channels + channel, row, members.count);
      if (members.exists(at, args.points) && share != 0) {
        atomic_add_real(static_cast<W*>(args.feats) + row * args.channels + channel, share);
      }
    }
  }
};

struct KeyCellsByPoint {
  mmv_pool_cells_args args;
  SortBuffers sort;

  MMV_HD void operator()(int64_t entry) const {
    const int64_t after =
        count_leading(args.cells + 1, [&](int64_t cell) { return args.starts[cell] <= entry; });
    const bool counts =
        is_below(after - 1, args.cells) && is_below(args.members[entry], args.points);
    sort.keys[entry] = counts ? args.members[entry] : args.points;
    sort.values[entry] = after - 1;
  }
};

template <class W>
struct AddCellsOfPoint {
  mmv_pool_cells_args args;
  SortBuffers sort;

  MMV_HD void operator()(int64_t row, int64_t channel) const {
    int64_t entry = count_leading(args.entries, [&](int64_t at) { return sort.keys[at] < row; });
    W* sum = static_cast<W*>(args.feats) + row * args.channels + channel;
    W total = *sum;
    for (; entry < args.entries && sort.keys[entry] == row; ++entry) {
      const int64_t cell = sort.values[entry], count = args.starts[cell + 1] - args.starts[cell];
      total += share_of<W>(args, cell * args.channels + channel, int32_t(row), count);
    }
    *sum = total;
  }
};

template <class W, class Executor>
void unpool(Executor& executor, Workspace& workspace, const mmv_pool_cells_args& args) {
  if constexpr (!Executor::kRunsBlocks) {
    executor.for_each_task(1, [&](int64_t) { add_cells_in_turn<W>(args); });
  } else if (!args.starts) {
    executor.for_each(args.cells, args.channels, AddCellsAtOnce<W>{args});
  } else {
    const SortBuffers sort = workspace.take_sort_buffers(args.entries);
    void* scratch = workspace.take<char>(executor.scratch_bytes(args.entries));
    workspace.require();
    executor.for_each(args.entries, KeyCellsByPoint{args, sort});
    executor.sort(sort, args.entries, bits_to_hold(args.points), scratch);
    executor.for_each(args.points, args.channels, AddCellsOfPoint<W>{args, sort});
  }
}

template <class Executor>
void launch_unpool_cells(Executor& executor, Workspace workspace, mmv_pool_cells_args& args) {
  check_lists(args);
  with_wide_dtype(args.dtype, [&](auto element) {
    unpool<Plain<decltype(element)>>(executor, workspace, args);
  });
}

}  // namespace mmvoxel

MMV_LAUNCH(cell_members)
MMV_LAUNCH(pool_cells)
MMV_LAUNCH(unpool_cells)

// PV-RCNN++'s vector pooling, of lists that are already found.
#include "points/regions.h"
#include "runtime/launch.h"

namespace mmvoxel {

// A call owns kLanes channels of all of a centre's cells. The first also does what has no channel.
template <class W, int kLanes>
struct PoolVectors {
  mmv_pool_vectors_args args;

  MMV_HD void operator()(int64_t i, int64_t lane_group) const {
    const int64_t width = args.width, first_cell = i * args.cell_count, from = lane_group * kLanes;
    const int lanes = int(lesser<int64_t>(kLanes, width - from));
    const bool is_first = lane_group == 0, has_offsets = is_first && args.offsets;
    W* const pooled = static_cast<W*>(args.pooled) + from;
    for (int64_t cell = first_cell; cell < first_cell + args.cell_count; ++cell) {
      for (int lane = 0; lane < lanes; ++lane) pooled[cell * width + lane] = 0;
      for (int axis = 0; axis < 3 && has_offsets; ++axis) args.offsets[3 * cell + axis] = 0;
      if (is_first) args.counts[cell] = 0;
    }
    const Cells cells = Cells::around(args, i);
    const int64_t start = args.spans[2 * i], end = start + args.spans[2 * i + 1];
    if (start < 0 || end > args.room) return;
    for (int64_t entry = start; entry < end; ++entry) {
      const int32_t row = args.lists[entry];
      if (!expect(is_below(row, args.point_count), "a list names a point that does not exist")) {
        return;
      }
      const Position point = Position::of(args.points, row);
      const int64_t number = cells.of(point), cell = first_cell + number;
      const W* feats = static_cast<const W*>(args.feats) + (row + 1) * args.channels + from;
      for (int64_t fold = -args.folds; fold < 0; ++fold) {
        for (int lane = 0; lane < lanes; ++lane) {
          pooled[cell * width + lane] += feats[fold * width + lane];
        }
      }
      if (!is_first) continue;
      ++args.counts[cell];
      int32_t* const triple = args.accepted + 3 * entry;
      triple[0] = row, triple[1] = int32_t(i), triple[2] = int32_t(number);
      if (!has_offsets) continue;
      float* const offset = args.offsets + 3 * cell;
      offset[0] += point.x - cells.centre.x, offset[1] += point.y - cells.centre.y;
      offset[2] += point.z - cells.centre.z;
    }
  }
};

template <class Executor>
void launch_pool_vectors(Executor& executor, Workspace, mmv_pool_vectors_args& args) {
  Cells::check(args.cells, args.radius, args.cell_count);
  if (args.width < 1 || args.folds * args.width > args.channels) {
    throw std::invalid_argument("the features have too few channels for the cells");
  }
  with_wide_dtype(args.dtype, [&](auto element) {
    executor.for_each(args.centre_count, divide_up(args.width, Executor::kLanes),
                      PoolVectors<Plain<decltype(element)>, Executor::kLanes>{args});
  });
}

template <class W, int kLanes>
struct ShareVectors {
  mmv_share_vectors_args args;

  MMV_HD void operator()(int64_t entry, int64_t lane_group) const {
    const int32_t* triple = args.accepted + 3 * entry;
    const bool exists = is_below(triple[0], args.point_count) &&
                        is_below(triple[1], args.centre_count) &&
                        is_below(triple[2], args.cell_count);
    expect(exists, "an entry names a point, a centre or a cell that does not exist");
    for (int64_t fold = 0; fold < args.folds && lane_group == 0; ++fold) {
      args.rows[entry * args.folds + fold] = exists ? int32_t(triple[0] * args.folds + fold) : -1;
    }
    if (!exists) return;
    const int64_t cell = triple[1] * args.cell_count + triple[2], from = lane_group * kLanes;
    const W* gradients = static_cast<const W*>(args.gradients) + cell * args.width;
    const W count = W(greater(args.counts[cell], 1));
    for (int64_t channel = from; channel < lesser(from + kLanes, args.width); ++channel) {
      static_cast<W*>(args.shares)[entry * args.width + channel] = gradients[channel] / count;
    }
  }
};

template <class Executor>
void launch_share_vectors(Executor& executor, Workspace, mmv_share_vectors_args& args) {
  with_wide_dtype(args.dtype, [&](auto element) {
    executor.for_each(args.entries, divide_up(args.width, Executor::kLanes),
                      ShareVectors<Plain<decltype(element)>, Executor::kLanes>{args});
  });
}

}  // namespace mmvoxel

MMV_LAUNCH(pool_vectors)
MMV_LAUNCH(share_vectors)

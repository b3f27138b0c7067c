// The first points near each centre, going by a table of voxels.
#include "points/parts.h"
#include "points/tree.h"
#include "runtime/launch.h"

namespace mmvoxel {

struct FindByCells {
  mmv_voxel_query_args args;

  MMV_HD void operator()(int64_t i) const {
    const Position centre = Position::of(args.centres, i);
    const int32_t* cell = args.centre_cells + 4 * i;
    const auto from = [&](int axis) {
      return greater<int64_t>(cell[1 + axis] - args.reach[axis], 0);
    };
    const auto to = [&](int axis, int64_t size) {
      return lesser(cell[1 + axis] + args.reach[axis] + 1, size);
    };
    const float limit = float(args.radius) * float(args.radius);
    const bool has_sample = is_below(cell[0], args.samples);
    expect(has_sample || !args.is_strict, "a centre names a sample that does not exist");
    const int64_t layers = has_sample ? to(0, args.depth) : 0;
    uint32_t* rows = reinterpret_cast<uint32_t*>(args.rows) + i * args.k;
    int64_t found = 0;
    for (int64_t z = from(0); z < layers && found < args.k; ++z) {
      for (int64_t y = from(1); y < to(1, args.height); ++y) {
        const int32_t* line =
            args.table + ((cell[0] * args.depth + z) * args.height + y) * args.width;
        for (int64_t x = from(2), end = to(2, args.width); x < end && found < args.k; ++x) {
          const int32_t row = line[x];
          if (row == -1) continue;
          if (!is_below(row, args.point_count)) {
            expect(!args.is_strict, "the table of voxels names a point that does not exist");
          } else if (centre.squared_distance(Position::of(args.points, row)) <= limit) {
            rows[found++] = row;
          }
        }
      }
    }
    const uint32_t first_found = found ? rows[0] : kNone;
    const Numbering numbering{false, args.padding, 0};
    for (; found < args.k; ++found) rows[found] = numbering.of(kNone, found, first_found);
  }
};

template <class Executor>
void launch_voxel_query(Executor& executor, Workspace, mmv_voxel_query_args& args) {
  executor.for_each(args.centre_count, FindByCells{args});
}

}  // namespace mmvoxel

MMV_LAUNCH(voxel_query)

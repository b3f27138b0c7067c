// The first points in a region around each centre.
#include "points/build_forest.h"
#include "points/search.h"
#include "runtime/launch.h"

namespace mmvoxel {

constexpr uint32_t kAboveEveryRow = INT32_MAX;

// With no branch, which would keep a CPU from its vectors.
MMV_HD uint32_t row_if(bool is_inside, uint32_t row) { return row | (uint32_t(is_inside) - 1); }

struct InBall {
  Position centre;
  float inner, outer;  // squared, and `outer` is the first value outside

  static InBall from(const mmv_points_within_args& args) {
    const float outer = float(args.radius) * float(args.radius);
    return {{},
            float(args.min_radius) * float(args.min_radius),
            args.region == MMV_CLOSED_BALL || outer == 0 ? nextafterf(outer, infinity()) : outer};
  }

  MMV_HD uint32_t between(float nearest, float furthest, uint32_t row) const {
    return row_if((nearest < outer) & ((furthest >= inner) | (nearest == 0)), row);
  }
  MMV_HD uint32_t of_point(Position point, uint32_t row) const {
    const float distance = centre.squared_distance(point);
    return between(distance, distance, row);
  }
  MMV_HD uint32_t of_box(const Box& box, uint32_t row) const {
    const float furthest = squared_length(greater(centre.x - box.low.x, box.high.x - centre.x),
                                          greater(centre.y - box.low.y, box.high.y - centre.y),
                                          greater(centre.z - box.low.z, box.high.z - centre.z));
    return between(box.squared_distance(centre), furthest, row);
  }
};

struct InCube {
  Position centre;
  float reach;

  MMV_HD uint32_t by(Position gaps, uint32_t row) const {
    return row_if((fabsf(gaps.x) <= reach) & (fabsf(gaps.y) <= reach) & (fabsf(gaps.z) <= reach),
                  row);
  }
  MMV_HD uint32_t of_point(Position point, uint32_t row) const {
    return by({point.x - centre.x, point.y - centre.y, point.z - centre.z}, row);
  }
  MMV_HD uint32_t of_box(const Box& box, uint32_t row) const { return by(box.gaps(centre), row); }
};

// A list with the lowest row of each cell.
struct FirstInCells {
  Slots slots;
  Position centre;
  float reach;
  const int64_t* cells;

  MMV_HD int64_t along(int axis, float offset) const {
    const float cell = (lesser(greater(offset, -reach), reach) + reach) / (reach * 2 / cells[axis]);
    return int64_t(lesser(float(cells[axis]), cell));
  }
  // Its number never falls as a coordinate grows, since each axis has room for its upper face.
  MMV_HD int64_t number(Position at, int64_t room) const {
    const int64_t x = along(0, at.x - centre.x), y = along(1, at.y - centre.y);
    return (x * (cells[1] + room) + y) * (cells[2] + room) + along(2, at.z - centre.z);
  }
  MMV_HD uint32_t& first_at(Position at) const {
    return slots.rows[lesser(number(at, 0), slots.k - 1)];
  }

  MMV_HD uint32_t limit() const { return kAboveEveryRow; }
  MMV_HD bool wants(uint64_t rank, const Box& box) const {
    return number(box.low, 1) != number(box.high, 1) || score_in(rank) < first_at(box.low);
  }
  MMV_HD void add(uint64_t rank, Position point) const { first_at(point) = score_in(rank); }
  MMV_HD void finish() const {}
};

template <class Region, class List>
struct FindWithin {
  mmv_points_within_args args;
  Forest forest;
  Region region;

  MMV_HD void operator()(int64_t i) const {
    Region around = region;
    around.centre = Position::of(args.centres, i);
    uint32_t* rows = reinterpret_cast<uint32_t*>(args.rows) + i * args.k;
    const auto fill = [&](auto&& list) {
      if (around.centre.is_finite()) search(forest, sample_of_centre(args, i), around, list);
      list.finish();
    };
    if constexpr (std::is_same<List, FirstInCells>::value) {
      for (int64_t cell = 0; cell < args.k; ++cell) rows[cell] = kNone;
      fill(List{{rows, rows, args.k}, around.centre, float(args.radius), args.cells});
    } else {
      fill(List({rows, rows, args.k}, kAboveEveryRow));
    }
  }
};

template <class Executor>
void launch_points_within(Executor& executor, Workspace workspace, mmv_points_within_args& args) {
  const int64_t* cells = args.cells;
  if (cells[0] && !(lesser(lesser(cells[0], cells[1]), cells[2]) > 0 && args.radius > 0 &&
                    double(cells[0]) * cells[1] * cells[2] == args.k)) {
    throw std::invalid_argument("cells need a positive radius, and must number k");
  }
  ForestBuilder<Executor> builder(executor, workspace, args);
  workspace.require();
  if (args.centre_count * args.k == 0) return;
  const Forest forest = builder.build();
  const auto run = [&](auto kernel) { executor.for_each(args.centre_count, kernel); };
  const InCube cube{{}, float(args.radius)};
  const InBall ball = InBall::from(args);
  if (args.region == MMV_CLOSED_CUBE) {
    if (cells[0]) return run(FindWithin<InCube, FirstInCells>{args, forest, cube});
    return run(FindWithin<InCube, LongList>{args, forest, cube});
  }
  if (cells[0]) return run(FindWithin<InBall, FirstInCells>{args, forest, ball});
  if (args.k <= 32) return run(FindWithin<InBall, ShortList<int32_t, 32>>{args, forest, ball});
  if (args.k <= 64) return run(FindWithin<InBall, ShortList<int32_t, 64>>{args, forest, ball});
  run(FindWithin<InBall, LongList>{args, forest, ball});
}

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
    const int64_t layers = cell[0] >= 0 && cell[0] < args.samples ? to(0, args.depth) : 0;
    int32_t* rows = args.rows + i * args.k;
    int64_t found = 0;
    for (int64_t z = from(0); z < layers && found < args.k; ++z) {
      for (int64_t y = from(1); y < to(1, args.height); ++y) {
        const int32_t* line =
            args.table + ((cell[0] * args.depth + z) * args.height + y) * args.width;
        for (int64_t x = from(2), end = to(2, args.width); x < end && found < args.k; ++x) {
          const bool is_point = line[x] >= 0 && line[x] < args.point_count;
          if (is_point && centre.squared_distance(Position::of(args.points, line[x])) <= limit) {
            rows[found++] = line[x];
          }
        }
      }
    }
    while (found < args.k) rows[found++] = -1;
  }
};

template <class Executor>
void launch_voxel_query(Executor& executor, Workspace, mmv_voxel_query_args& args) {
  executor.for_each(args.centre_count, FindByCells{args});
}

}  // namespace mmvoxel

MMV_LAUNCH(points_within)
MMV_LAUNCH(voxel_query)

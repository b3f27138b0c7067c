// The regions around a centre. As measures, they score a point inside by its row.
#pragma once

#include "points/tree.h"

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

  MMV_HD InBall around(Position at) const { return {at, inner, outer}; }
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

// Either one, so that the rarer searches are compiled only once.
struct InRegion {
  InBall ball;
  InCube cube;
  bool is_cube;

  static InRegion from(const mmv_points_within_args& args) {
    return {InBall::from(args), {{}, float(args.radius)}, args.region == MMV_CLOSED_CUBE};
  }

  MMV_HD InRegion around(Position centre) const {
    return {ball.around(centre), {centre, cube.reach}, is_cube};
  }
  MMV_HD uint32_t of_point(Position point, uint32_t row) const {
    return is_cube ? cube.of_point(point, row) : ball.of_point(point, row);
  }
  MMV_HD uint32_t of_box(const Box& box, uint32_t row) const {
    return is_cube ? cube.of_box(box, row) : ball.of_box(box, row);
  }
};

// The cells of the cube around a centre.
struct Cells {
  Position centre;
  float reach;
  int32_t counts[3];

  template <class Args>
  static MMV_HD Cells around(const Args& args, int64_t centre) {
    const int32_t x = int32_t(args.cells[0]), y = int32_t(args.cells[1]);
    return {Position::of(args.centres, centre), float(args.radius), {x, y, int32_t(args.cells[2])}};
  }

  static void check(const int64_t* cells, double radius, int64_t count) {
    if (!(lesser(lesser(cells[0], cells[1]), cells[2]) > 0 && radius > 0 &&
          double(cells[0]) * cells[1] * cells[2] == count)) {
      throw std::invalid_argument("cells need a positive radius, and one result for each");
    }
  }

  MMV_HD int64_t along(int32_t count, float offset) const {
    const float cell = (lesser(greater(offset, -reach), reach) + reach) / (reach * 2 / count);
    return int32_t(lesser(float(count), cell));
  }
  // It never falls as a coordinate grows, if each axis has room for its upper face.
  MMV_HD int64_t number(Position at, int64_t room) const {
    const int64_t x = along(counts[0], at.x - centre.x), y = along(counts[1], at.y - centre.y);
    return (x * (counts[1] + room) + y) * (counts[2] + room) + along(counts[2], at.z - centre.z);
  }
  MMV_HD int64_t of(Position at) const {
    return lesser<int64_t>(number(at, 0), counts[0] * counts[1] * counts[2] - 1);
  }
};

}  // namespace mmvoxel

// Rectangles in the plane, and the area that two of them share.
#pragma once

#include <cmath>

#include "runtime/scalars.h"

namespace mmvoxel {

template <class W>
MMV_HD W clamp_to(W value, W half_extent) {
  return lesser(greater(value, -half_extent), half_extent);
}

// The mean of clamp_to(y, bound) as y runs evenly from `from` to `to`.
template <class W>
MMV_HD W mean_clamped(W from, W to, W bound) {
  const W low = lesser(from, to), high = greater(from, to);
  const W first = clamp_to(low, bound), last = clamp_to(high, bound);
  if (first == last) return first;
  const W below = first - low, inside = last - first, above = high - last;
  return (below * first + inside * (first + last) / 2 + above * last) / (below + inside + above);
}

template <class W>
struct Point {
  W x, y;
};

// The integral of y dx along an edge, with x and y clamped to a rectangle around the origin.
template <class W>
MMV_HD W clamped_integral(Point<W> from, Point<W> to, Point<W> half) {
  const W start = clamp_to(from.x, half.x), end = clamp_to(to.x, half.x);
  if (start == end) return 0;
  const W run = to.x - from.x, rise = to.y - from.y;
  const W start_y = from.y + rise * ((start - from.x) / run);
  const W end_y = to.y - rise * ((to.x - end) / run);
  return (end - start) * mean_clamped(start_y, end_y, half.y);
}

template <class W>
struct RotatedBox {
  Point<W> centre, half;
  W cosine, sine;
  W area;    // 0 for a box that overlaps nothing
  W radius;  // no point of the box is further from its centre

  // From x, y, width, height and angle. As in mmcv, an area under 1e-14 counts as none.
  static MMV_HD RotatedBox from(const W* row, W) {
    const W area = row[2] * row[3];
    const Point<W> half{magnitude(row[2]) / 2, magnitude(row[3]) / 2};
    const bool has_area = area >= W(1e-14) && area - area == 0;
    return {{row[0], row[1]},    half,           W(cos(double(row[4]))), W(sin(double(row[4]))),
            has_area ? area : 0, half.x + half.y};
  }
  static constexpr int kColumns = 5;

  // Clamping the other's outline to this box leaves the outline of their intersection, plus paths
  // along this box's sides that enclose nothing. So Green's theorem gives the area with no list of
  // vertices, and with no case to get wrong where corners or sides coincide.
  MMV_HD W clip(const RotatedBox& other) const {
    const W dx = other.centre.x - centre.x, dy = other.centre.y - centre.y;
    const Point<W> at{dx * cosine + dy * sine, dy * cosine - dx * sine};
    const W s = other.sine * cosine - other.cosine * sine;
    const W c = s == 0 ? 1 : other.cosine * cosine + other.sine * sine;
    const Point<W> u{c * other.half.x, s * other.half.x}, v{-s * other.half.y, c * other.half.y};
    // Boxes that an axis separates must give exactly 0, which the sum would miss by its rounding.
    const bool meet = magnitude(at.x) < half.x + magnitude(u.x) + magnitude(v.x) &&
                      magnitude(at.y) < half.y + magnitude(u.y) + magnitude(v.y) &&
                      magnitude(at.x * c + at.y * s) <
                          other.half.x + magnitude(half.x * c) + magnitude(half.y * s) &&
                      magnitude(at.y * c - at.x * s) <
                          other.half.y + magnitude(half.x * s) + magnitude(half.y * c);
    if (!meet) return 0;
    const Point<W> p{at.x + u.x + v.x, at.y + u.y + v.y}, q{at.x + u.x - v.x, at.y + u.y - v.y};
    const Point<W> r{at.x - u.x - v.x, at.y - u.y - v.y}, t{at.x - u.x + v.x, at.y - u.y + v.y};
    const W total = clamped_integral(p, q, half) + clamped_integral(q, r, half) +
                    clamped_integral(r, t, half) + clamped_integral(t, p, half);
    return lesser(magnitude(total), area);
  }

  MMV_HD W intersection(const RotatedBox& other) const {
    const W reach = radius + other.radius;
    const bool is_near = magnitude(other.centre.x - centre.x) < reach &&
                         magnitude(other.centre.y - centre.y) < reach;
    if (!is_near || area == 0 || other.area == 0) return 0;
    // The rounding error is in proportion to the box that clips.
    return area <= other.area ? clip(other) : other.clip(*this);
  }

  MMV_HD W iou(const RotatedBox& other) const {
    const W shared = intersection(other);
    return shared == 0 ? 0 : shared / (area + other.area - shared);
  }
};

// Its arithmetic is in mmcv's order, so that NMS keeps the same boxes at the threshold too.
template <class W>
struct UprightBox {
  W left, top, right, bottom, offset, area;

  // From x1, y1, x2, y2. `offset` is added to each side's length.
  static MMV_HD UprightBox from(const W* row, W offset) {
    const W area = (row[2] - row[0] + offset) * (row[3] - row[1] + offset);
    return {row[0], row[1], row[2], row[3], offset, area};
  }
  static constexpr int kColumns = 4;

  MMV_HD W iou(const UprightBox& other) const {
    const W width = lesser(right, other.right) - greater(left, other.left) + offset;
    const W height = lesser(bottom, other.bottom) - greater(top, other.top) + offset;
    const W shared = greater(W(0), width) * greater(W(0), height);
    return shared / (area + other.area - shared);
  }
};

template <class Box, class W>
struct PrepareBoxes {
  const W* rows;
  W offset;
  Box* boxes;

  MMV_HD void operator()(int64_t i) const {
    boxes[i] = Box::from(rows + i * Box::kColumns, offset);
  }
};

// Calls body with a value of the type that boxes of this dtype have.
template <class Body>
void with_box_dtype(int64_t dtype, const Body& body) {
  if (dtype != MMV_FLOAT32 && dtype != MMV_FLOAT64) {
    throw std::invalid_argument("boxes must be float32 or float64");
  }
  dtype == MMV_FLOAT32 ? body(float{}) : body(double{});
}

}  // namespace mmvoxel

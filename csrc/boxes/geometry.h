// Rectangles in the plane, and the area that two of them share.
#pragma once

#include <cmath>

#include "runtime/scalars.h"

namespace mmvoxel {

template <class W>
MMV_HD bool is_finite(W value) {
  return value - value == 0;
}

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

struct Bounds {
  double left, top, right, bottom;

  // Of a turned rectangle, with room for the rounding of any test against it.
  static Bounds around(double x, double y, double half_x, double half_y, double cosine,
                       double sine) {
    const double slack = 1e-4 * (half_x + half_y);
    const double reach_x = half_x * magnitude(cosine) + half_y * magnitude(sine) + slack;
    const double reach_y = half_x * magnitude(sine) + half_y * magnitude(cosine) + slack;
    return {x - reach_x, y - reach_y, x + reach_x, y + reach_y};
  }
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

  // As in mmcv, an area under 1e-14 counts as none.
  static MMV_HD RotatedBox from(W x, W y, W width, W height, double angle) {
    const W area = width * height;
    const Point<W> half{magnitude(width) / 2, magnitude(height) / 2};
    const bool has_area = area >= W(1e-14) && is_finite(area);
    return {{x, y}, half, W(cos(angle)), W(sin(angle)), has_area ? area : 0, half.x + half.y};
  }

  static MMV_HD RotatedBox from(const W* row, int64_t layout, W = 0) {
    const bool is_solid = layout == MMV_XYZLWHR;
    W x = row[0], y = row[1], width = row[2 + is_solid], height = row[3 + is_solid];
    const W angle = row[is_solid ? 6 : 4];
    if (layout == MMV_XYXYR || layout == MMV_XYXY_MINUS_R) {
      x = (row[0] + row[2]) / 2, width = row[2] - row[0];
      y = (row[1] + row[3]) / 2, height = row[3] - row[1];
    }
    return from(x, y, width, height, layout == MMV_XYXY_MINUS_R ? -angle : angle);
  }

  bool can_overlap() const {
    return area > 0 && is_finite(centre.x) && is_finite(centre.y) && is_finite(cosine);
  }
  Bounds bounds() const { return Bounds::around(centre.x, centre.y, half.x, half.y, cosine, sine); }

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

  // `offset` is added to each side's length.
  static MMV_HD UprightBox from(const W* row, int64_t layout, W offset) {
    W left = row[0], top = row[1], right = row[2], bottom = row[3];
    if (layout == MMV_XYZLWH_WITHOUT_R) {
      left = row[0] - row[3] / 2, right = row[0] + row[3] / 2;
      top = row[1] - row[4] / 2, bottom = row[1] + row[4] / 2;
    }
    return {left, top, right, bottom, offset, (right - left + offset) * (bottom - top + offset)};
  }

  bool can_overlap() const { return area > 0 && is_finite(area); }
  Bounds bounds() const { return {left, top, double(right) + offset, double(bottom) + offset}; }

  MMV_HD W iou(const UprightBox& other) const {
    const W width = lesser(right, other.right) - greater(left, other.left) + offset;
    const W height = lesser(bottom, other.bottom) - greater(top, other.top) + offset;
    const W shared = greater(W(0), width) * greater(W(0), height);
    return shared / (area + other.area - shared);
  }
};

inline bool is_upright(int64_t layout) {
  return layout == MMV_XYXY || layout == MMV_XYZLWH_WITHOUT_R;
}

inline void check_columns(int64_t layout, int64_t columns) {
  const bool is_solid = layout == MMV_XYZLWHR || layout == MMV_XYZLWH_WITHOUT_R;
  if (columns < (is_solid ? 7 : layout == MMV_XYXY ? 4 : 5)) {
    throw std::invalid_argument("the boxes have too few columns for their layout");
  }
}

}  // namespace mmvoxel

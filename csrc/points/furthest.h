// What furthest point sampling compares, on any device.
#pragma once

#include "points/build_forest.h"

namespace mmvoxel {

// The largest distance wins, and then the largest priority. Both are integers, which a CPU's
// vectors and a GPU's warps reduce fastest.
struct Candidate {
  static constexpr int32_t kNoPoint = INT32_MIN;
  int32_t distance = kNoPoint, priority = -1;

  MMV_HD void consider(Candidate other) {
    if (other.distance > distance || (other.distance == distance && other.priority > priority)) {
      *this = other;
    }
  }
};

MMV_HD uint32_t reverse_ten_bits(uint32_t bits) {
  bits = (bits & 0x1f) << 5 | (bits >> 5 & 0x1f);
  bits = (bits & 0x063) << 3 | (bits & 0x084) | (bits >> 3 & 0x063);
  return (bits & 0x129) << 1 | (bits & 0x084) | (bits >> 1 & 0x129);
}

// The header's rule for ties, for the i-th point of a sample.
MMV_HD int32_t priority_of(uint32_t i, bool by_512 = false) {
  if (by_512) i += i & ~511u;
  return ~(reverse_ten_bits(i) << 20 | i >> 10) & 0x3fffffff;
}
MMV_HD uint32_t point_with(int32_t priority, bool by_512) {
  return (~priority & 0xfffff) << (by_512 ? 9 : 10) | reverse_ten_bits(~priority >> 20);
}

// A squared distance's bits rise with it.
MMV_HD int32_t as_distance(float squared) { return same_bits<int32_t>(squared); }

// A matrix may hold anything. The original never takes a value of -1 or less over another.
MMV_HD int32_t entry_as_distance(float entry) {
  const int32_t bits = same_bits<int32_t>(greater(entry, -1.f));
  return entry != entry ? INT32_MAX : bits < 0 ? INT32_MIN - bits : bits;
}

MMV_HD int32_t weighted_entry(const mmv_furthest_by_matrix_args& args, int64_t from, int64_t to) {
  const Position point = Position::of(args.points, to);
  return entry_as_distance(args.weights[to] *
                           Position::of(args.points, from).squared_distance(point));
}

MMV_HD int32_t row_of(Candidate pick, uint32_t first_row, bool by_512 = false) {
  const bool is_point = pick.distance != Candidate::kNoPoint;
  return is_point ? int32_t(first_row + point_with(pick.priority, by_512)) : -1;
}

// A point's distance before any pick.
MMV_HD int32_t first_distance(const mmv_furthest_points_args& args, Position point) {
  const bool is_skipped = args.as_pointnet2 && squared_length(point.x, point.y, point.z) < 1e-3f;
  return point.is_finite() && !is_skipped ? as_distance(float(args.cap)) : Candidate::kNoPoint;
}

MMV_HD int32_t picked_row(const mmv_furthest_points_args& args, Candidate best, uint32_t first_row,
                          uint32_t count, bool is_first) {
  if (is_first && count && Position::of(args.points, first_row).is_finite()) return first_row;
  return row_of(best, first_row, args.as_pointnet2);
}

inline Samples samples_of(const mmv_furthest_points_args& args) {
  return {parts_of_points(args), {args, args.pick_offsets, args.pick_counts, args.pick_count}};
}

MMV_HD int32_t as_result(const mmv_furthest_points_args& args, int32_t row, uint32_t first_row) {
  return Numbering{args.in_sample, args.padding, first_row}.of(row, 0, kNone);
}

}  // namespace mmvoxel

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
MMV_HD int32_t priority_of(uint32_t i) {
  return ~(reverse_ten_bits(i) << 20 | i >> 10) & 0x3fffffff;
}
MMV_HD uint32_t point_with(int32_t priority) {
  return (~priority & 0xfffff) << 10 | reverse_ten_bits(~priority >> 20);
}

// A squared distance's bits rise with it.
MMV_HD int32_t as_distance(float squared) { return same_bits<int32_t>(squared); }

// A matrix may hold anything. The original never takes a value of -1 or less over another.
MMV_HD int32_t entry_as_distance(float entry) {
  const int32_t bits = same_bits<int32_t>(greater(entry, -1.f));
  return entry != entry ? INT32_MAX : bits < 0 ? INT32_MIN - bits : bits;
}

MMV_HD int32_t row_of(Candidate pick, uint32_t first_row) {
  return pick.distance == Candidate::kNoPoint ? -1 : int32_t(first_row + point_with(pick.priority));
}

inline Samples samples_of(const mmv_furthest_points_args& args) {
  return {parts_of_points(args), {args, args.pick_offsets, args.pick_counts, args.pick_count}};
}

MMV_HD int32_t as_result(const mmv_furthest_points_args& args, int32_t row, uint32_t first_row) {
  return Numbering{args.in_sample, args.padding, first_row}.of(row, 0, kNone);
}

}  // namespace mmvoxel

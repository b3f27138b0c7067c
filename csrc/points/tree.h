// A tree of boxes over each sample's points. Sixteen neighbours along a space-filling curve make a
// leaf, and sixteen nodes a branch, so a node's children are found by arithmetic and measured as
// one vector. Results never depend on the tree's shape: only the time does.
#pragma once

#include <cmath>

#include "runtime/scalars.h"

namespace mmvoxel {

constexpr int kFanBits = 4, kFan = 1 << kFanBits;
constexpr int kMaxLevels = 8;  // for 2^30 points; leaves are level 0

#define MMV_EACH_LANE(lane) MMV_VECTORIZE for (int lane = 0; lane < kFan; ++lane)

MMV_HD float infinity() { return same_bits<float>(kFloatInfinity); }

// It never falls as an argument grows in size, so a box's gaps bound its points exactly.
MMV_HD float squared_length(float x, float y, float z) { return fmaf(z, z, fmaf(x, x, y * y)); }

MMV_HD float gap(float low, float high, float at) { return at - lesser(greater(at, low), high); }

struct Position {
  float x, y, z;

  static MMV_HD Position of(const float* rows, int64_t row) {
    return {rows[3 * row], rows[3 * row + 1], rows[3 * row + 2]};
  }
  MMV_HD bool is_finite() const { return (x - x) + (y - y) + (z - z) == 0; }
  MMV_HD float squared_distance(Position to) const {
    return squared_length(to.x - x, to.y - y, to.z - z);
  }
};

struct Box {
  Position low, high;

  static MMV_HD Box empty() {
    return {{infinity(), infinity(), infinity()}, {-infinity(), -infinity(), -infinity()}};
  }
  // It passes over NaN.
  MMV_HD void include(const Box& other) {
    low = {lesser(low.x, other.low.x), lesser(low.y, other.low.y), lesser(low.z, other.low.z)};
    high = {greater(high.x, other.high.x), greater(high.y, other.high.y),
            greater(high.z, other.high.z)};
  }
  // Infinite if it is empty.
  MMV_HD Position gaps(Position at) const {
    return {gap(low.x, high.x, at.x), gap(low.y, high.y, at.y), gap(low.z, high.z, at.z)};
  }
  MMV_HD float squared_distance(Position to) const {
    const Position by = gaps(to);
    return squared_length(by.x, by.y, by.z);
  }
};

struct alignas(64) Positions {
  float x[kFan], y[kFan], z[kFan];

  MMV_HD Position operator[](int lane) const { return {x[lane], y[lane], z[lane]}; }
  MMV_HD void set(int lane, Position to) { x[lane] = to.x, y[lane] = to.y, z[lane] = to.z; }
};

// A lane with no finite point has NaN and kNone.
struct Leaf {
  Positions points;
  uint32_t rows[kFan];

  MMV_HD Box box(int lane) const { return {points[lane], points[lane]}; }
};

// A lane with no finite point below it has an empty box and kNone.
struct Branch {
  Positions low, high;
  uint32_t rows[kFan];  // the lowest below each child

  MMV_HD Box box(int lane) const { return {low[lane], high[lane]}; }
};

MMV_HD int64_t whole_nodes(int64_t points, int level) { return points >> kFanBits * (level + 1); }

// The trees of a batch. Nodes are numbered level by level, with a spare for each sample, so that
// where a sample's nodes begin follows from its first row, and the CPU need not know the offsets.
struct Forest {
  const uint32_t* starts;  // [samples + 1]
  int64_t samples, level_starts[kMaxLevels + 1];
  int levels;
  Leaf* leaves;
  Branch* branches;

  MMV_HD int64_t first_node(int level, int64_t sample) const {
    return level_starts[level] + whole_nodes(starts[sample], level) + sample;
  }
  MMV_HD int64_t sample_of(int level, int64_t node) const {
    return count_leading(samples - 1, [&](int64_t s) { return first_node(level, s + 1) <= node; });
  }
  MMV_HD int64_t size(int64_t sample) const { return starts[sample + 1] - starts[sample]; }
  MMV_HD int64_t nodes_in(int level, int64_t sample) const {
    return whole_nodes(size(sample) - 1, level) + 1;
  }
  MMV_HD int root_level(int64_t sample) const {
    int level = 0;
    while (nodes_in(level, sample) > 1) ++level;
    return level;
  }
  MMV_HD Branch& branch(int64_t node) const { return branches[node - level_starts[1]]; }
};

}  // namespace mmvoxel

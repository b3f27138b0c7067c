// Builds the trees of a batch, with one sort and no wait for the device.
#pragma once

#include "points/parts.h"
#include "points/tree.h"
#include "runtime/workspace.h"

namespace mmvoxel {

// Checking the caller's offsets would wait for the GPU, so they are made to keep the contract.
struct HoldOffsets {
  Parts parts;
  uint32_t* held;

  MMV_HD void operator()(int64_t) const {
    parts.check();
    int64_t start = held[0] = 0;
    for (int64_t sample = 1; sample < parts.samples; ++sample) {
      const int64_t next =
          parts.counts ? start + parts.counts[sample - 1] : parts.span(sample).start;
      held[sample] = start = lesser(greater(start, next), parts.rows);
    }
    held[parts.samples] = parts.rows;
  }
};

// Along one axis, where most of a sample lies. True bounds would let one stray point put all the
// others into one cell of the curve. So would wide voids between its parts, which are closed up.
struct Extent {
  static constexpr int kVoids = 3;
  float middle, reach, void_starts[kVoids], void_ends[kVoids];

  MMV_HD float closed_up(float value) const {
    for (int at = 0; at < kVoids; ++at) {  // the highest first, so that the others stay in place
      const float start = void_starts[at];
      value = value > void_ends[at] ? value - void_ends[at] + start : lesser(value, start);
    }
    return value;
  }
};

struct EstimateExtents {
  static constexpr int kProbes = 48;
  const float* points;
  Forest forest;
  Extent* extents;

  static MMV_HD void insert(float* sorted, int count, float value) {
    for (; count > 0 && sorted[count - 1] > value; --count) sorted[count] = sorted[count - 1];
    sorted[count] = value;
  }

  static MMV_HD Extent voids_among(const float* sorted, int count) {
    float steps[kProbes];
    steps[0] = 0;
    for (int at = 1; at < count; ++at) insert(steps, at - 1, sorted[at] - sorted[at - 1]);
    const float margin = 12 * steps[3 * greater(count - 1, 0) / 4];
    const float widest_kept = greater(8 * margin, steps[greater(count - 2 - Extent::kVoids, 0)]);
    Extent extent{};
    for (int at = count - 1, found = 0; at > 0 && found < Extent::kVoids && margin > 0; --at) {
      if (sorted[at] - sorted[at - 1] <= widest_kept) continue;
      extent.void_starts[found] = sorted[at - 1] + margin;
      extent.void_ends[found++] = sorted[at] - margin;
    }
    return extent;
  }

  MMV_HD void operator()(int64_t sample, int64_t axis) const {
    const int64_t size = forest.size(sample), probes = lesser<int64_t>(kProbes, size / kFan);
    float sorted[kProbes];
    sorted[0] = 0;
    int count = 0;
    for (int64_t probe = 0; probe < probes; ++probe) {
      const uint32_t row = forest.starts[sample] + home_slot(scramble(probe), uint32_t(size));
      const float value = points[3 * int64_t(row) + axis];
      if (value - value == 0) insert(sorted, count++, value);
    }
    Extent extent = voids_among(sorted, count);
    const auto at = [&](int place) { return extent.closed_up(sorted[place]); };
    const float range = at(greater(count - 1, 0)) - at(0);
    const float quartiles = at(3 * count / 4) - at(count / 4);
    extent.middle = at(count / 2);
    extent.reach = quartiles > 0 ? lesser(range, 8 * quartiles) : range;
    extents[3 * sample + axis] = extent;
  }
};

// Puts two zeros after each of the low ten bits.
MMV_HD uint32_t spread_bits(uint32_t bits) {
  bits = (bits | bits << 16) & 0x030000ff;
  bits = (bits | bits << 8) & 0x0300f00f;
  bits = (bits | bits << 4) & 0x030c30c3;
  return (bits | bits << 2) & 0x09249249;
}

// One step of Skilling's transform: mirrors the finer bits of x, or trades them with the other's.
MMV_HD void turn_curve(uint32_t& x, uint32_t& other, uint32_t bit) {
  const uint32_t finer = bit - 1, mirrored = other & bit ? finer : 0;
  const uint32_t traded = (x ^ other) & (finer ^ mirrored);
  x ^= mirrored | traded;
  other ^= traded;
}

// Keys a leaf's worth of points by sample, and then by their place on Hilbert's curve.
struct KeyAlongCurve {
  const float* points;
  Forest forest;
  const Extent* extents;
  int bits;  // for each axis
  SortBuffers sort;

  MMV_HD void operator()(int64_t node) const {
    const int64_t sample = forest.sample_of(0, node);
    const int64_t first = forest.starts[sample] + (node - forest.first_node(0, sample)) * kFan;
    const int count = int(lesser<int64_t>(kFan, forest.starts[sample + 1] - first));
    const Extent* along = extents + 3 * sample;
    const float half = 1 << (bits - 1);
    const float scale = half / greater(greater(along[0].reach, along[1].reach), along[2].reach);
    Positions own = {};
    for (int lane = 0; lane < count; ++lane) own.set(lane, Position::of(points, first + lane));
    const auto cell = [&](float value, int axis) {
      const float offset = along[axis].closed_up(value) - along[axis].middle;
      return int32_t(lesser(2 * half - 1, greater(0.f, offset * scale + half)));
    };
    uint32_t x[kFan], y[kFan], z[kFan], keys[kFan];
    MMV_EACH_LANE(lane) {
      x[lane] = cell(own.x[lane], 0), y[lane] = cell(own.y[lane], 1);
      z[lane] = cell(own.z[lane], 2);
    }
    for (uint32_t bit = 1u << (bits - 1); bit > 1; bit /= 2) {
      MMV_EACH_LANE(lane) {
        x[lane] ^= x[lane] & bit ? bit - 1 : 0;
        turn_curve(x[lane], y[lane], bit);
        turn_curve(x[lane], z[lane], bit);
      }
    }
    MMV_EACH_LANE(lane) {
      uint32_t key = spread_bits(x[lane]) << 2 | spread_bits(y[lane]) << 1 | spread_bits(z[lane]);
      key ^= key >> 1, key ^= key >> 2, key ^= key >> 4, key ^= key >> 8;  // undoes a Gray code
      keys[lane] = uint32_t(sample) << 3 * bits | (key ^ key >> 16);
    }
    for (int lane = 0; lane < count; ++lane) {
      sort.keys[first + lane] = keys[lane];
      sort.values[first + lane] = uint32_t(first + lane);
    }
  }
};

struct FillLeaves {
  const float* points;
  Forest forest;
  const uint32_t* sorted_rows;

  MMV_HD void operator()(int64_t node) const {
    const int64_t sample = forest.sample_of(0, node), end = forest.starts[sample + 1];
    const int64_t first = forest.starts[sample] + (node - forest.first_node(0, sample)) * kFan;
    const float nan = same_bits<float>(kFloatInfinity | 1 << 22);
    Leaf& leaf = forest.leaves[node];
    for (int lane = 0; lane < kFan; ++lane) {
      const uint32_t row = first + lane < end ? sorted_rows[first + lane] : kNone;
      const bool is_real = row != kNone && Position::of(points, row).is_finite();
      leaf.points.set(lane, is_real ? Position::of(points, row) : Position{nan, nan, nan});
      leaf.rows[lane] = is_real ? row : kNone;
    }
  }
};

struct FillBranches {
  Forest forest;
  int level;

  MMV_HD void operator()(int64_t i) const {
    const int64_t node = forest.level_starts[level] + i / kFan;
    const int lane = int(i % kFan);
    const int64_t sample = forest.sample_of(level, node);
    const int64_t child = (node - forest.first_node(level, sample)) * kFan + lane;
    Box box = Box::empty();
    uint32_t lowest = kNone;
    const auto enclose = [&](const auto& below) {
      for (int at = 0; at < kFan; ++at) {
        box.include(below.box(at));
        lowest = lesser(lowest, below.rows[at]);
      }
    };
    if (child < forest.nodes_in(level - 1, sample)) {
      const int64_t below = forest.first_node(level - 1, sample) + child;
      level == 1 ? enclose(forest.leaves[below]) : enclose(forest.branch(below));
    }
    Branch& branch = forest.branch(node);
    branch.low.set(lane, box.low);
    branch.high.set(lane, box.high);
    branch.rows[lane] = lowest;
  }
};

// Sorts each sample's rows along the curve. Like the builder below, it takes its arrays when it is
// made, and runs after the workspace's require().
template <class Executor>
class CurveSorter {
 public:
  CurveSorter(Executor& executor, Workspace& workspace, const float* points, const Parts& parts)
      : executor_(executor),
        points_(points),
        count_(parts.rows),
        offsets_{parts, workspace.take<uint32_t>(parts.samples + 1)} {
    const int64_t samples = forest_.samples = parts.samples;
    if (samples > 1 << 20) {
      throw std::length_error("a batch must have from 1 to 2^20 samples; split it");
    }
    int& levels = forest_.levels;
    for (; levels < 2 || whole_nodes(count_ - 1, levels - 1) > 0; ++levels) {
      forest_.level_starts[levels + 1] =
          forest_.level_starts[levels] + whole_nodes(count_, levels) + samples;
    }
    forest_.starts = offsets_.held;
    extents_ = workspace.take<Extent>(3 * samples);
    sort_ = workspace.take_sort_buffers(count_);
    scratch_ = workspace.take<char>(executor.scratch_bytes(count_));
  }

  int64_t leaf_count() const { return forest_.level_starts[1]; }
  int64_t node_count() const { return forest_.level_starts[forest_.levels]; }
  uint32_t* sorted_rows() const { return sort_.values; }

  void sort() {
    const int64_t samples = forest_.samples;
    const int sample_bits = samples > 1 ? bits_to_hold(samples - 1) : 0;
    // Clouds are surfaces, so each bit makes four times the occupied cells.
    const int bits = lesser((32 - sample_bits) / 3, bits_to_hold(count_ / samples) / 2 + 2);
    executor_.for_each(1, offsets_);
    executor_.for_each(samples, 3, EstimateExtents{points_, forest_, extents_});
    executor_.for_each(leaf_count(), KeyAlongCurve{points_, forest_, extents_, bits, sort_});
    executor_.sort(sort_, count_, sample_bits + 3 * bits, scratch_);
  }

 protected:
  Executor& executor_;
  const float* points_;
  Forest forest_{};

 private:
  int64_t count_;
  HoldOffsets offsets_;
  Extent* extents_;
  SortBuffers sort_;
  void* scratch_;
};

template <class Executor>
class ForestBuilder : public CurveSorter<Executor> {
 public:
  ForestBuilder(Executor& executor, Workspace& workspace, const float* points, const Parts& parts)
      : CurveSorter<Executor>(executor, workspace, points, parts) {
    this->forest_.leaves = workspace.take<Leaf>(this->leaf_count());
    this->forest_.branches = workspace.take<Branch>(this->node_count() - this->leaf_count());
  }

  Forest build() {
    const Forest& forest = this->forest_;
    Executor& executor = this->executor_;
    this->sort();
    executor.for_each(this->leaf_count(), FillLeaves{this->points_, forest, this->sorted_rows()});
    for (int level = 1; level < forest.levels; ++level) {
      const int64_t nodes = forest.level_starts[level + 1] - forest.level_starts[level];
      executor.for_each(nodes * kFan, FillBranches{forest, level});
    }
    return forest;
  }
};

}  // namespace mmvoxel

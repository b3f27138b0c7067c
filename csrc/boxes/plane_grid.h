// Finds the points or boxes near a box, on the CPU. Cells are hashed, so the plane has no edge, and
// an outlier costs nothing.
#pragma once

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "boxes/geometry.h"

namespace mmvoxel {

// It is static because nvcc and the CPU's compiler each make their own.
static inline void refuse_on_cuda([[maybe_unused]] const char* reason) {
#ifdef __CUDACC__
  throw std::invalid_argument(reason);
#endif
}

// The median of the boxes' longer sides, or infinity if none has any.
template <class Box>
double usual_side(const Box* boxes, int64_t count) {
  std::vector<double> sides;
  for (int64_t i = 0; i < count; ++i) {
    const Bounds bounds = boxes[i].bounds();
    const double side = greater(bounds.right - bounds.left, bounds.bottom - bounds.top);
    if (boxes[i].can_overlap() && side > 0) sides.push_back(side);
  }
  if (sides.empty()) return INFINITY;
  std::nth_element(sides.begin(), sides.begin() + sides.size() / 2, sides.end());
  return sides[sides.size() / 2];
}

struct PlaneGrid {
  double scale;
  uint32_t buckets;

  PlaneGrid(double cell_side, int64_t count) : scale(1 / cell_side), buckets(count + 1) {}

  int32_t cell_of(double place) const {
    constexpr double kHalfRange = 1 << 29;
    return int32_t(greater(0.0, lesser(place * scale + kHalfRange, 2 * kHalfRange)));  // 0 for NaN
  }

  uint32_t bucket_of(int32_t x, int32_t y) const {
    return home_slot(scramble(uint64_t(y) << 32 | x), buckets);
  }

  // False, with no call, if the bounds meet more than `most` cells or are not finite. Two cells may
  // have the same bucket.
  template <class Visit>
  bool for_each_bucket(const Bounds& bounds, int64_t most, const Visit& visit) const {
    if (!is_finite(bounds.left + bounds.top + bounds.right + bounds.bottom)) return false;
    const int32_t left = cell_of(bounds.left), right = greater(cell_of(bounds.right), left);
    const int32_t top = cell_of(bounds.top), bottom = greater(cell_of(bounds.bottom), top);
    if (int64_t(right - left + 1) * (bottom - top + 1) > most) return false;
    for (int32_t y = top; y <= bottom; ++y) {
      for (int32_t x = left; x <= right; ++x) visit(bucket_of(x, y));
    }
    return true;
  }
};

// Points, in the order of their buckets.
template <class W>
class PointSet {
 public:
  PointSet(const W* points, int64_t count, double cell_side)
      : grid_(cell_side, count / 4), starts_(grid_.buckets + 2), points_(count) {
    std::vector<uint32_t> buckets(count);
    for (int64_t i = 0; i < count; ++i) {
      buckets[i] = grid_.bucket_of(grid_.cell_of(points[3 * i]), grid_.cell_of(points[3 * i + 1]));
      ++starts_[buckets[i] + 2];
    }
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (int32_t i = 0; i < count; ++i) {
      const W* point = points + 3 * int64_t(i);
      points_[starts_[buckets[i] + 1]++] = {{point[0], point[1], point[2]}, i};
    }
  }

  // Calls visit(number) for the points that the box holds, in any order, and maybe more than once.
  template <class Box, class Visit>
  void for_each_inside(const Box& box, const Visit& visit) const {
    constexpr int kAtOnce = 256;
    int32_t found[kAtOnce], count = 0;
    const auto flush = [&] { std::for_each(found, found + std::exchange(count, 0), visit); };
    const auto test = [&](uint32_t from, uint32_t to) {
      for (uint32_t at = from; at < to; ++at) {  // with no branch to mispredict
        found[count] = points_[at].number;
        count += box.holds(points_[at].xyz);
        if (count == kAtOnce) flush();
      }
    };
    const auto test_bucket = [&](uint32_t at) { test(starts_[at], starts_[at + 1]); };
    if (!grid_.for_each_bucket(box.bounds(), grid_.buckets, test_bucket)) test(0, points_.size());
    flush();
  }

 private:
  struct Numbered {
    W xyz[3];
    int32_t number;
  };

  PlaneGrid grid_;
  std::vector<uint32_t> starts_;
  std::vector<Numbered> points_;
};

// A changing set of boxes, for NMS. Unless `is_local`, even boxes that are apart count as near.
template <class Box>
class BoxSet {
 public:
  BoxSet(const Box* boxes, int64_t count, bool is_local)
      : boxes_(boxes),
        is_local_(is_local),
        uses_grid_(is_local && count > kFew),
        grid_(uses_grid_ ? usual_side(boxes, count) : 1, uses_grid_ ? count : 0),
        buckets_(grid_.buckets),
        last_seen_(count),
        found_(count + 1) {}

  void add(int32_t box) {
    if (!counts(box)) return;
    all_.push_back(box);
    const auto add_to = [&](uint32_t bucket) { buckets_[bucket].push_back(box); };
    if (uses_grid_ && !grid_.for_each_bucket(boxes_[box].bounds(), kMostCells, add_to)) {
      large_.push_back(box);
    }
  }
  void remove(int32_t box) { last_seen_[box] = kNone; }

  // How many it finds, each once, in any order. `found` has them until the next call.
  int64_t find_near(int32_t box) {
    if (!counts(box)) return 0;
    const uint32_t now = ++searches_;
    int64_t count = 0;
    const auto take = [&](const std::vector<int32_t>& others) {
      for (const int32_t other : others) {  // with no branch to mispredict
        found_[count] = other;
        count += last_seen_[other] < now;
        last_seen_[other] = greater(last_seen_[other], now);
      }
    };
    const Bounds bounds = boxes_[box].bounds();
    if (is_worth_searching(bounds)) {
      take(large_);
      grid_.for_each_bucket(bounds, all_.size(), [&](uint32_t bucket) { take(buckets_[bucket]); });
    } else {
      take(all_);
    }
    return count;
  }
  const int32_t* found() const { return found_.data(); }

 private:
  static constexpr int64_t kFew = 64;
  static constexpr int64_t kMostCells = 100;  // a box that meets more is near to everything

  bool counts(int32_t box) const { return !is_local_ || boxes_[box].can_overlap(); }

  bool is_worth_searching(const Bounds& bounds) const {
    size_t listed = large_.size();
    const auto count = [&](uint32_t bucket) { listed += buckets_[bucket].size(); };
    return uses_grid_ && grid_.for_each_bucket(bounds, all_.size() / 4, count) &&
           listed < all_.size();
  }

  const Box* boxes_;
  bool is_local_, uses_grid_;
  PlaneGrid grid_;
  std::vector<std::vector<int32_t>> buckets_;
  std::vector<int32_t> all_, large_;
  uint32_t searches_ = 0;
  std::vector<uint32_t> last_seen_;
  std::vector<int32_t> found_;
};

}  // namespace mmvoxel

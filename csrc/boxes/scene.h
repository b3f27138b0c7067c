// 3D boxes among points, and the walk through each box's points in the order of their rows.
#pragma once

#include <utility>

#include "boxes/plane_grid.h"
#include "runtime/block.h"
#include "runtime/workspace.h"

namespace mmvoxel {

template <class W>
struct SolidBox {
  W x, y, z, cosine, sine, half_height;
  double half_length, half_width;  // a float would round a small margin away
  W sizes[3];                      // with no margin or growth

  static MMV_HD SolidBox from(const mmv_scene& scene, int64_t box) {
    const W* row = static_cast<const W*>(scene.boxes) + 7 * box;
    const bool is_old = scene.layout == MMV_AS_MMDET3D0;
    const W length = row[3 + is_old], width = row[4 - is_old], height = row[5];
    const double yaw = is_old ? -W(row[6] + 1.57079632679489662) : row[6];
    return {row[0],
            row[1],
            scene.layout == MMV_CENTRED ? row[2] : row[2] + height / 2,
            W(cos(yaw)),
            W(sin(yaw)),
            (height + W(scene.growth[2])) / 2,
            (length + W(scene.growth[0])) / 2.0 + W(scene.margin),
            (width + W(scene.growth[1])) / 2.0 + W(scene.margin),
            {length, width, height}};
  }

  struct Place {
    W along[3];
  };
  MMV_HD Place place_of(const W* point) const {
    const W dx = point[0] - x, dy = point[1] - y;
    return {{dx * cosine + dy * sine, dy * cosine - dx * sine, point[2] - z}};
  }

  MMV_HD bool holds(const W* point) const {
    const Place place = place_of(point);
    return (magnitude(place.along[0]) < half_length) & (magnitude(place.along[1]) < half_width) &
           (magnitude(place.along[2]) <= half_height);
  }

  // A box of zeros, which pads a batch, has only its margin.
  bool can_overlap() const { return sizes[0] > 0 && sizes[1] > 0; }
  Bounds bounds() const { return Bounds::around(x, y, half_length, half_width, cosine, sine); }
};

struct Span {
  int64_t begin, end;
};

// The rows of points or of boxes, by sample. Checking the offsets would wait for a GPU, so they are
// held within the rows.
struct SampleRows {
  const int32_t* offsets;
  int64_t samples, count;

  MMV_HD Span of(int64_t sample) const {
    if (!is_below(sample, samples)) return {0, 0};
    if (!offsets) return {count / samples * sample, count / samples * (sample + 1)};
    const int64_t begin = greater(offsets[sample], 0);
    return {begin, greater(begin, lesser<int64_t>(offsets[sample + 1], count))};
  }

  MMV_HD int64_t sample_of(int64_t row) const {
    if (!offsets) return uint32_t(row) / uint32_t(count / samples);
    return count_leading(samples + 1, [&](int64_t at) { return offsets[at] <= row; }) - 1;
  }
};

template <class W>
struct PrepareSolids {
  mmv_scene scene;
  SolidBox<W>* solids;

  MMV_HD void operator()(int64_t box) const { solids[box] = SolidBox<W>::from(scene, box); }
};

template <class W>
struct Scene {
  const W* xyz;
  const SolidBox<W>* solids;
  SampleRows points, boxes;

  MMV_HD const W* point(int64_t row) const { return xyz + 3 * row; }
};

// Calls body(Scene<W>, W). Take all other arrays of the workspace before.
template <class Executor, class Body>
void with_scene(Executor& executor, Workspace& workspace, const mmv_scene& given,
                const Body& body) {
  const int64_t samples = given.point_offsets ? given.bounds - 1 : given.samples;
  const auto is_shared = [&](int64_t rows) { return samples > 0 ? rows % samples == 0 : !rows; };
  if (!given.point_offsets && !(is_shared(given.point_count) && is_shared(given.box_count))) {
    throw std::invalid_argument("the samples must have equal shares of the points and the boxes");
  }
  with_wide_dtype(given.dtype, [&](auto element) {
    using W = Plain<decltype(element)>;
    SolidBox<W>* solids = workspace.take<SolidBox<W>>(given.box_count);
    workspace.require();
    executor.for_each(given.box_count, PrepareSolids<W>{given, solids});
    body(Scene<W>{static_cast<const W*>(given.points),
                  solids,
                  {given.point_offsets, samples, given.point_count},
                  {given.box_offsets, samples, given.box_count}},
         element);
  });
}

// What a walk asks of its visitor, besides take(box, solid, row, the row's place in the box).
struct BoxVisitor {
  static constexpr bool kNeedsOrder = true;  // or else it may get rows in any order, and twice

  MMV_HD bool admits(int64_t, int64_t) const { return true; }  // of a box and a row that it holds
  MMV_HD int64_t limit() const { return INT64_MAX; }  // the walk may end once a box has this many
  MMV_HD void finish(int64_t, int64_t) const {}       // with a box and how many it took

  // On a GPU, the points of one lane are taken in order, by one thread.
  template <class Solid>
  MMV_HD int lane_of(const Solid&, int64_t row) const {
    return row % kWarpThreads;
  }
};

// A warp for each box tests all the points of its sample.
template <class W, class Visitor>
struct WalkByWarp {
  static constexpr int kThreads = kWarpThreads, kResidentBlocks = 8, kLoads = 8;
  struct Shared {};
  Scene<W> scene;
  Visitor visitor;

  MMV_DEVICE void operator()(uint32_t box, Shared&) const {
    const int lane = thread_index();
    const SolidBox<W> solid = scene.solids[box];
    const int64_t sample = scene.boxes.sample_of(box);
    const Span rows = scene.points.of(sample);
    int64_t held = 0;
    for (int64_t first = rows.begin; first < rows.end && held < visitor.limit();) {
      uint32_t inside = 0;
      MMV_UNROLL for (int load = 0; load < kLoads; ++load) {  // all are in flight at once
        const int64_t row = first + load * kThreads + lane, safe_row = lesser(row, rows.end - 1);
        const bool holds = solid.holds(scene.point(safe_row)) & visitor.admits(box, safe_row);
        inside |= uint32_t(holds & (row == safe_row)) << load;
      }
      MMV_ROLLED for (int load = 0; load < kLoads; ++load, first += kThreads) {
        const uint32_t found = warp_ballot(inside >> load & 1);
        if (!found) continue;
        const int owner = found >> lane & 1 ? visitor.lane_of(solid, first + lane) : 0;
        uint32_t own = found;
        MMV_UNROLL for (int bit = 1; bit < kThreads; bit *= 2) {
          const uint32_t have_bit = warp_ballot(owner & bit);
          own &= lane & bit ? have_bit : ~have_bit;
        }
        for (; own; own &= own - 1) {
          const int at = lowest_bit(own);
          visitor.take(box, solid, first + at, held + count_bits(found & ((1u << at) - 1)));
        }
        held += count_bits(found);
      }
    }
    if (lane == 0) visitor.finish(box, held);
  }
};

// Gives back marked numbers in rising order, with no sort. It skips 4096 at a time.
class Marks {
 public:
  explicit Marks(int64_t count) : words_(divide_up(count, 64)), used_(divide_up(count, 4096)) {}

  void mark(uint32_t number) {
    words_[number / 64] |= uint64_t(1) << number % 64;
    used_[number / 4096] |= uint64_t(1) << number / 64 % 64;
  }

  // Clears them all, though it visits no more once `visit` returns false.
  template <class Visit>
  void drain(const Visit& visit) {
    bool goes_on = true;
    for (size_t group = 0; group < used_.size(); ++group) {
      for (uint64_t used = std::exchange(used_[group], 0); used; used &= used - 1) {
        const size_t word = 64 * group + __builtin_ctzll(used);
        for (uint64_t bits = std::exchange(words_[word], 0); bits && goes_on; bits &= bits - 1) {
          goes_on = visit(64 * word + __builtin_ctzll(bits));
        }
      }
    }
  }

 private:
  std::vector<uint64_t> words_, used_;
};

// On the CPU, a box tests only the points that a grid has near it, if there are enough to pay for
// one.
template <class W, class Visitor, class Executor>
void walk_sample(Executor& executor, const Scene<W>& scene, int64_t sample, const Visitor& given) {
  const Span rows = scene.points.of(sample), boxes = scene.boxes.of(sample);
  const int64_t points = rows.end - rows.begin, count = boxes.end - boxes.begin;
  const bool uses_grid = count > 4 && points > 200;
  const SolidBox<W>* solids = scene.solids + boxes.begin;
  const PointSet<W> grid(uses_grid ? scene.point(rows.begin) : nullptr, uses_grid ? points : 0,
                         uses_grid ? usual_side(solids, count) / 4 : 1);
  const int64_t tasks = lesser(lesser(count, 4 * executor.threads()), 1 + points * count / 32768);
  std::vector<Marks> marks(tasks, Marks(uses_grid ? points : 0));
  executor.for_each_task(tasks, [&](int64_t task) {
    const Visitor visitor = given;
    for (int64_t at = count * task / tasks; at < count * (task + 1) / tasks; ++at) {
      const SolidBox<W> solid = solids[at];
      int64_t held = 0;
      const auto take = [&](int64_t point) {
        const int64_t row = rows.begin + point, box = boxes.begin + at;
        if (visitor.admits(box, row)) visitor.take(box, solid, row, held++);
        return held < visitor.limit();
      };
      if (!uses_grid) {
        for (int64_t point = 0; point < points; ++point) {
          if (solid.holds(scene.point(rows.begin + point)) && !take(point)) break;
        }
      } else if constexpr (Visitor::kNeedsOrder) {
        grid.for_each_inside(solid, [&](int32_t point) { marks[task].mark(point); });
        marks[task].drain(take);
      } else {
        grid.for_each_inside(solid, take);
      }
      visitor.finish(boxes.begin + at, held);
    }
  });
}

template <class W, class Visitor, class Executor>
void walk_boxes(Executor& executor, const Scene<W>& scene, const Visitor& visitor) {
  if constexpr (Executor::kRunsBlocks) {
    executor.for_each_block(scene.boxes.count, WalkByWarp<W, Visitor>{scene, visitor});
  } else {
    for (int64_t at = 0; at < scene.boxes.samples; ++at) walk_sample(executor, scene, at, visitor);
  }
}

}  // namespace mmvoxel

// Which boxes hold each point, and which points each box holds.
#include "boxes/scene.h"
#include "runtime/cuda/scan.cuh"
#include "runtime/launch.h"

namespace mmvoxel {

struct BoxFlags {
  mmv_points_in_boxes_args args;
  int64_t points;

  MMV_HD void set(int64_t row, int64_t box, bool is_inside) const {
    if (args.inside) args.inside[row * args.width + box] = is_inside;
    if (args.by_point) args.by_point[row * args.width + box] = is_inside;
    if (args.by_box) args.by_box[box * points + row] = is_inside;
  }
};

// A GPU has a thread for each point's first box, and one for each flag.
template <class W>
struct TestBoxes {
  Scene<W> scene;
  BoxFlags flags;

  MMV_HD void operator()(int64_t row) const {
    const Span boxes = scene.boxes.of(scene.points.sample_of(row));
    const W point[3] = {scene.point(row)[0], scene.point(row)[1], scene.point(row)[2]};
    int64_t box = boxes.begin;
    while (box < boxes.end && !scene.solids[box].holds(point)) ++box;
    flags.args.first[row] = box < boxes.end ? int32_t(box - boxes.begin) : -1;
  }

  MMV_HD void operator()(int64_t row, int64_t column) const {
    const Span boxes = scene.boxes.of(scene.points.sample_of(row));
    const int64_t box = boxes.begin + column;
    flags.set(row, column, box < boxes.end && scene.solids[box].holds(scene.point(row)));
  }
};

// A CPU clears the results, and then walks through the boxes of each sample.
struct MarkPoints : BoxVisitor {
  static constexpr bool kNeedsOrder = false;
  BoxFlags flags;
  int64_t first_box;

  template <class Solid>
  void take(int64_t box, const Solid&, int64_t row, int64_t) const {
    box -= first_box;
    if (flags.args.first) atomic_min(reinterpret_cast<uint32_t*>(flags.args.first) + row, box);
    if (box < flags.args.width) flags.set(row, box, true);
  }
};

template <class W, class Executor>
void find_boxes(Executor& executor, const Scene<W>& scene, const mmv_points_in_boxes_args& args) {
  const int64_t points = scene.points.count;
  const BoxFlags flags{args, points};
  if constexpr (Executor::kRunsBlocks) {
    if (args.first) executor.for_each(points, TestBoxes<W>{scene, flags});
    executor.for_each(points, args.width, TestBoxes<W>{scene, flags});
  } else {
    if (args.first) executor.fill(args.first, 0xff, points * sizeof(int32_t));
    if (args.inside) executor.fill(args.inside, 0, points * args.width);
    for (int32_t* each : {args.by_point, args.by_box}) {
      if (each) executor.fill(each, 0, points * args.width * sizeof(int32_t));
    }
    for (int64_t sample = 0; sample < scene.boxes.samples; ++sample) {
      walk_sample(executor, scene, sample, MarkPoints{{}, flags, scene.boxes.of(sample).begin});
    }
  }
}

template <class Executor>
void launch_points_in_boxes(Executor& executor, Workspace workspace,
                            mmv_points_in_boxes_args& args) {
  with_scene(executor, workspace, *args.scene,
             [&](const auto& scene, auto) { find_boxes(executor, scene, args); });
}

struct FirstPoints : BoxVisitor {
  int64_t most;
  int32_t* rows;    // [boxes, most]
  int32_t* counts;  // [boxes]
  const int32_t *point_samples, *box_samples;

  MMV_HD int64_t limit() const { return most; }
  MMV_HD bool admits(int64_t box, int64_t row) const {
    return !point_samples || point_samples[row] == box_samples[box];
  }
  template <class Solid>
  MMV_HD void take(int64_t box, const Solid&, int64_t row, int64_t place) const {
    if (place < most) rows[box * most + place] = int32_t(row);
  }
  MMV_HD void finish(int64_t box, int64_t held) const { counts[box] = int32_t(lesser(held, most)); }
};

struct RepeatPoints {
  FirstPoints found;
  int32_t* is_empty;

  MMV_HD void operator()(int64_t box, int64_t place) const {
    const uint32_t count = found.counts[box];
    int32_t* rows = found.rows + box * found.most;
    if (place == 0) is_empty[box] = count == 0;
    if (place >= count && place < found.most)
      rows[place] = count ? rows[uint32_t(place) % count] : -1;
  }
};

// A call copies `width` columns of one point.
template <class W>
struct CopyPoints {
  mmv_first_points_args args;
  const W* xyz;
  int64_t width;

  MMV_HD void operator()(int64_t slot, int64_t part) const {
    const int64_t row = args.rows[slot], columns = 3 + args.channels, end = (part + 1) * width;
    const W* feats = static_cast<const W*>(args.feats);
    W* pooled = static_cast<W*>(args.pooled) + slot * columns;
    int64_t at = part * width;
    for (; row < 0 && at < end; ++at) pooled[at] = 0;
    for (; at < lesser<int64_t>(end, 3); ++at) pooled[at] = xyz[3 * row + at];
    for (; at < end; ++at) pooled[at] = feats[row * args.channels + at - 3];
  }
};

template <class Executor>
void launch_first_points(Executor& executor, Workspace workspace, mmv_first_points_args& args) {
  const int64_t boxes = args.scene->box_count;
  const FirstPoints found{{},      args.most, args.rows, workspace.take<int32_t>(boxes),
                          nullptr, nullptr};
  const int64_t columns = 3 + args.channels, width = Executor::kRunsBlocks ? 1 : columns;
  with_scene(executor, workspace, *args.scene, [&](const auto& scene, auto element) {
    walk_boxes(executor, scene, found);
    executor.for_each(boxes, greater<int64_t>(args.most, 1), RepeatPoints{found, args.is_empty});
    executor.for_each(args.pooled ? boxes * args.most : 0, columns / width,
                      CopyPoints<Plain<decltype(element)>>{args, scene.xyz, width});
  });
}

struct CountOf {
  const int32_t* counts;

  MMV_HD uint64_t operator()(int64_t box) const { return counts[box]; }
};

template <class W>
struct DescribePoints {
  mmv_describe_points_args args;
  Scene<W> scene;
  const int32_t* rows;
  const uint64_t* starts;

  MMV_HD void operator()(int64_t box, int64_t place) const {
    const uint64_t pair = starts[box] + place;
    if (pair >= lesser<uint64_t>(starts[box + 1], args.capacity)) return;
    const int64_t row = rows[box * args.most + place];
    args.point_rows[pair] = row, args.box_rows[pair] = box;
    const auto local = scene.solids[box].place_of(scene.point(row));
    W* description = static_cast<W*>(args.descriptions) + 13 * pair;
    bool is_outside = false;
    MMV_UNROLL for (int axis = 0; axis < 3; ++axis) {
      const W half = scene.solids[box].sizes[axis] / 2, along = local.along[axis];
      description[axis] = scene.point(row)[axis];
      description[3 + axis] = along;
      description[6 + axis] = half + along;
      description[9 + axis] = half - along;
      is_outside |= magnitude(along) >= half;
    }
    description[12] = is_outside;
  }
};

template <class Executor>
void launch_describe_points(Executor& executor, Workspace workspace,
                            mmv_describe_points_args& args) {
  const int64_t boxes = args.scene->box_count;
  int32_t* rows = workspace.take<int32_t>(boxes * args.most);
  int32_t* counts = workspace.take<int32_t>(boxes);
  uint64_t* starts = workspace.take<uint64_t>(boxes + 1);
  void* scratch = workspace.take<char>(executor.scratch_bytes(boxes));
  const FirstPoints found{{}, args.most, rows, counts, args.point_samples, args.box_samples};
  with_scene(executor, workspace, *args.scene, [&](const auto& scene, auto element) {
    walk_boxes(executor, scene, found);
    executor.scan(boxes, CountOf{counts}, starts, scratch);
    executor.for_each(boxes, args.most,
                      DescribePoints<Plain<decltype(element)>>{args, scene, rows, starts});
  });
}

}  // namespace mmvoxel

MMV_LAUNCH(points_in_boxes)
MMV_LAUNCH(first_points)
MMV_LAUNCH(describe_points)

// Which boxes hold each point.
#include "boxes/geometry.h"
#include "runtime/launch.h"

namespace mmvoxel {

template <class W>
struct SolidBox {
  W x, y, z, half_height, cosine, sine;
  double half_length, half_width;  // a float would round a small margin away

  static MMV_HD SolidBox from(const W* row, W margin) {
    const W cosine = W(cos(double(row[6]))), sine = W(sin(double(row[6])));
    return {row[0],
            row[1],
            row[2],
            row[5] / 2,
            cosine,
            sine,
            row[3] / 2.0 + margin,
            row[4] / 2.0 + margin};
  }
  static constexpr int kColumns = 7;

  MMV_HD bool holds(const W* point) const {
    const W dx = point[0] - x, dy = point[1] - y;
    return magnitude(dx * cosine + dy * sine) < half_length &&
           magnitude(dy * cosine - dx * sine) < half_width &&
           magnitude(point[2] - z) <= half_height;
  }
};

template <class W>
struct FindBoxes {
  mmv_points_in_boxes_args args;
  const SolidBox<W>* boxes;

  MMV_HD void operator()(int64_t row) const {
    const int64_t next =
        count_leading(args.bounds, [&](int64_t at) { return args.point_offsets[at] <= row; });
    // Checking the offsets would wait for the GPU, so they are held within the boxes.
    const bool has_sample = next > 0 && next < args.bounds;
    const int64_t start = has_sample ? greater(args.box_offsets[next - 1], 0) : 0;
    const int64_t end = has_sample ? lesser<int64_t>(args.box_offsets[next], args.box_count) : 0;
    const W* point = static_cast<const W*>(args.points) + 3 * row;
    int32_t first = -1;
    for (int64_t box = 0; box < args.width || (first < 0 && start + box < end); ++box) {
      const bool is_inside = start + box < end && boxes[start + box].holds(point);
      if (is_inside && first < 0) first = int32_t(box);
      if (box < args.width) args.inside[row * args.width + box] = is_inside;
    }
    args.first[row] = first;
  }
};

template <class Executor>
void launch_points_in_boxes(Executor& executor, Workspace workspace,
                            mmv_points_in_boxes_args& args) {
  with_box_dtype(args.dtype, [&](auto element) {
    using W = Plain<decltype(element)>;
    SolidBox<W>* boxes = workspace.take<SolidBox<W>>(args.box_count);
    workspace.require();
    const W* rows = static_cast<const W*>(args.boxes);
    executor.for_each(args.box_count, PrepareBoxes<SolidBox<W>, W>{rows, W(args.margin), boxes});
    executor.for_each(args.point_count, FindBoxes<W>{args, boxes});
  });
}

}  // namespace mmvoxel

MMV_LAUNCH(points_in_boxes)

// The corners of two rectangles' overlap in order, for mmcv's differentiable IoU.
#pragma once

#include "boxes/geometry.h"
#include "runtime/workspace.h"

namespace mmvoxel {

struct OrderCorners {
  static constexpr int kSlots = 24, kMostCorners = 8;
  mmv_order_corners_args args;

  // It rises with atan2(y, x), and has the same bits on every device.
  static MMV_HD float turn_of(float x, float y) {
    const float size = magnitude(x) + magnitude(y);
    return size > 0 ? copysignf(1 - x / size, y) : 0;
  }

  MMV_HD void operator()(int64_t polygon) const {
    const float* xy = args.vertices + polygon * kSlots * 2;
    int8_t slots[kSlots];
    float keys[kSlots];  // the turns, and later the gaps
    int count = 0, padding = -1;
    for (int slot = 0; slot < kSlots; ++slot) {
      if (!args.is_corner[polygon * kSlots + slot]) {
        if (slot >= kMostCorners && padding < 0) padding = slot;
        continue;
      }
      const float turn = turn_of(xy[2 * slot], xy[2 * slot + 1]);
      int at = count++;
      for (; at > 0 && keys[at - 1] > turn; --at)
        keys[at] = keys[at - 1], slots[at] = slots[at - 1];
      keys[at] = turn, slots[at] = int8_t(slot);
    }
    for (int at = 0; at < count; ++at) {
      const float *own = xy + 2 * slots[at], *before = xy + 2 * slots[at ? at - 1 : count - 1];
      keys[at] = magnitude(own[0] - before[0]) + magnitude(own[1] - before[1]);
    }
    // Boxes that share a side give some corners twice, exactly or but for rounding.
    int32_t* order = args.order + polygon * (kMostCorners + 1);
    int kept = 0;
    for (int at = 0; at < count; ++at) {
      int wider = 0;
      for (int other = 0; count > kMostCorners && other < count; ++other) {
        wider += other < at ? keys[other] >= keys[at] : keys[other] > keys[at];
      }
      if (keys[at] > 0 && wider < kMostCorners) order[kept++] = slots[at];
    }
    if (kept > 2) order[kept] = order[0];
    for (int at = kept > 2 ? kept + 1 : 0; at <= kMostCorners; ++at) {
      order[at] = padding < 0 ? kMostCorners : padding;
    }
  }
};

template <class Executor>
void launch_order_corners(Executor& executor, Workspace, mmv_order_corners_args& args) {
  executor.for_each(args.samples * args.polygons, OrderCorners{args});
}

}  // namespace mmvoxel

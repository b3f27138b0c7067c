// Which output cells a layer joins to an input cell.
#pragma once

#include "runtime/portable.h"
#include "voxel_layer.h"

namespace mmvoxel {

// A row of `indices`. In 2D, the last coordinate is 0.
struct Coord {
  int32_t sample, cell[3];
};

struct IndexRows {
  const int32_t* indices;
  int32_t columns;

  MMV_HD Coord operator[](int64_t row) const {
    const int32_t* at = indices + row * columns;
    return {at[0], {at[1], at[2], columns == 4 ? at[3] : 0}};
  }
};

struct WindowAxis {
  int32_t kernel, stride, padding, dilation, output_size;
  bool transposed;

  // The output coordinate that this tap joins to the input's, or -1.
  MMV_HD int32_t output_of(int32_t input, int32_t tap) const {
    const int64_t shift = int64_t(tap) * dilation - padding;
    int64_t output = transposed ? int64_t(input) * stride + shift : input - shift;
    if (output < 0) return -1;
    if (!transposed && stride > 1) {
      const uint32_t quotient = stride == 2 ? uint32_t(output) / 2 : uint32_t(output) / stride;
      if (quotient * uint32_t(stride) != output) return -1;
      output = quotient;
    }
    return output < output_size ? int32_t(output) : -1;
  }
};

struct Window {
  WindowAxis axes[3];
  int32_t taps = 1;

  explicit Window(const mmv_window& window) {
    for (int axis = 0; axis < 3; ++axis) {
      axes[axis] = {int32_t(window.kernel[axis]),       int32_t(window.stride[axis]),
                    int32_t(window.padding[axis]),      int32_t(window.dilation[axis]),
                    int32_t(window.output_shape[axis]), window.kind == MMV_TRANSPOSED};
      taps *= axes[axis].kernel;
    }
  }

  // Calls visit(tap, output) for each output coord that is joined to the input.
  template <class Visit>
  MMV_HD void for_each_output(const Coord& input, const Visit& visit) const {
    Coord output = input;
    for (int t0 = 0; t0 < axes[0].kernel; ++t0) {
      if ((output.cell[0] = axes[0].output_of(input.cell[0], t0)) < 0) continue;
      for (int t1 = 0; t1 < axes[1].kernel; ++t1) {
        if ((output.cell[1] = axes[1].output_of(input.cell[1], t1)) < 0) continue;
        for (int t2 = 0; t2 < axes[2].kernel; ++t2) {
          if ((output.cell[2] = axes[2].output_of(input.cell[2], t2)) < 0) continue;
          visit((t0 * axes[1].kernel + t1) * axes[2].kernel + t2, output);
        }
      }
    }
  }
};

}  // namespace mmvoxel

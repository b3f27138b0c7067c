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
  bool halves = true;  // kernel 3 and stride 2 on every axis

  explicit Window(const mmv_window& window) {
    for (int axis = 0; axis < 3; ++axis) {
      axes[axis] = {int32_t(window.kernel[axis]),       int32_t(window.stride[axis]),
                    int32_t(window.padding[axis]),      int32_t(window.dilation[axis]),
                    int32_t(window.output_shape[axis]), window.kind == MMV_TRANSPOSED};
      taps *= axes[axis].kernel;
      halves &= window.kind == MMV_REGULAR && window.kernel[axis] == 3 &&
                window.stride[axis] == 2 && window.dilation[axis] == 1 && window.padding[axis] <= 1;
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

  // The same, but it may visit an output twice. A CPU cannot predict which taps a stride leaves,
  // so for the usual window it visits eight, with no branch on that.
  template <class Visit>
  MMV_HD void for_each_output_or_twice(const Coord& input, const Visit& visit) const {
#ifndef __CUDA_ARCH__
    if (halves) {
      int32_t taps[3][2], outputs[3][2];
      bool is_inside = true;
      for (int axis = 0; axis < 3; ++axis) {
        const int32_t at = input.cell[axis] + axes[axis].padding, is_even = ~at & 1;
        taps[axis][0] = at & 1, outputs[axis][0] = at >> 1;
        taps[axis][1] = 1 + is_even, outputs[axis][1] = (at >> 1) - is_even;
        is_inside &= (outputs[axis][1] >= 0) & (outputs[axis][0] < axes[axis].output_size);
      }
      if (!is_inside) return for_each_output(input, visit);
      MMV_ALWAYS_UNROLL for (int corner = 0; corner < 8; ++corner) {
        const int a = corner >> 2, b = corner >> 1 & 1, c = corner & 1;
        visit(9 * taps[0][a] + 3 * taps[1][b] + taps[2][c],
              Coord{input.sample, {outputs[0][a], outputs[1][b], outputs[2][c]}});
      }
      return;
    }
#endif
    for_each_output(input, visit);
  }
};

}  // namespace mmvoxel

// A map model's preparation of one raw cloud. A row to drop gets an x of NaN, and keeps its place.
#pragma once

#include <cmath>

#include "runtime/scalars.h"

namespace mmvoxel {

struct PreparePoints {
  const void* raw;
  int64_t dtype, columns;
  float intensity_scale;
  float* prepared;

  MMV_HD void operator()(int64_t point) const {
    float* row = prepared + point * columns;
    bool is_finite = true, has_return = false;
    for (int64_t i = 0; i < columns; ++i) {
      const float value =
          load_as<float>(raw, dtype, point * columns + i) * (i == 3 ? intensity_scale : 1);
      is_finite &= value - value == 0;
      has_return |= i < 3 && value != 0;
      row[i] = value;
    }
    if (!is_finite || !has_return) row[0] = NAN;
  }
};

}  // namespace mmvoxel

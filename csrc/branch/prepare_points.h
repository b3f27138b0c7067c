// Copies a raw cloud for the voxelizer. A row to drop gets an x of NaN, and keeps its place.
#pragma once

#include <cmath>

#include "runtime/scalars.h"

namespace mmvoxel {

template <class T>
struct PreparePoints {
  const void* raw;
  int64_t dtype, columns;
  float intensity_scale;
  bool keeps_origin;  // a map model takes (0, 0, 0) for a ray with no return
  T* prepared;

  MMV_HD void operator()(int64_t point) const {
    T* row = prepared + point * columns;
    bool is_finite = true, has_return = keeps_origin;
    for (int64_t i = 0; i < columns; ++i) {
      const Wide<T> value =
          load_as<Wide<T>>(raw, dtype, point * columns + i) * (i == 3 ? intensity_scale : 1);
      is_finite &= value - value == 0;
      has_return |= i < 3 && value != 0;
      store(row[i], value);
    }
    if (!is_finite || !has_return) store(row[0], Wide<T>(NAN));
  }
};

}  // namespace mmvoxel

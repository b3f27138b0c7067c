// The one definition of which cell a point is in.
#pragma once

#include "runtime/scalars.h"

namespace mmvoxel {

struct Cell {
  int32_t x, y, z;

  MMV_HD bool dropped() const { return x < 0; }
  MMV_HD bool operator==(const Cell& other) const {
    return x == other.x && y == other.y && z == other.z;
  }
};

MMV_HD Cell no_cell() { return {-1, -1, -1}; }

struct Grid {
  float origin[3], size[3];
  int32_t shape[3];
  bool zyx;

  explicit Grid(const mmv_grid& grid) : zyx(grid.zyx != 0) {
    for (int axis = 0; axis < 3; ++axis) {
      origin[axis] = float(grid.origin[axis]);
      size[axis] = float(grid.size[axis]);
      shape[axis] = int32_t(grid.shape[axis]);
    }
  }

  // In cells. Multiplying by a reciprocal would move points that lie on a face.
  template <class T>
  MMV_HD Wide<T> position(const T* point, int axis) const {
    return (widen(point[axis]) - origin[axis]) / size[axis];
  }

  // Compared as floats: converting NaN or 1e30 to an integer differs between processors.
  template <class T>
  MMV_HD Cell cell_of(const T* point) const {
    const Wide<T> x = position(point, 0), y = position(point, 1), z = position(point, 2);
    const bool inside =
        (x >= 0) & (x < shape[0]) & (y >= 0) & (y < shape[1]) & (z >= 0) & (z < shape[2]);
    return inside ? Cell{int32_t(x), int32_t(y), int32_t(z)} : no_cell();
  }

  MMV_HD uint64_t linear_index(Cell cell) const {
    return (uint64_t(cell.z) * shape[1] + cell.y) * shape[0] + cell.x;
  }

  MMV_HD void write_coors(int32_t* row, int columns, int32_t sample, Cell cell) const {
    if (columns == 4) *row++ = sample;
    row[0] = zyx ? cell.z : cell.x;
    row[1] = cell.y;
    row[2] = zyx ? cell.x : cell.z;
  }
};

}  // namespace mmvoxel

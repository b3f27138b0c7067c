// The eight voxels around each point, and their interpolation weights.
#pragma once

#include "point_voxel/coord_table.h"
#include "voxelize/batch.h"
#include "voxelize/grid.h"

namespace mmvoxel {

template <class T>
struct TrilinearWeights {
  using W = Wide<T>;
  Grid grid;
  Batch batch;
  CoordTable voxels;
  bool centred;
  int32_t* neighbours;
  W* weights;

  MMV_HD void operator()(int64_t i) const {
    const Cloud cloud = batch.cloud_of(i);
    const T* point = batch.point<T>(cloud, i);
    const bool dropped = grid.cell_of(point).dropped();
    int32_t low[3];
    W upper_share[3];
    for (int axis = 0; axis < 3; ++axis) {
      const W position = dropped ? 0 : grid.position(point, axis) - (centred ? W(0.5) : 0);
      low[axis] = position < 0 ? -1 : int32_t(position);
      upper_share[axis] = position - low[axis];
    }
    W shares[8], total = 0;
    for (int tap = 0; tap < 8; ++tap) {
      const int dx = tap >> 2, dy = tap >> 1 & 1, dz = tap & 1;
      const Cell cell{low[0] + dx, low[1] + dy, low[2] + dz};
      int32_t coord[4];
      grid.write_coors(coord, batch.coor_columns, cloud.sample, cell);
      const int32_t row = dropped || (cell.x | cell.y | cell.z) < 0 ? -1 : voxels.find(coord);
      neighbours[i * 8 + tap] = row;
      shares[tap] = row < 0 ? 0
                            : (dx ? upper_share[0] : 1 - upper_share[0]) *
                                  (dy ? upper_share[1] : 1 - upper_share[1]) *
                                  (dz ? upper_share[2] : 1 - upper_share[2]);
      total += shares[tap];
    }
    for (int tap = 0; tap < 8; ++tap) weights[i * 8 + tap] = total > 0 ? shares[tap] / total : 0;
  }
};

template <class Executor>
void launch_trilinear_weights(Executor& executor, Workspace workspace, mmv_trilinear_args& args) {
  const Batch batch(*args.clouds, workspace);
  const CoordTable voxels(workspace, CoorRows{args.coors, batch.coor_columns}, args.rows);
  workspace.require();
  batch.upload(executor, *args.clouds);
  build_coord_table(executor, voxels);
  with_dtype(args.clouds->dtype, [&](auto element) {
    using T = Plain<decltype(element)>;
    executor.for_each(point_count(*args.clouds),
                      TrilinearWeights<T>{Grid(*args.grid), batch, voxels, args.centred != 0,
                                          args.neighbours, static_cast<Wide<T>*>(args.weights)});
  });
}

}  // namespace mmvoxel

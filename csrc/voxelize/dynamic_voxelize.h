// Each point's cell.
#pragma once

#include "voxelize/batch.h"
#include "voxelize/grid.h"

namespace mmvoxel {

template <class T>
struct WritePointCells {
  Grid grid;
  Batch batch;
  int32_t* coors;

  MMV_HD void operator()(int64_t i) const {
    const Cloud cloud = batch.cloud_of(i);
    grid.write_coors(coors + i * batch.coor_columns, batch.coor_columns, cloud.sample,
                     grid.cell_of(batch.point<T>(cloud, i)));
  }
};

template <class Executor>
void launch_dynamic_voxelize(Executor& executor, Workspace workspace,
                             mmv_dynamic_voxelize_args& args) {
  const Batch batch(*args.clouds, workspace);
  workspace.require();
  batch.upload(executor, *args.clouds);
  with_dtype(args.clouds->dtype, [&](auto element) {
    executor.for_each(point_count(*args.clouds), WritePointCells<Plain<decltype(element)>>{
                                                     Grid(*args.grid), batch, args.coors});
  });
}

}  // namespace mmvoxel

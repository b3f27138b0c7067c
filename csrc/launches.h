// Every launch sequence.
#pragma once

#include "boxes/box_overlaps.h"
#include "boxes/nms.h"
#include "convolution/implicit_gemm.h"
#include "convolution/weight_gradient.h"
#include "neighbours/neighbours_write.h"
#include "point_voxel/rows.h"
#include "point_voxel/trilinear.h"
#include "pooling/max_pool.h"
#include "scatter/scatter.h"
#include "voxelize/dynamic_voxelize.h"
#include "voxelize/voxelize_write.h"

// The ops for which the CPU runs the same launch sequence as CUDA.
#define MMV_SHARED_OPS(X)                  \
  X(scatter_plan, mmv_scatter_args)        \
  X(scatter_write, mmv_scatter_args)       \
  X(max_backward, mmv_max_backward_args)   \
  X(gather_rows, mmv_rows_args)            \
  X(scatter_rows, mmv_rows_args)           \
  X(row_products, mmv_row_products_args)   \
  X(trilinear_weights, mmv_trilinear_args) \
  X(neighbours_plan, mmv_neighbours_args)  \
  X(neighbours_write, mmv_neighbours_args) \
  X(max_pool, mmv_pool_args)               \
  X(max_pool_backward, mmv_pool_args)      \
  X(box_overlaps, mmv_box_overlaps_args)   \
  X(nms, mmv_nms_args)

#include "point_voxel/row_products.h"
#include "point_voxel/rows.h"
#include "point_voxel/trilinear.h"
#include "runtime/launch.h"

MMV_LAUNCH(gather_rows)
MMV_LAUNCH(scatter_rows)
MMV_LAUNCH(row_products)
MMV_LAUNCH(trilinear_weights)

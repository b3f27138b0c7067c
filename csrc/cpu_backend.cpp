// The ops that share their launch sequence with CUDA. The others have files of their own.
#include "backends.h"
#include "launches.h"
#include "runtime/cpu/executor.h"

namespace mmvoxel {
namespace cpu {

MMV_LAUNCH_ON_EXECUTOR(scatter_plan, mmv_scatter_args)
MMV_LAUNCH_ON_EXECUTOR(scatter_write, mmv_scatter_args)
MMV_LAUNCH_ON_EXECUTOR(max_backward, mmv_max_backward_args)
MMV_LAUNCH_ON_EXECUTOR(gather_rows, mmv_rows_args)
MMV_LAUNCH_ON_EXECUTOR(scatter_rows, mmv_rows_args)
MMV_LAUNCH_ON_EXECUTOR(trilinear_weights, mmv_trilinear_args)
MMV_LAUNCH_ON_EXECUTOR(submanifold_table, mmv_neighbours_args)
MMV_LAUNCH_ON_EXECUTOR(strided_plan, mmv_neighbours_args)
MMV_LAUNCH_ON_EXECUTOR(strided_write, mmv_neighbours_args)

}  // namespace cpu
}  // namespace mmvoxel

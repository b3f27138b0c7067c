// The device backend: launch sequences on the CUDA executor. The two convolution ops take as long
// to compile as all the rest, so they have files of their own.
#include "backends.h"
#include "launches.h"
#include "runtime/cuda/executor.cuh"

namespace mmvoxel {
namespace device {

MMV_SHARED_OPS(MMV_LAUNCH_ON_EXECUTOR)
MMV_LAUNCH_ON_EXECUTOR(dynamic_voxelize, mmv_dynamic_voxelize_args)
MMV_LAUNCH_ON_EXECUTOR(voxelize_plan, mmv_voxelize_args)
MMV_LAUNCH_ON_EXECUTOR(voxelize_write, mmv_voxelize_args)

int version() { return CUDART_VERSION; }
const char* architectures() { return MMV_CUDA_ARCHITECTURES; }

}  // namespace device
}  // namespace mmvoxel

// The device backend: every launch sequence on the CUDA executor.
#include "backends.h"
#include "launches.h"
#include "runtime/cuda/executor.cuh"

namespace mmvoxel {
namespace device {

MMV_DEVICE_OPS(MMV_LAUNCH_ON_EXECUTOR)

int version() { return CUDART_VERSION; }
const char* architectures() { return MMV_CUDA_ARCHITECTURES; }

}  // namespace device
}  // namespace mmvoxel

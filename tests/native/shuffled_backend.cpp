// Takes the CPU backend's place, so that the Python tests reach the CUDA kernels with CPU tensors.
#include "backends.h"
#include "host_executor.h"
#include "launches.h"

namespace mmvoxel {
namespace cpu {

using Executor = HostExecutor<1>;
MMV_DEVICE_OPS(MMV_LAUNCH_ON_EXECUTOR)

}  // namespace cpu
}  // namespace mmvoxel

extern "C" MMV_EXPORT int mmv_device_waits() { return mmvoxel::device_waits; }

// Takes the CPU backend's place, so that the Python tests reach the CUDA kernels with CPU tensors.
#include "backends.h"
#include "host_executor.h"
#include "launches.h"

namespace mmvoxel {
namespace cpu {

using Executor = HostExecutor<1>;
MMV_OPS(MMV_LAUNCH_ON_EXECUTOR)

}  // namespace cpu
}  // namespace mmvoxel

extern "C" {
MMV_EXPORT int mmv_device_waits() { return int(mmvoxel::device_waits); }
MMV_EXPORT int mmv_device_launches() { return int(mmvoxel::device_launches); }
MMV_EXPORT int mmv_device_mmas() { return int(mmvoxel::emulator::mma_count()); }
MMV_EXPORT void mmv_emulate(int multiprocessors, int tensor_cores) {
  mmvoxel::device_multiprocessors = multiprocessors;
  mmvoxel::emulator::settings.tensor_cores = tensor_cores;
}
}

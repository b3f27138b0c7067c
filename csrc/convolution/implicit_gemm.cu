#include "backends.h"
#include "convolution/implicit_gemm.h"
#include "runtime/cuda/executor.cuh"

namespace mmvoxel {
namespace device {

MMV_LAUNCH_ON_EXECUTOR(convolve, mmv_convolution_args)

}  // namespace device
}  // namespace mmvoxel

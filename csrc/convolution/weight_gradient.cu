#include "backends.h"
#include "convolution/weight_gradient.h"
#include "runtime/cuda/executor.cuh"

namespace mmvoxel {
namespace device {

MMV_LAUNCH_ON_EXECUTOR(weight_gradient, mmv_convolution_args)

}  // namespace device
}  // namespace mmvoxel

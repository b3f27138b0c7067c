#include "convolution/launch_convolve.h"
#include "runtime/launch.h"

MMV_LAUNCH_ON_CUDA(convolve)

#if MMV_RUNS_CUDA_KERNELS
std::vector<char> mmvoxel::MMV_BACKEND::pack_layer(const mmv_convolution_args& args) {
  return pack_on_host(args);
}

void mmvoxel::MMV_BACKEND::convolve_packed(mmv_context& context, const mmv_convolution_args& args,
                                           const PackedLayer& layer) {
  Executor executor(context);
  launch_product(executor, Workspace(context), args, layer);
}
#endif

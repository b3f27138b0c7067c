#include "convolution/implicit_gemm.h"
#include "runtime/launch.h"

MMV_LAUNCH_ON_CUDA(convolve)

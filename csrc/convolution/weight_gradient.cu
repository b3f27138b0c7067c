#include "convolution/weight_gradient.h"
#include "runtime/launch.h"

MMV_LAUNCH_ON_CUDA(weight_gradient)

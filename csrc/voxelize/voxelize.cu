#include "runtime/launch.h"
#include "voxelize/dynamic_voxelize.h"
#include "voxelize/voxelize_write.h"

MMV_LAUNCH_ON_CUDA(dynamic_voxelize)
MMV_LAUNCH_ON_CUDA(voxelize_plan)
MMV_LAUNCH_ON_CUDA(voxelize_write)

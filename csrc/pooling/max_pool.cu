#include "pooling/max_pool.h"
#include "runtime/launch.h"

MMV_LAUNCH(max_pool)
MMV_LAUNCH(max_pool_backward)

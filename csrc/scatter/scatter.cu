#include "runtime/launch.h"
#include "scatter/scatter.h"

MMV_LAUNCH(scatter_plan)
MMV_LAUNCH(scatter_write)
MMV_LAUNCH(max_backward)

#include "neighbours/neighbours_write.h"
#include "runtime/launch.h"

MMV_LAUNCH(neighbours_plan)
MMV_LAUNCH(neighbours_write)

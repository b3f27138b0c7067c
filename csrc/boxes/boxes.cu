#include "boxes/box_overlaps.h"
#include "boxes/nms.h"
#include "runtime/launch.h"

MMV_LAUNCH(box_overlaps)
MMV_LAUNCH(nms)

#include "boxes/box_overlaps.h"
#include "boxes/nms.h"
#include "boxes/order_corners.h"
#include "boxes/soft_nms.h"
#include "runtime/launch.h"

MMV_LAUNCH(box_overlaps)
MMV_LAUNCH(nms)
MMV_LAUNCH(soft_nms)
MMV_LAUNCH(order_corners)

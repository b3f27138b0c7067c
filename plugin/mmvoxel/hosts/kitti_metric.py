"""mmdet3d's KITTI metric where numba has no CUDA, which its box overlaps are written in."""

from __future__ import annotations

import sys
from types import ModuleType

import numpy as np
import torch

# Of mmdet3d 1.0, and of later versions.
_MODULES = (
    "mmdet3d.core.evaluation.kitti_utils.rotate_iou",
    "mmdet3d.evaluation.functional.kitti_utils.rotate_iou",
)


def rotated_overlaps(
    boxes: np.ndarray, query_boxes: np.ndarray, criterion: int = -1, device_id: int = 0
) -> np.ndarray:
    """(N, K) from (N, 5) and (K, 5) boxes of x, y, two sides and an angle.

    By `criterion`, the shared area is divided by the union (-1), by the query box (0), by the
    box (1), or by nothing.
    """
    from mmcv.ops import box_iou_rotated

    if not (len(boxes) and len(query_boxes)):
        return np.zeros((len(boxes), len(query_boxes)), dtype=boxes.dtype)
    first, second = (torch.tensor(each, dtype=torch.float32) for each in (boxes, query_boxes))
    iou = box_iou_rotated(first, second, clockwise=False).numpy()
    areas, query_areas = boxes[:, 2:3] * boxes[:, 3:4], query_boxes[:, 2] * query_boxes[:, 3]
    shared = iou * (areas + query_areas) / (1 + iou)
    found = iou if criterion == -1 else shared / {0: query_areas, 1: areas}.get(criterion, 1)
    return found.astype(boxes.dtype)


def let_it_run_without_cuda() -> None:
    from numba import cuda

    if not cuda.is_available():
        for name in _MODULES:
            stand_in = ModuleType(name)
            vars(stand_in)["rotate_iou_gpu_eval"] = rotated_overlaps
            sys.modules.setdefault(name, stand_in)

"""Box overlaps and NMS. Each project has its own columns for a box."""

from __future__ import annotations

import re
from functools import partial
from typing import Any, Callable

import numpy as np
import torch
from torch import Tensor

from ... import ops
from ..._native.abi import INTERSECTION, IOF, IOU
from ...ops.boxes import as_boxes, as_clockwise, box_overlaps, footprints
from ...ops.suppression import keep_in_order
from ...other_packages import version_of
from ..compiled import Extension
from ..shims import Functions, Shim, by_name

AsRotated = Callable[[Tensor], Tensor]  # to the (N, 5) boxes of `ops.box_iou_rotated`


def _from_corners(boxes: Tensor, sign: int = 1) -> Tensor:
    """x1, y1, x2, y2 before it is turned, and an angle that turns +x towards +y, by `sign`."""
    low, high, angle = as_boxes("boxes", boxes, 5).split(2, dim=1)
    return torch.cat([(low + high) / 2, high - low, sign * angle], 1)


def _upright(boxes: Tensor) -> Tensor:
    return boxes[:, :4]


def _turn_of(extension: Extension) -> int:
    """The sign of a fork's angles: -1 in mmdet3d 0.x, and 1 from 1.0.0rc0."""
    found = re.search(r"new_x=[^;]*angle_cos([+-])", extension.source("src/iou3d_kernel.cu"))
    if found:
        return 1 if found[1] == "-" else -1
    return 1 if (version_of("mmdet3d") or "").startswith("1.") else -1


def _from_3d(boxes: Tensor) -> Tensor:
    """OpenPCDet's and mmcv's, which are those of `ops.boxes_iou3d`."""
    return footprints(as_boxes("boxes", boxes, 7))


def _from_either(boxes: Tensor) -> Tensor:
    """mmcv kept a function's name when it went from corners to 3D boxes."""
    return _from_corners(boxes) if boxes.shape[-1] == 5 else _from_3d(boxes)


def _overlaps(
    rotated: AsRotated,
    measure: int,
    first: Tensor,
    second: Tensor,
    found: Tensor,
    aligned: bool = False,
) -> None:
    found.copy_(box_overlaps(rotated(first), rotated(second), measure, aligned).view(found.shape))


def _without_yaw(boxes: Tensor) -> Tensor:
    centres, sizes, _ = _from_3d(boxes).split(2, dim=1)
    return torch.cat([centres - sizes / 2, centres + sizes / 2], 1)


def _nms(convert: AsRotated, boxes: Tensor, keep: Tensor, threshold: float, *device: object) -> int:
    """Into the first rows of `keep`, which may be on another device."""
    boxes = convert(boxes)
    kept = keep_in_order(boxes, boxes.shape[1], threshold)
    keep[: len(kept)] = kept
    return len(kept)


def _mmcv_nms3d(
    convert: AsRotated, boxes: Tensor, keep: Tensor, count: Tensor, nms_overlap_thresh: float
) -> None:
    count.fill_(_nms(convert, boxes, keep, nms_overlap_thresh))


def box_iou_rotated(
    first: Tensor, second: Tensor, ious: Tensor, mode_flag: int, aligned: bool
) -> None:
    _overlaps(lambda boxes: boxes[:, :5], IOF if mode_flag else IOU, first, second, ious, aligned)


def nms_rotated(
    boxes: Tensor, scores: Tensor, order: Tensor, in_order: Tensor, *rest: Any
) -> Tensor:
    """As in mmcv, labels play no part, and only the CPU drops a box at exactly the threshold."""
    threshold = rest[-2]  # mmcv 2 passes the labels before it
    return order[keep_in_order(in_order[:, :5], 5, threshold, inclusive=not boxes.is_cuda)]


def kitti_overlaps(
    boxes: np.ndarray, query_boxes: np.ndarray, criterion: int = -1, device_id: int = 0
) -> np.ndarray:
    """(N, K) from (N, 5) and (K, 5) boxes of x, y, two sides and an angle.

    By `criterion`, the shared area is divided by the union (-1), by the query box (0), by the
    box (1), or by nothing.
    """
    first, second = (as_clockwise(torch.tensor(x).double(), False) for x in (boxes, query_boxes))
    if criterion == 0:
        found = box_overlaps(second, first, IOF).t()
    else:
        found = box_overlaps(first, second, {-1: IOU, 1: IOF}.get(criterion, INTERSECTION))
    return found.numpy().astype(boxes.dtype)


def _probe_overlaps(row: list[float], functions: Functions, device: torch.device) -> Tensor:
    box, overlap = torch.tensor([row], device=device), torch.zeros(1, 1, device=device)
    functions["boxes_overlap_bev_gpu"](box, box, overlap)
    return overlap


def _probe_mmcv(functions: Functions, device: torch.device) -> Tensor:
    boxes = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 2], [5, 5, 6, 6]], device=device)
    return functions["nms"](boxes, boxes.new_tensor([1, 3, 2]), iou_threshold=0.5, offset=0)


def _iou3d(rotated: AsRotated, upright: AsRotated) -> Functions:
    return {
        "boxes_overlap_bev_gpu": partial(_overlaps, rotated, INTERSECTION),
        "boxes_iou_bev_gpu": partial(_overlaps, rotated, IOU),
        "nms_gpu": partial(_nms, rotated),
        "nms_normal_gpu": partial(_nms, upright),
    }


def _of_fork(sign: int) -> Shim:
    functions = _iou3d(partial(_from_corners, sign=sign), _upright)
    probe = partial(_probe_overlaps, [0.0, 0, 1, 2, 0])
    return Shim("iou3d_cuda", _ABOUT, functions, (), probe, fits=lambda x: _turn_of(x) == sign)


_ABOUT = "rotated IoU and NMS"
_PCDET_ON_CPU: Functions = {
    "boxes_iou_bev_cpu": partial(_overlaps, _from_3d, IOU),
    "boxes_aligned_iou_bev_cpu": partial(_overlaps, _from_3d, IOU, aligned=True),
}
_IN_PCDET: Functions = {
    **_iou3d(_from_3d, _without_yaw),
    **_PCDET_ON_CPU,
    "boxes_aligned_overlap_bev_gpu": partial(_overlaps, _from_3d, INTERSECTION, aligned=True),
    "paired_boxes_overlap_bev_gpu": partial(_overlaps, _from_3d, INTERSECTION, aligned=True),
}
_MMCV_ON_CPU = by_name(box_iou_rotated, ops.nms, nms_rotated)
_IN_MMCV: Functions = {
    **_MMCV_ON_CPU,
    "iou3d_boxes_overlap_bev_forward": partial(_overlaps, _from_either, INTERSECTION),
    # Up to mmcv 1.5.1, and the last in 1.5.2 alone, where it is an IoU from above.
    "iou3d_boxes_iou_bev_forward": partial(_overlaps, _from_corners, IOU),
    "iou3d_nms_forward": partial(_mmcv_nms3d, _from_corners),
    "iou3d_nms_normal_forward": partial(_mmcv_nms3d, _upright),
    "iou3d_boxes_iou3d_forward": partial(_overlaps, _from_3d, IOU),
    "iou3d_nms3d_forward": partial(_mmcv_nms3d, _from_3d),
    "iou3d_nms3d_normal_forward": partial(_mmcv_nms3d, _without_yaw),
}
SHIMS = [
    *map(_of_fork, (-1, 1)),
    Shim("iou3d_nms_cuda", _ABOUT, _IN_PCDET, _PCDET_ON_CPU, partial(_probe_overlaps, [1.0] * 7)),
    Shim("_ext", _ABOUT, _IN_MMCV, _MMCV_ON_CPU, _probe_mmcv),
]

"""Box overlaps and NMS. Each project has its own columns for a box."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._native import abi
from ..._native.abi import INTERSECTION, IOF, IOU
from ...checks import check_shape
from ...ops.boxes import as_clockwise, box_overlaps, overlaps_call, widened
from ...ops.suppression import best_first, kept_rows, nms_call
from ...other_packages import version_of
from ..batches import run_into
from ..compiled import Extension
from ..shims import Functions, Shim, by_name


def _turn_of(extension: Extension) -> int:
    """The sign of a fork's angles: -1 in mmdet3d 0.x, and 1 from 1.0.0rc0."""
    found = re.search(r"new_x=[^;]*angle_cos([+-])", extension.source("src/iou3d_kernel.cu"))
    if found:
        return 1 if found[1] == "-" else -1
    return 1 if (version_of("mmdet3d") or "").startswith("1.") else -1


def _overlaps(
    layout: int | None,
    measure: int,
    first: Tensor,
    second: Tensor,
    found: Tensor,
    aligned: bool = False,
) -> None:
    if layout is None:  # mmcv kept a function's name when it went from corners to 3D boxes
        layout = abi.XYXYR if first.shape[-1] == 5 else abi.XYZLWHR
    first = widened(first)
    call = overlaps_call(first, second.to(first.dtype), layout, measure, aligned)
    run_into(call, overlaps=found.view(first.shape[0], call.sizes["width"]))


def _kept(boxes: Tensor, layout: int, threshold: float, **given: Any) -> Tensor:
    return nms_call(widened(boxes), layout, threshold, **given).result("kept")


def _nms(layout: int, boxes: Tensor, keep: Tensor, threshold: float, *device: object) -> int:
    """Into the first rows of `keep`, which may be on another device."""
    boxes = boxes[:, :4] if layout == abi.XYXY else boxes
    kept = kept_rows(_kept(boxes, layout, threshold).to(keep.device))
    keep[: len(kept)] = kept
    return len(kept)


def _mmcv_nms3d(
    layout: int, boxes: Tensor, keep: Tensor, count: Tensor, nms_overlap_thresh: float
) -> None:
    count.fill_(_nms(layout, boxes, keep, nms_overlap_thresh))


def _rotated(boxes: Tensor) -> Tensor:
    """A score or a label may follow a box."""
    return boxes if boxes.shape[-1] == 5 else boxes[:, :5]


def box_iou_rotated(
    first: Tensor, second: Tensor, ious: Tensor, mode_flag: int, aligned: bool
) -> None:
    _overlaps(
        abi.XYWHR, IOF if mode_flag else IOU, _rotated(first), _rotated(second), ious, aligned
    )


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int = 0) -> Tensor:
    check_shape("scores", scores, boxes.shape[:1], boxes)
    order = best_first(scores)
    kept = _kept(boxes.index_select(0, order), abi.XYXY, iou_threshold, offset=offset)
    return order.index_select(0, kept_rows(kept))


def nms_rotated(
    boxes: Tensor, scores: Tensor, order: Tensor, in_order: Tensor, *rest: Any
) -> Tensor:
    """As in mmcv, labels play no part, and only the CPU drops a box at exactly the threshold."""
    threshold = rest[-2]  # mmcv 2 passes the labels before it
    kept = _kept(_rotated(in_order), abi.XYWHR, threshold, inclusive=not boxes.is_cuda)
    return order.index_select(0, kept_rows(kept))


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


def _iou3d(rotated: int, upright: int) -> Functions:
    return {
        "boxes_overlap_bev_gpu": partial(_overlaps, rotated, INTERSECTION),
        "boxes_iou_bev_gpu": partial(_overlaps, rotated, IOU),
        "nms_gpu": partial(_nms, rotated),
        "nms_normal_gpu": partial(_nms, upright),
    }


def _of_fork(sign: int) -> Shim:
    functions = _iou3d(abi.XYXYR if sign == 1 else abi.XYXY_MINUS_R, abi.XYXY)
    probe = partial(_probe_overlaps, [0.0, 0, 1, 2, 0])
    return Shim("iou3d_cuda", _ABOUT, functions, (), probe, fits=lambda x: _turn_of(x) == sign)


_ABOUT = "rotated IoU and NMS"
_PCDET_ON_CPU: Functions = {
    "boxes_iou_bev_cpu": partial(_overlaps, abi.XYZLWHR, IOU),
    "boxes_aligned_iou_bev_cpu": partial(_overlaps, abi.XYZLWHR, IOU, aligned=True),
}
_IN_PCDET: Functions = {
    **_iou3d(abi.XYZLWHR, abi.XYZLWH_WITHOUT_R),
    **_PCDET_ON_CPU,
    "boxes_aligned_overlap_bev_gpu": partial(_overlaps, abi.XYZLWHR, INTERSECTION, aligned=True),
    "paired_boxes_overlap_bev_gpu": partial(_overlaps, abi.XYZLWHR, INTERSECTION, aligned=True),
}
_MMCV_ON_CPU = by_name(box_iou_rotated, nms, nms_rotated)
_IN_MMCV: Functions = {
    **_MMCV_ON_CPU,
    "iou3d_boxes_overlap_bev_forward": partial(_overlaps, None, INTERSECTION),
    # Up to mmcv 1.5.1, and the last in 1.5.2 alone, where it is an IoU from above.
    "iou3d_boxes_iou_bev_forward": partial(_overlaps, abi.XYXYR, IOU),
    "iou3d_nms_forward": partial(_mmcv_nms3d, abi.XYXYR),
    "iou3d_nms_normal_forward": partial(_mmcv_nms3d, abi.XYXY),
    "iou3d_boxes_iou3d_forward": partial(_overlaps, abi.XYZLWHR, IOU),
    "iou3d_nms3d_forward": partial(_mmcv_nms3d, abi.XYZLWHR),
    "iou3d_nms3d_normal_forward": partial(_mmcv_nms3d, abi.XYZLWH_WITHOUT_R),
}
SHIMS = [
    *map(_of_fork, (-1, 1)),
    Shim("iou3d_nms_cuda", _ABOUT, _IN_PCDET, _PCDET_ON_CPU, partial(_probe_overlaps, [1.0] * 7)),
    Shim("_ext", _ABOUT, _IN_MMCV, _MMCV_ON_CPU, _probe_mmcv),
]

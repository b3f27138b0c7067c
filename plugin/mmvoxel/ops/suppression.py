"""Non-maximum suppression of upright, rotated and 3D boxes."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from .._native import abi
from .._native.launch import Call
from .._native.operator import data_dependent_size, define
from ..checks import check_floats, check_shape, check_size
from .boxes import COLUMNS, as_boxes, as_clockwise, footprints, widened

MAX_BOXES = 2**20  # on a GPU, the time is quadratic if few overlap
BATCH = 2**14  # a GPU compares this many with each other at once, in 32 MB


def nms_call(
    boxes: Tensor, layout: int, threshold: float, batch: int = BATCH, **given: Any
) -> Call:
    """For boxes that are sorted. Its result is "kept", for `kept_rows`."""
    if not threshold >= 0:
        raise ValueError(f"iou_threshold is {threshold!r}, but it must be a number from 0")
    call = Call("nms", boxes.device, layout=layout, columns=COLUMNS[layout], boxes=boxes, **given)
    check_size("boxes", boxes.shape[0], MAX_BOXES)
    call.set(threshold=threshold, batch=batch, slots=boxes.shape[0] + 1)
    return call


def kept_rows(kept: Tensor) -> Tensor:
    """On a GPU, this is the one wait."""
    return kept[: int(kept[-1])]


@define(lambda boxes, *unused: boxes.new_empty(data_dependent_size()).long(), waits=True)
def _nms(boxes: Tensor, threshold: float, inclusive: bool, offset: float) -> Tensor:
    layout = abi.XYWHR if boxes.shape[-1] == 5 else abi.XYXY
    call = nms_call(boxes, layout, threshold, inclusive=inclusive, offset=offset)
    return kept_rows(call.result("kept"))


def best_first(scores: Tensor) -> Tensor:
    wide = widened(scores)  # torch 1.9 cannot sort bfloat16
    return wide.sort(stable=True, dim=0, descending=True).indices


def keep_best(
    boxes: Tensor, scores: Tensor, threshold: float, inclusive: bool = False, offset: float = 0
) -> Tensor:
    """The rows that NMS keeps of checked boxes, which are (N, 4) upright or (N, 5) rotated."""
    check_floats("scores", scores)
    check_shape("scores", scores, boxes.shape[:1], boxes)
    order = best_first(scores.detach())
    return order[_nms(boxes[order], float(threshold), inclusive, float(offset))]


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int = 0) -> Tensor:
    """Keeps each upright box, best first, unless its IoU with a kept one is above a threshold.

    Args:
        boxes: (N, 4) of x1, y1, x2, y2.
        scores: (N,). Of equal scores, the earlier box comes first.
        iou_threshold: a box at exactly this IoU is kept.
        offset: 0, or 1 to count both end pixels in a side's length.

    Returns:
        (K,) int64: the rows that mmcv's op of this name keeps, by falling score.

    Example:
        >>> from mmvoxel import ops
        >>> boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3], [5, 5, 6, 6]])
        >>> ops.nms(boxes, torch.tensor([0.8, 0.9, 0.1]), 0.5).tolist()
        [1, 2]
    """
    if offset not in (0, 1):
        raise ValueError(f"offset is {offset!r}, but it must be 0 or 1")
    return keep_best(as_boxes("boxes", boxes, 4), scores, iou_threshold, offset=offset)


def nms_rotated(
    boxes: Tensor, scores: Tensor, iou_threshold: float, clockwise: bool = True
) -> Tensor:
    """Keeps each rotated box, best first, unless its IoU with a kept one reaches a threshold.

    Args:
        boxes: (N, 5), as for `box_iou_rotated`.
        scores: (N,). Of equal scores, the earlier box comes first.
        iou_threshold: a box at exactly this IoU is dropped, as by mmcv on the CPU.
        clockwise: as for `box_iou_rotated`.

    Returns:
        (K,) int64: the rows that are kept, by falling score.

    Example:
        >>> from mmvoxel import ops
        >>> boxes = torch.tensor([[0.0, 0, 4, 1, 0], [0, 0, 4, 1, 0.1], [0, 0, 4, 1, 1.5]])
        >>> ops.nms_rotated(boxes, torch.tensor([0.9, 0.8, 0.7]), 0.5).tolist()
        [0, 2]
    """
    boxes = as_clockwise(as_boxes("boxes", boxes, 5), clockwise)
    return keep_best(boxes, scores, iou_threshold, inclusive=True)


def nms3d(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """NMS of 3D boxes by their IoU from above. As in mmcv's op of this name, z plays no part.

    Args:
        boxes: (N, 7), as for `boxes_iou3d`.
        scores: (N,). Of equal scores, the earlier box comes first.
        iou_threshold: a box at exactly this IoU is kept.

    Returns:
        (K,) int64: the rows that are kept, by falling score.

    Example:
        >>> from mmvoxel import ops
        >>> boxes = torch.tensor([[0.0, 0, 0, 4, 2, 2, 0], [0, 0, 9, 4, 2, 2, 0.1]])
        >>> ops.nms3d(boxes, torch.tensor([0.5, 0.9]), 0.5).tolist()
        [1]
    """
    return keep_best(footprints(as_boxes("boxes", boxes, 7)), scores, iou_threshold)

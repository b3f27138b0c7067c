"""Non-maximum suppression of upright, rotated and 3D boxes."""

from __future__ import annotations

from torch import Tensor

from .._native.arguments import wide_dtype
from .._native.launch import Call
from .._native.operator import data_dependent_size, define
from ..checks import check_floats, check_shape, check_size
from .boxes import as_boxes, as_clockwise, footprints

MAX_BOXES = 2**20  # the time is quadratic if few overlap


@define(lambda boxes, *unused: boxes.new_empty(data_dependent_size()).long(), waits=True)
def _nms(boxes: Tensor, threshold: float, inclusive: bool, offset: float) -> Tensor:
    rotated = boxes.shape[-1] == 5
    call = Call("nms", boxes.device, rotated=rotated, columns=5 if rotated else 4, boxes=boxes)
    call.set(inclusive=inclusive, threshold=threshold, offset=offset)
    return call.result("kept")[: call.struct.kept_count].long()


def keep_in_order(
    boxes: Tensor, columns: int, threshold: float, inclusive: bool = False, offset: float = 0
) -> Tensor:
    """The rows that NMS keeps of sorted boxes, which are (N, 4) upright or (N, 5) rotated."""
    boxes = as_boxes("boxes", boxes, columns)
    check_size("boxes", boxes.shape[0], MAX_BOXES)
    if not threshold >= 0:
        raise ValueError(f"iou_threshold is {threshold!r}, but it must be a number from 0")
    return _nms(boxes, float(threshold), inclusive, float(offset))


def keep_best(
    boxes: Tensor, scores: Tensor, threshold: float, inclusive: bool = False, offset: float = 0
) -> Tensor:
    """`keep_in_order`, by falling score."""
    check_floats("scores", scores)
    check_shape("scores", scores, boxes.shape[:1], boxes)
    wide = scores.detach().to(wide_dtype(scores.dtype))  # torch 1.9 cannot sort bfloat16
    order = wide.sort(stable=True, dim=0, descending=True).indices
    return order[keep_in_order(boxes[order], boxes.shape[1], threshold, inclusive, offset)]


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

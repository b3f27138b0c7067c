"""The overlaps of rotated and 3D boxes."""

from __future__ import annotations

import torch
from torch import Tensor

from .._native import abi
from .._native.arguments import empty, wide_dtype
from .._native.launch import Call
from .._native.operator import define
from ..checks import check_floats, check_shape, check_size

MAX_PAIRS = 2**32
COLUMNS = {
    abi.XYXY: 4,
    **dict.fromkeys([abi.XYWHR, abi.XYXYR, abi.XYXY_MINUS_R], 5),
    **dict.fromkeys([abi.XYZLWHR, abi.XYZLWH_WITHOUT_R], 7),
}


def widened(values: Tensor) -> Tensor:
    """In float32 or float64, which are all that the box kernels take."""
    return values.float() if values.dtype in (torch.float16, torch.bfloat16) else values


def as_boxes(name: str, boxes: Tensor, columns: int, like: Tensor | None = None) -> Tensor:
    """Checks them, and gives them detached, in the dtype that `like` is computed in."""
    check_floats(name, boxes)
    like = boxes if like is None else like
    check_shape(name, boxes, (None, columns), like)
    check_size(name, boxes.shape[0])
    return boxes.detach().to(wide_dtype(like.dtype))


def as_clockwise(boxes: Tensor, clockwise: bool) -> Tensor:
    """(N, 5) boxes with angles that turn +x towards +y, which mmcv calls clockwise."""
    return boxes if clockwise else torch.cat([boxes[:, :4], -boxes[:, 4:]], 1)


def footprints(boxes: Tensor) -> Tensor:
    """The (N, 5) rotated boxes under (N, 7) boxes."""
    return torch.cat([boxes[:, :2], boxes[:, 3:5], boxes[:, 6:]], 1)


def overlaps_call(first: Tensor, second: Tensor, layout: int, measure: int, aligned: bool) -> Call:
    call = Call("box_overlaps", first.device, layout=layout, columns=COLUMNS[layout])
    call.set(first=first, second=second, measure=measure, aligned=aligned)
    if aligned:
        call.set(second_count=first.shape[0])
    call.set(width=1 if aligned else second.shape[0])
    return call


def _overlaps_shape(first: Tensor, second: Tensor, aligned: bool) -> tuple[int, ...]:
    return (first.shape[0],) if aligned else (first.shape[0], second.shape[0])


@define(lambda first, second, _, aligned: first.new_empty(_overlaps_shape(first, second, aligned)))
def _box_overlaps(first: Tensor, second: Tensor, measure: int, aligned: bool) -> Tensor:
    call = overlaps_call(first, second, abi.XYWHR, measure, aligned)
    found = empty(first.device, *_overlaps_shape(first, second, aligned), dtype=first.dtype)
    call.output("overlaps", into=found[:, None] if aligned else found)
    call.run()
    return found


def box_overlaps(first: Tensor, second: Tensor, measure: int, aligned: bool = False) -> Tensor:
    """Of (N, 5) and (M, 5) rotated boxes, by abi.IOU, IOF or INTERSECTION, in float32 or 64."""
    first = as_boxes("the first boxes", first, 5)
    second = as_boxes("the second boxes", second, 5, first)
    if aligned:
        check_shape("the second boxes", second, first.shape, first)
    else:
        check_size("pairs of boxes", first.shape[0] * second.shape[0], MAX_PAIRS)
    return _box_overlaps(first, second, measure, aligned)


def box_iou_rotated(
    bboxes1: Tensor,
    bboxes2: Tensor,
    mode: str = "iou",
    aligned: bool = False,
    clockwise: bool = True,
) -> Tensor:
    """How much rotated boxes overlap, as mmcv's op of this name gives it. It has no gradient.

    A box with no area, or with a value that is not finite, overlaps nothing.

    Args:
        bboxes1: (N, 5) of x, y, width, height, and an angle in radians.
        bboxes2: (M, 5), likewise.
        mode: "iou" divides the shared area by the union's, and "iof" by the first box's.
        aligned: whether to pair only boxes of the same row, so that M must be N.
        clockwise: True if a positive angle turns +x towards +y, as a lidar box's yaw does. That is
            clockwise in an image, where y points down.

    Returns:
        (N, M), or (N,) if aligned, in the dtype of `bboxes1`.

    Example:
        >>> from mmvoxel import ops
        >>> boxes = torch.tensor([[0.0, 0, 4, 2, 0], [0, 0, 2, 2, 0], [9, 9, 1, 1, 0.5]])
        >>> ops.box_iou_rotated(boxes[:1], boxes).tolist()
        [[1.0, 0.5, 0.0]]
    """
    if mode not in ("iou", "iof"):
        raise ValueError(f"mode is {mode!r}, but it must be 'iou' or 'iof'")
    first = as_boxes("bboxes1", bboxes1, 5)
    second = as_boxes("bboxes2", bboxes2, 5, first)
    measure = abi.IOU if mode == "iou" else abi.IOF
    found = box_overlaps(
        as_clockwise(first, clockwise), as_clockwise(second, clockwise), measure, aligned
    )
    return found.to(bboxes1.dtype)


def boxes_iou3d(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """The IoU of boxes that turn only about z, as mmcv's op of this name. It has no gradient.

    A box with no volume, or with a value that is not finite, overlaps nothing.

    Args:
        boxes_a: (N, 7) of x, y and z of the centre, the sizes along them, and the yaw in radians.
            mmdet3d's lidar boxes hold the z of the bottom, so add half of their height first.
        boxes_b: (M, 7), likewise.

    Returns:
        (N, M): the shared volume over the union's, in the dtype of `boxes_a`.

    Example:
        >>> from mmvoxel import ops
        >>> boxes = torch.tensor([[0.0, 0, 0, 4, 2, 2, 0], [0, 0, 0.5, 4, 2, 1, 0]])
        >>> ops.boxes_iou3d(boxes[:1], boxes).tolist()
        [[1.0, 0.5]]
    """
    a = as_boxes("boxes_a", boxes_a, 7)
    b = as_boxes("boxes_b", boxes_b, 7, a)
    areas = box_overlaps(footprints(a), footprints(b), abi.INTERSECTION)  # (N, M)
    # By columns, and in place, since a new matrix costs more than a pass over one.
    a, b = a.t()[:, :, None], b.t().contiguous()[:, None]  # (7, N, 1) and (7, 1, M)
    # From the distance between the centres, since a top and a bottom far from 0 would be rounded.
    reach = (a[2] - b[2]).abs_().neg_().add_(a[5] / 2).add_(b[5] / 2)
    shared = reach.clamp_(max=a[5]).clamp_(max=b[5]).clamp_(min=0).mul_(areas)
    union = areas.copy_(a[3:6].prod(0)).add_(b[3:6].prod(0)).sub_(shared)
    return shared.div_(union).nan_to_num_(0, 0, 0).clamp_(0, 1).to(boxes_a.dtype)

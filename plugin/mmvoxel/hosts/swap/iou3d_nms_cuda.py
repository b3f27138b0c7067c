"""`iou3d_nms_cuda` of OpenPCDet. Its boxes are those of `ops.boxes_iou3d`, as are mmcv's."""

from __future__ import annotations

import functools

import torch
from torch import Tensor

from ..._native import abi
from ...ops.boxes import as_boxes, box_overlaps, footprints
from ...ops.suppression import keep_in_order
from .offer import Functions, Offer, write_kept


def write_overlaps(
    measure: int, aligned: bool, first: Tensor, second: Tensor, found: Tensor
) -> None:
    first, second = (footprints(as_boxes("boxes", each, 7)) for each in (first, second))
    found.copy_(box_overlaps(first, second, measure, aligned).view(found.shape))


def nms_gpu(boxes: Tensor, keep: Tensor, threshold: float) -> int:
    return write_kept(keep, keep_in_order(footprints(as_boxes("boxes", boxes, 7)), 5, threshold))


def nms_normal_gpu(boxes: Tensor, keep: Tensor, threshold: float) -> int:
    """It takes no notice of the yaw."""
    boxes = as_boxes("boxes", boxes, 7)
    centres, halves = boxes[:, :2], boxes[:, 3:5] / 2
    corners = torch.cat([centres - halves, centres + halves], 1)
    return write_kept(keep, keep_in_order(corners, 4, threshold))


def _probe(functions: Functions, device: torch.device) -> Tensor:
    box, overlap = torch.ones(1, 7, device=device), torch.zeros(1, 1, device=device)
    functions["boxes_overlap_bev_gpu"](box, box, overlap)
    return overlap


_OVERLAPS = {
    "boxes_overlap_bev_gpu": (abi.INTERSECTION, False),
    "boxes_aligned_overlap_bev_gpu": (abi.INTERSECTION, True),
    "paired_boxes_overlap_bev_gpu": (abi.INTERSECTION, True),
    "boxes_iou_bev_gpu": (abi.IOU, False),
    "boxes_iou_bev_cpu": (abi.IOU, False),
    "boxes_aligned_iou_bev_cpu": (abi.IOU, True),
}
OFFER = Offer(
    "rotated IoU and NMS",
    {
        **{name: functools.partial(write_overlaps, *kind) for name, kind in _OVERLAPS.items()},
        "nms_gpu": nms_gpu,
        "nms_normal_gpu": nms_normal_gpu,
    },
    host_has_on_cpu=("boxes_iou_bev_cpu", "boxes_aligned_iou_bev_cpu"),
    probe=_probe,
)

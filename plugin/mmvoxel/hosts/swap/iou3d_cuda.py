"""`iou3d_cuda` of mmdet3d 0.x and its forks.

A box is x1, y1, x2, y2 before it is turned, and an angle that turns +y towards +x.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..._native import abi
from ...ops.boxes import as_boxes, box_overlaps
from ...ops.suppression import keep_in_order
from .offer import Functions, Offer, by_name, write_kept


def _centred(boxes: Tensor) -> Tensor:
    low, high, angle = as_boxes("boxes", boxes, 5).split(2, dim=1)
    return torch.cat([(low + high) / 2, high - low, -angle], 1)


def boxes_overlap_bev_gpu(first: Tensor, second: Tensor, overlaps: Tensor) -> None:
    overlaps.copy_(box_overlaps(_centred(first), _centred(second), abi.INTERSECTION))


def boxes_iou_bev_gpu(first: Tensor, second: Tensor, ious: Tensor) -> None:
    ious.copy_(box_overlaps(_centred(first), _centred(second), abi.IOU))


def nms_gpu(boxes: Tensor, keep: Tensor, threshold: float, device_id: Any) -> int:
    return write_kept(keep, keep_in_order(_centred(boxes), 5, threshold))


def nms_normal_gpu(boxes: Tensor, keep: Tensor, threshold: float, device_id: Any) -> int:
    return write_kept(keep, keep_in_order(boxes[:, :4], 4, threshold))


def _probe(functions: Functions, device: torch.device) -> Tensor:
    box, overlap = (
        torch.tensor([[0.0, 0, 1, 2, 0]], device=device),
        torch.zeros(1, 1, device=device),
    )
    functions["boxes_overlap_bev_gpu"](box, box, overlap)
    return overlap


OFFER = Offer(
    "rotated IoU and NMS",
    by_name(boxes_overlap_bev_gpu, boxes_iou_bev_gpu, nms_gpu, nms_normal_gpu),
    probe=_probe,
)

"""Of OpenPCDet's `roiaware_pool3d_cuda`, the one function that its data loader calls."""

from __future__ import annotations

from torch import Tensor

from ..shims import Shim, by_name

MARGIN = 0.01  # in x and y, in metres


def points_in_boxes_cpu(boxes: Tensor, points: Tensor, inside: Tensor) -> None:
    """Fills (boxes, points) with 1 or 0, from (boxes, 7) and (points, 3)."""
    x, y, z = points.t().contiguous()
    for row, box in zip(inside, boxes):
        dx, dy, cos, sin = x - box[0], y - box[1], box[6].cos(), box[6].sin()
        along, across = (dx * cos + dy * sin).abs(), (dy * cos - dx * sin).abs()
        in_plane = (along < box[3] / 2 + MARGIN) & (across < box[4] / 2 + MARGIN)
        row.copy_(in_plane & ((z - box[2]).abs() <= box[5] / 2))


_FUNCTIONS = by_name(points_in_boxes_cpu)
SHIMS = [Shim("roiaware_pool3d_cuda", "points in boxes, on the CPU", _FUNCTIONS, _FUNCTIONS)]

"""The one compiled step of mmcv's differentiable rotated IoU."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ..shims import Shim, by_name

_MOST_CORNERS = 8  # of two rectangles' overlap. The first 8 slots are the rectangles' own corners.


@torch.no_grad()
def diff_iou_rotated_sort_vertices_forward(vertices: Tensor, mask: Tensor, valid: Tensor) -> Tensor:
    """(B, N, 9): the slots of a polygon's corners, anticlockwise, then the first again.

    The rest point at a masked intersection, which the caller has set to zero.

    Args:
        vertices: (B, N, 24, 2), around their mean.
        mask: (B, N, 24), whether each is a corner. `valid` is how many are.
    """
    slots = torch.arange(mask.shape[2], device=mask.device)
    x, y = vertices.float().unbind(3)
    order = torch.atan2(y, x).masked_fill(~mask, math.inf).sort(stable=True, dim=2).indices
    before = order.gather(2, (slots - 1) % valid[..., None].clamp(min=1))
    gaps = sum((each.gather(2, order) - each.gather(2, before)).abs() for each in (x, y))
    gaps = gaps.masked_fill(slots >= valid[..., None], 0)  # type: ignore[union-attr]
    # Boxes that share a side give some corners twice, exactly or but for rounding.
    widest = gaps.sort(stable=True, dim=2, descending=True).indices[..., :_MOST_CORNERS]
    is_kept = torch.zeros_like(mask).scatter(2, widest, True) & (gaps > 0)
    corners = order.gather(2, (~is_kept).byte().sort(stable=True, dim=2).indices)
    count, slots = is_kept.sum(2, keepdim=True), slots[: _MOST_CORNERS + 1]
    closed = corners.gather(2, slots % count.clamp(min=1))
    padding = _MOST_CORNERS + mask[..., _MOST_CORNERS:].byte().argmin(2, keepdim=True)
    return torch.where((slots <= count) & (count > 2), closed, padding).int()


SHIMS = [Shim("_ext", "differentiable IoU", by_name(diff_iou_rotated_sort_vertices_forward))]

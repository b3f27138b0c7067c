"""TorchEx's ops for SST and FSD: the points in and around each box, and ranks within groups."""

from __future__ import annotations

from typing import Sequence

import torch
from torch import Tensor

from ...ops.points_in_boxes import find_boxes
from ...ops.ragged import rank_in_group
from ..shims import Shim
from .group_ranks import rank_within_groups
from .points_in_boxes import _from_mmdet3d0


def _describe(points: Tensor, boxes: Tensor) -> Tensor:
    """A point, its place in its box, its distances to the six faces, and whether it is outside."""
    x, y, z = (points - boxes[:, :3]).unbind(1)
    cosine, sine = boxes[:, 6].cos(), boxes[:, 6].sin()
    local, half = (
        torch.stack([x * cosine + y * sine, y * cosine - x * sine, z], 1),
        boxes[:, 3:6] / 2,
    )
    is_in_margin = (local.abs() >= half).any(1, keepdim=True)
    return torch.cat([points, local, half + local, half - local, is_in_margin.to(local.dtype)], 1)


@torch.no_grad()
def pool_batch(
    boxes: Tensor,
    box_samples: Tensor | None,
    points: Tensor,
    point_samples: Tensor | None,
    extra_wlh: Sequence[float],
    most_in_box: int,
    *outputs: Tensor,
) -> None:
    """The original keeps whichever points win a race. Ours keeps the first, by box and by row."""
    boxes, (width, length, height) = _from_mmdet3d0(boxes), extra_wlh
    grown = boxes.clone()
    for column, extra in enumerate((length, width, height), 3):
        grown[:, column] += extra
    box_rows, point_rows = find_boxes(points, grown, True, 0.0).t().nonzero(as_tuple=True)
    if box_samples is not None and point_samples is not None:
        is_paired = box_samples[box_rows] == point_samples[point_rows]
        box_rows, point_rows = box_rows[is_paired], point_rows[is_paired]
    kept = (rank_in_group(box_rows) < most_in_box).nonzero()[: len(outputs[0]), 0]
    box_rows, point_rows = box_rows[kept], point_rows[kept]
    found = point_rows, box_rows, _describe(points[point_rows], boxes[box_rows])
    for output, values in zip(outputs, found):
        output[: len(values)] = values


def pool(
    boxes: Tensor, points: Tensor, extra_wlh: Sequence[float], most_in_box: int, *outputs: Tensor
) -> None:
    pool_batch(boxes, None, points, None, extra_wlh, most_in_box, *outputs)


_POOLING = {"forward": pool, "dynamic_point_pool_mixed_gpu": pool_batch}
SHIMS = [
    Shim("dynamic_point_pool_ext", "pooling of points by box", _POOLING),
    Shim("ingroup_indices", "ranks in groups", {"forward": rank_within_groups}),
]

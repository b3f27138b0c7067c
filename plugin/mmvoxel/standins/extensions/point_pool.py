"""TorchEx's ops for SST and FSD: the points in and around each box, and ranks within groups."""

from __future__ import annotations

from typing import Sequence

from torch import Tensor

from ..._native.launch import Call
from ...ops.boxes import widened
from ..batches import run_into
from ..shims import Functions, Shim
from .group_ranks import rank_within_groups
from .points_in_boxes import MMDET3D0


def pool_batch(
    boxes: Tensor,
    box_samples: Tensor | None,
    points: Tensor,
    point_samples: Tensor | None,
    extra_wlh: Sequence[float],
    most_in_box: int,
    point_rows: Tensor,
    box_rows: Tensor,
    descriptions: Tensor,
) -> None:
    """The original keeps whichever points win a race. Ours keeps the first, by box and by row."""
    points, (width, length, height) = widened(points)[:, :3], extra_wlh
    scene = MMDET3D0.scene(points, boxes, growth=(length, width, height))
    call = Call("describe_points", points.device, scene=scene)
    call.set(most=max(min(most_in_box, len(points), len(point_rows)), 0))
    if box_samples is not None and point_samples is not None:
        call.set(box_samples=box_samples.int(), point_samples=point_samples.int())
    call.output("point_rows", into=point_rows)
    call.output("box_rows", into=box_rows)
    run_into(call, descriptions=descriptions)


def pool(
    boxes: Tensor, points: Tensor, extra_wlh: Sequence[float], most_in_box: int, *outputs: Tensor
) -> None:
    pool_batch(boxes, None, points, None, extra_wlh, most_in_box, *outputs)


_POOLING: Functions = {"forward": pool, "dynamic_point_pool_mixed_gpu": pool_batch}
SHIMS = [
    Shim("dynamic_point_pool_ext", "pooling of points by box", _POOLING),
    Shim("ingroup_indices", "ranks in groups", {"forward": rank_within_groups}),
]

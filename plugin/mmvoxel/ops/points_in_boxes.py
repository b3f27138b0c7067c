"""Which 3D boxes hold each point."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._native import abi
from .._native.arguments import Arguments, wide_dtype
from .._native.launch import Call
from .._native.operator import SymInt, define
from ..checks import Points, as_clouds, check_size
from .boxes import MAX_PAIRS, as_boxes
from .ragged import for_each_cloud, ragged


def scene_of(points: Tensor, boxes: Tensor, **given: Any) -> Arguments:
    """An `mmv_scene`, which has offsets or else a number of samples."""
    check_size("points or boxes", max(points.shape[0], boxes.shape[0]))
    return Arguments(abi.STRUCTS["scene"](), points.device, points=points, boxes=boxes, **given)


def _fake(points: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    rows, width = points.shape[0], others[-1]
    first = points.new_empty((rows,), dtype=torch.int32)
    return first, points.new_empty((rows, width), dtype=torch.bool)


@define(_fake)
def _points_in_boxes(
    points: Tensor,
    point_offsets: Tensor,
    boxes: Tensor,
    box_offsets: Tensor,
    margin: float,
    width: SymInt,
) -> tuple[Tensor, Tensor]:
    offsets = dict(point_offsets=point_offsets, box_offsets=box_offsets)
    scene = scene_of(points, boxes, margin=margin, **offsets)
    call = Call("points_in_boxes", points.device, scene=scene, width=width)
    return call.results("first", "inside")


def as_scene(points: Points, boxes: Points) -> tuple[list[Tensor], list[Tensor]]:
    """Checks them. Gives each sample's x, y, z and its boxes, detached and in one dtype."""
    clouds, batched = as_clouds(points)
    samples = for_each_cloud("boxes", boxes, clouds, batched)
    positions = [cloud.detach()[:, :3].to(wide_dtype(cloud.dtype)) for cloud in clouds]
    return positions, [as_boxes("boxes", each, 7, clouds[0]) for each in samples]


def points_in_boxes(points: Points, boxes: Points, mode: str = "first") -> Tensor:
    """Finds the boxes that hold each point. It has no gradient.

    A point on a box's top or bottom is inside, and one on a side is not, as in mmcv. A point with
    a NaN is in no box.

    Args:
        points: (N, 3 or more) with x, y, z first, or a list of such clouds.
        boxes: (M, 7) of x, y and z of the centre, the sizes along them, and the yaw in radians; or
            a list with the boxes of each cloud. mmdet3d's lidar boxes hold the z of the bottom, so
            add half of their height first.
        mode: "first" or "all".

    Returns:
        For "first", (N,) int32: the row of the first box that holds the point, or -1. For "all",
        (N, M) bool. With lists, the clouds' rows are concatenated, a box's row counts within its
        sample, and M is that of the sample with the most boxes.

    Example:
        >>> from mmvoxel import ops
        >>> boxes = torch.tensor([[0.0, 0, 0, 2, 2, 2, 0], [1, 0, 0, 4, 2, 2, 0]])
        >>> points = torch.tensor([[0.0, 0, 0], [2, 0, 0], [9, 0, 0]])
        >>> ops.points_in_boxes(points, boxes).tolist()
        [0, 1, -1]
        >>> ops.points_in_boxes(points, boxes, "all").tolist()
        [[True, True], [False, True], [False, False]]
    """
    if mode not in ("first", "all"):
        raise ValueError(f"mode is {mode!r}, but it must be 'first' or 'all'")
    positions, samples = as_scene(points, boxes)
    rows, offsets = ragged(positions)
    most = max(each.shape[0] for each in samples)
    check_size("pairs of a point and a box", rows.shape[0] * most, MAX_PAIRS)
    width = most if mode == "all" else 0
    first, mask = _points_in_boxes(rows, offsets, *ragged(samples), 0.0, width)
    return mask if mode == "all" else first

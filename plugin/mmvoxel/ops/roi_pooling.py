"""Pools the features of the points inside 3D boxes."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Sequence

import torch
from torch import Tensor

from .._native.arguments import empty
from .._native.launch import Call
from .._native.operator import ByName, Named, SymInt, data_dependent_size, define
from ..checks import Points, as_cap, as_extents, check_features, check_shape, check_size
from .boxes import widened
from .points_in_boxes import as_scene, scene_of
from .ragged import ragged
from .rows import gather_rows


class PooledPoints(NamedTuple):
    """The result of `roipoint_pool3d`, for M boxes.

    Attributes:
        points: (M, count, 3 + C): x, y, z and the features, or zeros for an empty box.
        is_empty: (M,) bool.
    """

    points: Tensor
    is_empty: Tensor


def _as_ragged(
    points: Points, feats: Tensor, boxes: Points
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Checks them. Gives the points and their offsets, and the boxes and theirs."""
    positions, solids = map(ragged, as_scene(points, boxes))
    check_features("feats", feats)
    check_shape("feats", feats, (positions.rows.shape[0], None), positions.rows)
    return (*positions, *solids)


def starts_of(counts: Tensor) -> Tensor:
    """(N + 1,) int64: where each of some lists starts, and where the last ends."""
    starts = empty(counts.device, len(counts) + 1, dtype=torch.int64)
    starts[:1].zero_()
    torch.cumsum(counts, 0, dtype=torch.int64, out=starts[1:])
    return starts


def _fake_members(points: Tensor, offsets: Tensor, boxes: Tensor, *others: Any) -> Any:
    starts = offsets.new_empty(boxes.shape[0] * math.prod(others[1]) + 1, dtype=torch.int64)
    return offsets.new_empty(data_dependent_size()), starts


@define(_fake_members, waits=True)
def _cell_members(
    points: Tensor,
    point_offsets: Tensor,
    boxes: Tensor,
    box_offsets: Tensor,
    sizes: Sequence[int],
    most: int,
) -> tuple[Tensor, Tensor]:
    """The first `most` points of each cell, one cell after another, and where each cell starts."""
    cells = len(boxes) * math.prod(sizes)
    check_size("cells", cells)
    scene = scene_of(points, boxes, point_offsets=point_offsets, box_offsets=box_offsets)
    call = Call("cell_members", points.device, scene=scene, sizes=tuple(sizes), most=most)
    call.set(cells=cells, width=1)
    counts = call.output("lists").zero_()
    call.run()
    starts = starts_of(counts[:, 0])
    entries = int(starts[-1])
    check_size("pairs of a box and a point in it", entries)
    call.set(starts=starts, entries=entries)
    counts.zero_()
    return call.result("members"), starts


def _save_cells(given: Named, output: tuple[Tensor, Tensor]) -> ByName:
    winners = output[1] if given.takes_maximum else None
    return dict(
        members=given.members, starts=given.starts, winners=winners, rows=given.feats.shape[0]
    )


def _pool_backward(saved: Named, gradient: Tensor) -> ByName:
    return {"feats": unpool_cells(gradient, saved.members, saved.starts, saved.winners, saved.rows)}


def _unpool_backward(saved: Named, gradient: Tensor) -> ByName:
    if saved.winners is None:
        return {"pooled": _pool_cells(gradient, saved.members, saved.starts, False)[0]}
    after_zeros = torch.cat([gradient.new_zeros(1, gradient.shape[1]), gradient])
    return {"pooled": after_zeros.gather(0, saved.winners.long() + 1)}


def _fake_pooled(feats: Tensor, members: Tensor, starts: Tensor, takes_maximum: bool) -> Any:
    cells, channels = starts.shape[0] - 1, feats.shape[1]
    winners = members.new_empty(cells if takes_maximum else 0, channels)
    return feats.new_empty(cells, channels), winners


@define(_fake_pooled, _pool_backward, _save_cells)
def _pool_cells(
    feats: Tensor, members: Tensor, starts: Tensor, takes_maximum: bool
) -> tuple[Tensor, Tensor]:
    """Each cell's maximum and the point that has it, or else its mean and no rows."""
    call = Call("pool_cells", feats.device, feats=feats, members=members, starts=starts)
    call.set(cells=max(len(starts) - 1, 0))
    winners = call.output("winners") if takes_maximum else members.new_empty(0, feats.shape[1])
    return call.result("pooled"), winners


@define(
    lambda pooled, *others: pooled.new_empty(others[-1], pooled.shape[1]),
    _unpool_backward,
    lambda given, output: dict(members=given.members, starts=given.starts, winners=given.winners),
)
def unpool_cells(
    pooled: Tensor, members: Tensor, starts: Tensor, winners: Tensor | None, rows: SymInt
) -> Tensor:
    """The transpose of pooling. Its sums are the same on every run."""
    call = Call("unpool_cells", pooled.device, members=members, starts=starts, points=rows)
    call.set(cells=len(starts) - 1, pooled=pooled, winners=winners)
    sums = call.output("feats").zero_()
    call.run()
    return sums


def roiaware_pool3d(
    points: Points,
    feats: Tensor,
    boxes: Points,
    out_size: int | Sequence[int],
    mode: str = "max",
    max_points_per_cell: int | None = None,
) -> Tensor:
    """Cuts each box into cells, and pools the features of the points in each, as in Part-A2.

    The gradient goes to `feats`. The first of the points that tie for a maximum gets it.

    Args:
        points: (N, 3 or more) with x, y, z first, or a list of such clouds.
        feats: (N, C), for the points of all the clouds.
        boxes: (M, 7) as in `points_in_boxes`, or a list with the boxes of each cloud.
        out_size: the cells along a box's length, width and height, or one number for all three.
        mode: "max" or "mean".
        max_points_per_cell: only this many count, by row. It is mmcv's `max_pts_per_voxel` less 1.

    Returns:
        (M, X, Y, Z, C) for all the boxes, with 0 in an empty cell.

    Example:
        >>> from mmvoxel import ops
        >>> points = torch.tensor([[-1.0, 0, 0], [-1.5, 0, 0], [1, 0, 0]])
        >>> feats, box = torch.tensor([[1.0], [3], [8]]), torch.tensor([[0.0, 0, 0, 4, 2, 2, 0]])
        >>> ops.roiaware_pool3d(points, feats, box, (2, 1, 1), "mean").flatten().tolist()
        [2.0, 8.0]
    """
    if mode not in ("max", "mean"):
        raise ValueError(f"mode is {mode!r}, but it must be 'max' or 'mean'")
    sizes = as_extents("out_size", out_size, 3, 1)
    most = as_cap("max_points_per_cell", max_points_per_cell)
    scene = _as_ragged(points, feats, boxes)
    pooled, _ = _pool_cells(widened(feats), *_cell_members(*scene, sizes, most), mode == "max")
    return pooled.to(feats.dtype).view(scene[2].shape[0], *sizes, feats.shape[1])


def _fake_first(points: Tensor, offsets: Tensor, boxes: Tensor, *others: Any) -> Any:
    return offsets.new_empty(boxes.shape[0], others[-1]), offsets.new_empty(boxes.shape[0])


@define(_fake_first)
def _first_points(
    points: Tensor, point_offsets: Tensor, boxes: Tensor, box_offsets: Tensor, most: int
) -> tuple[Tensor, Tensor]:
    scene = scene_of(points, boxes, point_offsets=point_offsets, box_offsets=box_offsets)
    return Call("first_points", points.device, scene=scene, most=most).results("rows", "is_empty")


def roipoint_pool3d(points: Points, feats: Tensor, boxes: Points, count: int) -> PooledPoints:
    """Gives the first `count` points in each box, repeated in turn if too few, as in PointRCNN.

    The gradient goes to `feats`.

    Args:
        points: (N, 3 or more) with x, y, z first, or a list of such clouds.
        feats: (N, C), for the points of all the clouds.
        boxes: (M, 7) as in `points_in_boxes`, or a list with the boxes of each cloud.
        count: the points for each box.

    Returns:
        `PooledPoints` for all the boxes, in float32, or in float64 for float64 points.

    Example:
        >>> from mmvoxel import ops
        >>> points = torch.tensor([[-1.0, 0, 0], [9, 0, 0], [1, 0, 0]])
        >>> feats, box = torch.tensor([[1.0], [3], [8]]), torch.tensor([[0.0, 0, 0, 4, 2, 2, 0]])
        >>> ops.roipoint_pool3d(points, feats, box, 3).points[0, :, 3].tolist()
        [1.0, 8.0, 1.0]
    """
    count = as_cap("count", count, optional=False)
    positions, _, solids, _ = scene = _as_ragged(points, feats, boxes)
    check_size("pooled points", solids.shape[0] * count)
    rows, is_empty = _first_points(*scene, count)
    values = torch.cat([positions, feats.to(positions.dtype)], 1)
    pooled = gather_rows(values, rows.view(-1, 1), None, None)
    return PooledPoints(pooled.view(*rows.shape, values.shape[1]), is_empty.bool())

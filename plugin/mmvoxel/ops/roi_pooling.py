"""Pools the features of the points inside 3D boxes."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import torch
from torch import Tensor

from ..checks import Points, as_cap, as_extents, check_features, check_shape, check_size
from .points_in_boxes import as_scene, find_boxes
from .ragged import ragged, rank_in_group, sample_of_rows
from .rows import gather_rows
from .scatter import scatter


class PooledPoints(NamedTuple):
    """The result of `roipoint_pool3d`, for M boxes.

    Attributes:
        points: (M, count, 3 + C): x, y, z and the features, or zeros for an empty box.
        is_empty: (M,) bool.
    """

    points: Tensor
    is_empty: Tensor


class Contents(NamedTuple):
    """Each pair of a point and a box that holds it, by rising point. Rows count over the batch."""

    positions: Tensor
    boxes: Tensor
    point_rows: Tensor
    box_rows: Tensor


def find_contents(points: Points, feats: Tensor, boxes: Points, margin: float = 0.0) -> Contents:
    (positions, point_offsets), (solids, box_offsets) = map(ragged, as_scene(points, boxes))
    check_features("feats", feats)
    check_shape("feats", feats, (len(positions), None), positions)
    point_rows, box_rows = find_boxes(points, boxes, True, margin).nonzero(as_tuple=True)
    samples = sample_of_rows(point_rows, point_offsets)
    return Contents(positions, solids, point_rows, box_rows + box_offsets[samples])


def cell_members(contents: Contents, sizes: Sequence[int], most: int) -> tuple[Tensor, ...]:
    """The first `most` points of each cell: their rows, their cells and their places in them."""
    check_size("cells", len(contents.boxes) * math.prod(sizes))
    boxes, cells = contents.boxes[contents.box_rows], contents.box_rows
    x, y, z = (contents.positions[contents.point_rows] - boxes[:, :3]).unbind(1)
    cosine, sine = (f(boxes[:, 6].double()).to(boxes.dtype) for f in (torch.cos, torch.sin))
    local = torch.stack([x * cosine + y * sine, y * cosine - x * sine, z], 1)
    steps = (local + boxes[:, 3:6] / 2) / (boxes[:, 3:6] / boxes.new_tensor(sizes))
    for size, step in zip(sizes, steps.nan_to_num().unbind(1)):  # a box may have no height
        cells = cells * size + step.clamp(0, size - 1).long()
    places = rank_in_group(cells)
    kept = (places < most).nonzero()[:, 0]
    return contents.point_rows[kept], cells[kept], places[kept]


def pool_cells(members: Tensor, cells: Tensor, mode: str) -> tuple[Tensor, ...]:
    """From their members' (N, C) features: the occupied cells' values, numbers and counts."""
    pooled, occupied, _, counts = scatter(members, cells[:, None], mode, with_map=True)
    return pooled.masked_fill(pooled == -math.inf, 0), occupied[:, 0], counts  # if all were NaN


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
    contents = find_contents(points, feats, boxes)
    rows, cells, _ = cell_members(contents, sizes, most)
    members = gather_rows(feats, rows.int()[:, None], None, None)
    pooled, occupied, _ = pool_cells(members, cells, mode)
    grid = feats.new_zeros(len(contents.boxes) * math.prod(sizes), feats.shape[1])
    grid[occupied] = pooled
    return grid.view(len(contents.boxes), *sizes, feats.shape[1])


def pool_points(contents: Contents, feats: Tensor, count: int) -> PooledPoints:
    box_count = len(contents.boxes)
    check_size("pooled points", box_count * count)
    box_rows, order = contents.box_rows.sort(stable=True, dim=0)
    starts = torch.searchsorted(box_rows, torch.arange(box_count + 1, device=feats.device))
    held = (starts[1:] - starts[:-1])[:, None]
    places = starts[:-1, None] + torch.arange(count, device=feats.device) % held.clamp(min=1)
    rows = torch.cat([contents.point_rows[order], starts[:1]])[places].masked_fill(held == 0, -1)
    values = torch.cat([contents.positions, feats.to(contents.positions.dtype)], 1)
    pooled = gather_rows(values, rows.int().view(-1, 1), None, None)
    return PooledPoints(pooled.view(box_count, count, values.shape[1]), held[:, 0] == 0)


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
    return pool_points(find_contents(points, feats, boxes), feats, count)

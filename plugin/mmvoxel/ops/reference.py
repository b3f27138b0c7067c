"""The main ops as plain Python loops, for reading and for tests. They are slow.

Each takes CPU tensors and one cloud, does not check its arguments, and returns tensors or plain
tuples. Use the op of the same name in `mmvoxel.ops` for real work.
"""

from __future__ import annotations

import itertools
import math

import torch
from torch import Tensor

from .grid import VoxelGrid

__all__ = [
    "dynamic_scatter",
    "dynamic_voxelize",
    "hard_voxelize",
    "mean_voxelize",
    "spdevoxelize",
    "spvoxelize",
    "trilinear_weights",
]

_RUN = 256


def _widen(values: Tensor) -> Tensor:
    return values if values.dtype == torch.float64 else values.float()


def _ordered_sum(rows: Tensor) -> Tensor:
    """Sums each run of 256 rows in order, and then the runs, as the native kernels do."""
    zero = _widen(rows.new_zeros(rows.shape[1]))
    return sum((sum(run, zero) for run in _widen(rows).split(_RUN)), zero)


def _positions(points: Tensor, grid: VoxelGrid) -> Tensor:
    """(N, 3) x, y, z, measured in cells from the grid's lowest corner."""
    origin = torch.tensor(grid.point_cloud_range[:3], dtype=torch.float32)
    size = torch.tensor(grid.voxel_size, dtype=torch.float32)
    return (_widen(points[:, :3]) - origin) / size


def _members_by_cell(coors: Tensor) -> dict[tuple[int, ...], list[int]]:
    """Each cell's point indices, with the cells in order of first appearance."""
    members: dict[tuple[int, ...], list[int]] = {}
    for point, cell in enumerate(coors.tolist()):
        if min(cell) >= 0:
            members.setdefault(tuple(cell), []).append(point)
    return members


def _int32(values: object, *shape: int) -> Tensor:
    return torch.tensor(values, dtype=torch.int32).reshape(shape)


def dynamic_voxelize(points: Tensor, grid: VoxelGrid) -> Tensor:
    """Each point's cell. The fast op is `mmvoxel.ops.dynamic_voxelize`.

    Args:
        points, grid: an (N, C) cloud and its `VoxelGrid`.

    Returns:
        (N, 3) int32 cells, which are -1, -1, -1 outside the grid.

    Example:
        >>> from mmvoxel.ops import VoxelGrid, reference
        >>> grid = VoxelGrid([1, 1, 1], [0, 0, 0, 4, 4, 4])
        >>> reference.dynamic_voxelize(torch.tensor([[2.5, 1, 0], [9, 0, 0]]), grid).tolist()
        [[0, 1, 2], [-1, -1, -1]]
    """
    cells = _positions(points, grid).floor()  # (N, 3) as x, y, z
    inside = ((cells >= 0) & (cells < torch.tensor(grid.grid_size))).all(1)  # (N,)
    cells[~inside] = -1
    return (cells.flip(1) if grid.coord_order == "zyx" else cells).int()


def _kept_members(
    points: Tensor, grid: VoxelGrid, max_num_points: int | None, max_voxels: int | None
) -> tuple[list[list[int]], Tensor, Tensor]:
    by_cell = _members_by_cell(dynamic_voxelize(points, grid))
    cells = list(by_cell)[:max_voxels]
    members = [by_cell[cell][:max_num_points] for cell in cells]
    return members, _int32(cells, len(cells), 3), _int32(list(map(len, members)), len(cells))


def hard_voxelize(
    points: Tensor, grid: VoxelGrid, max_num_points: int, max_voxels: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Each voxel's first points. The fast op is `mmvoxel.ops.hard_voxelize`.

    Args:
        points, grid: an (N, C) cloud and its `VoxelGrid`.
        max_num_points, max_voxels: the caps on points per voxel and on voxels (None for no cap).

    Returns:
        voxels (M, max_num_points, C), padded with zeros; coors (M, 3); and num_points (M,).

    Example:
        >>> from mmvoxel.ops import VoxelGrid, reference
        >>> grid = VoxelGrid([1, 1, 1], [0, 0, 0, 4, 4, 4])
        >>> reference.hard_voxelize(torch.tensor([[2.5, 1, 0]]), grid, 2, None)[0].tolist()
        [[[2.5, 1.0, 0.0], [0.0, 0.0, 0.0]]]
    """
    members, coors, counts = _kept_members(points, grid, max_num_points, max_voxels)
    voxels = points.new_zeros(len(members), max_num_points, points.shape[1])
    for row, kept in enumerate(members):
        voxels[row, : len(kept)] = points[kept]
    return voxels, coors, counts


def mean_voxelize(
    points: Tensor,
    grid: VoxelGrid,
    max_num_points: int | None = None,
    max_voxels: int | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The mean of each voxel's points. The fast op is `mmvoxel.ops.mean_voxelize`.

    Args:
        points, grid: an (N, C) cloud and its `VoxelGrid`.
        max_num_points, max_voxels: the caps on points per voxel and on voxels, or None for no cap.

    Returns:
        means (M, C), coors (M, 3) and num_points (M,).

    Example:
        >>> from mmvoxel.ops import VoxelGrid, reference
        >>> grid = VoxelGrid([1, 1, 1], [0, 0, 0, 4, 4, 4])
        >>> reference.mean_voxelize(torch.tensor([[2.5, 1, 0], [2, 1, 0]]), grid)[0].tolist()
        [[2.25, 1.0, 0.0]]
    """
    members, coors, counts = _kept_members(points, grid, max_num_points, max_voxels)
    means = points.new_zeros(len(members), points.shape[1])
    for row, kept in enumerate(members):
        means[row] = _ordered_sum(points[kept]) / counts[row : row + 1]
    return means, coors, counts


def dynamic_scatter(feats: Tensor, coors: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
    """Reduces the features that share a cell. The fast op is `mmvoxel.ops.dynamic_scatter`.

    Args:
        feats, coors: (N, C) features and their (N, D) cells. Negative cells are dropped.
        reduce: "max", "mean" or "sum".

    Returns:
        (M, C) features and their (M, D) int32 cells, sorted by cell.

    Example:
        >>> from mmvoxel.ops import reference
        >>> feats, coors = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([[7], [3], [7]])
        >>> [each.tolist() for each in reference.dynamic_scatter(feats, coors, "sum")]
        [[[2.0], [5.0]], [[3], [7]]]
    """
    members = _members_by_cell(coors)
    cells = sorted(members)
    reduced = feats.new_zeros(len(cells), feats.shape[1])
    for row, cell in enumerate(cells):
        values = _widen(feats[members[cell]])  # (points in the cell, C)
        if reduce == "max":
            reduced[row] = values.masked_fill(values.isnan(), -math.inf).amax(0)
        else:
            reduced[row] = _ordered_sum(values) / _int32(len(values) if reduce == "mean" else 1, 1)
    return reduced, _int32(cells, len(cells), coors.shape[1])


def spvoxelize(values: Tensor, idx_query: Tensor, counts: Tensor) -> Tensor:
    """Averages point features into voxels. The fast op is `mmvoxel.ops.spvoxelize`.

    Args:
        values, idx_query: (N, C) features, and the (N,) voxel row of each, or -1.
        counts: (M,) divisors.

    Returns:
        (M, C) voxel features.

    Example:
        >>> from mmvoxel.ops import reference
        >>> values = torch.tensor([[1.0], [4.0]])
        >>> reference.spvoxelize(values, torch.tensor([0, 0]), torch.tensor([2])).tolist()
        [[2.5]]
    """
    voxels = values.new_zeros(len(counts), values.shape[1])
    for (row,), members in _members_by_cell(idx_query[:, None]).items():
        if row < len(counts) and counts[row] != 0:
            voxels[row] = _ordered_sum(values[members]) / counts[row : row + 1]
    return voxels


def spdevoxelize(voxel_feats: Tensor, neighbours: Tensor, weights: Tensor) -> Tensor:
    """Interpolates voxel features at points. The fast op is `mmvoxel.ops.spdevoxelize`.

    Args:
        voxel_feats: (M, C) features.
        neighbours, weights: (N, K) rows of `voxel_feats`, or -1, and their (N, K) weights.

    Returns:
        (N, C) weighted sums.

    Example:
        >>> from mmvoxel.ops import reference
        >>> feats, weights = torch.tensor([[10.0], [20.0]]), torch.tensor([[0.75, 0.25]])
        >>> reference.spdevoxelize(feats, torch.tensor([[0, 1]]), weights).tolist()
        [[12.5]]
    """
    feats = _widen(voxel_feats)
    totals = feats.new_zeros(len(neighbours), feats.shape[1])
    for point, rows in enumerate(neighbours.tolist()):
        for tap, row in enumerate(rows):
            if 0 <= row < len(feats):
                totals[point] += weights[point, tap].to(feats.dtype) * feats[row]
    return totals.to(voxel_feats.dtype)


def trilinear_weights(
    points: Tensor, grid: VoxelGrid, coors: Tensor, align: str = "center"
) -> tuple[Tensor, Tensor]:
    """The eight voxels around each point. The fast op is `mmvoxel.ops.trilinear_weights`.

    Args:
        points, grid: an (N, C) cloud and its `VoxelGrid`.
        coors: (M, 3) occupied cells.
        align: whether a voxel's value is placed at its "center" or its lowest "corner".

    Returns:
        (N, 8) rows of `coors`, which are -1 for an empty voxel, and their (N, 8) weights.

    Example:
        >>> from mmvoxel.ops import VoxelGrid, reference
        >>> grid = VoxelGrid([1, 1, 1], [0, 0, 0, 4, 4, 4])
        >>> points, coors = torch.tensor([[0.75, 0.5, 0.5]]), torch.tensor([[0, 0, 0], [0, 0, 1]])
        >>> reference.trilinear_weights(points, grid, coors)[1].tolist()
        [[0.75, 0.0, 0.0, 0.0, 0.25, 0.0, 0.0, 0.0]]
    """
    rows = _members_by_cell(coors.flip(1) if grid.coord_order == "zyx" else coors)
    positions = _positions(points, grid) - (0.5 if align == "center" else 0)  # (N, 3)
    neighbours = torch.full((len(points), 8), -1, dtype=torch.int32)
    weights = positions.new_zeros(len(points), 8)
    for point in (dynamic_voxelize(points, grid)[:, 0] >= 0).nonzero().flatten().tolist():
        position = positions[point].tolist()
        around = [(math.floor(along), math.floor(along) + 1) for along in position]  # 2 per axis
        for tap, cell in enumerate(itertools.product(*around)):
            if cell in rows:
                neighbours[point, tap] = rows[cell][0]
                weights[point, tap] = math.prod(1 - abs(p - c) for p, c in zip(position, cell))
    return neighbours, weights / weights.sum(1, keepdim=True).clamp(min=1e-30)

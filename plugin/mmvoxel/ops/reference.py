"""What the native ops compute, as plain loops over one cloud. Slow; for reading and for tests."""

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
    """Adds rows one by one in runs, then adds the runs: the order that every backend keeps."""
    zero = _widen(rows.new_zeros(rows.shape[1]))
    return sum((sum(run, zero) for run in _widen(rows).split(_RUN)), zero)


def _positions(points: Tensor, grid: VoxelGrid) -> Tensor:
    origin = torch.tensor(grid.point_cloud_range[:3], dtype=torch.float32)
    size = torch.tensor(grid.voxel_size, dtype=torch.float32)
    return (_widen(points[:, :3]) - origin) / size


def _members_by_cell(coors: Tensor) -> dict[tuple[int, ...], list[int]]:
    members: dict[tuple[int, ...], list[int]] = {}
    for point, cell in enumerate(coors.tolist()):
        if min(cell) >= 0:
            members.setdefault(tuple(cell), []).append(point)
    return members


def _int32(values: object, *shape: int) -> Tensor:
    return torch.tensor(values, dtype=torch.int32).reshape(shape)


def dynamic_voxelize(points: Tensor, grid: VoxelGrid) -> Tensor:
    cells = _positions(points, grid).floor()
    inside = ((cells >= 0) & (cells < torch.tensor(grid.grid_size))).all(1)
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
    members, coors, counts = _kept_members(points, grid, max_num_points, max_voxels)
    means = points.new_zeros(len(members), points.shape[1])
    for row, kept in enumerate(members):
        means[row] = _ordered_sum(points[kept]) / counts[row : row + 1]
    return means, coors, counts


def dynamic_scatter(feats: Tensor, coors: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
    members = _members_by_cell(coors)
    cells = sorted(members)
    reduced = feats.new_zeros(len(cells), feats.shape[1])
    for row, cell in enumerate(cells):
        values = _widen(feats[members[cell]])
        if reduce == "max":
            reduced[row] = values.masked_fill(values.isnan(), -math.inf).amax(0)
        else:
            reduced[row] = _ordered_sum(values) / _int32(len(values) if reduce == "mean" else 1, 1)
    return reduced, _int32(cells, len(cells), coors.shape[1])


def spvoxelize(values: Tensor, idx_query: Tensor, counts: Tensor) -> Tensor:
    voxels = values.new_zeros(len(counts), values.shape[1])
    for (row,), members in _members_by_cell(idx_query[:, None]).items():
        if row < len(counts) and counts[row] != 0:
            voxels[row] = _ordered_sum(values[members]) / counts[row : row + 1]
    return voxels


def spdevoxelize(voxel_feats: Tensor, neighbours: Tensor, weights: Tensor) -> Tensor:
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
    rows = _members_by_cell(coors.flip(1) if grid.coord_order == "zyx" else coors)
    positions = _positions(points, grid) - (0.5 if align == "center" else 0)
    neighbours = torch.full((len(points), 8), -1, dtype=torch.int32)
    weights = positions.new_zeros(len(points), 8)
    for point in (dynamic_voxelize(points, grid)[:, 0] >= 0).nonzero().flatten().tolist():
        position = positions[point].tolist()
        around = [(math.floor(along), math.floor(along) + 1) for along in position]
        for tap, cell in enumerate(itertools.product(*around)):
            if cell in rows:
                neighbours[point, tap] = rows[cell][0]
                weights[point, tap] = math.prod(1 - abs(p - c) for p, c in zip(position, cell))
    return neighbours, weights / weights.sum(1, keepdim=True).clamp(min=1e-30)

"""Voxelization."""

from __future__ import annotations

from typing import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from ..._native import abi
from ...checks import LARGEST_INDEX
from ..grid import count_cells
from .cells import CellIndex
from .indexing import (
    count_rows,
    row_numbers,
    sum_rows,
    take,
    where_true,
    widened,
    with_zero_row,
    without_zero_row,
)


def _cells(cloud: Tensor, numbers: Sequence[float], zyx: bool) -> Tensor:
    """(N, 3) int32, and -1, -1, -1 outside the grid."""
    size, low = torch.tensor(numbers[:6], dtype=torch.float32, device=cloud.device).view(2, 3)
    cells = ((widened(cloud[:, :3]) - low) / size).floor()
    is_near = (cells >= 0) & (cells < 2.0**30)  # which NaN is not
    cells = torch.where(is_near, cells, 2.0**30).int()
    x, y, z = (cells < cells.new_tensor(count_cells(*numbers))).unbind(1)
    return torch.where((x & y & z)[:, None], cells.flip(1) if zyx else cells, -1)


def _with_sample(cells: Tensor, sample: int, batched: bool) -> Tensor:
    return F.pad(cells, (1, 0), value=sample) if batched else cells


def dynamic_voxelize(
    clouds: Sequence[Tensor], numbers: Sequence[float], zyx: bool, batched: bool
) -> Tensor:
    return torch.cat(
        [_with_sample(_cells(each, numbers, zyx), at, batched) for at, each in enumerate(clouds)]
    )


def _number_voxels(cells: Tensor, sizes: Sequence[int], max_voxels: int) -> tuple[Tensor, Tensor]:
    """Each point's voxel, from 1 in order of appearance, or 0; and each voxel's first point."""
    index = CellIndex(cells.long().unbind(1), sizes)
    first_points = take(index.first_rows(), index.numbers)  # (N,)
    is_first = (first_points == row_numbers(cells)) & (index.numbers > 0)
    ordinals = is_first.long().cumsum(0)
    is_first = is_first & (ordinals <= max_voxels)
    return take(ordinals * is_first.long(), first_points), where_true(is_first)


def _places(voxels: Tensor, counts: Tensor) -> Tensor:
    """(N,): how many earlier points share each point's voxel."""
    points = row_numbers(voxels)
    order = (voxels * points.shape[0] + points).sort().indices
    return points.scatter(0, order, points) - take(counts.cumsum(0) - counts, voxels)


def _voxelize_one(
    cloud: Tensor, cells: Tensor, sizes: Sequence[int], max_points: int, max_voxels: int, kind: int
) -> tuple[Tensor, ...]:
    voxels, first_points = _number_voxels(cells, sizes, max_voxels)
    rows = first_points.shape[0]
    counts = count_rows(voxels, rows)
    if max_points < LARGEST_INDEX or kind == abi.MEMBER_POINTS:
        places = _places(voxels, counts)
        voxels = voxels * (places < max_points).long()
    counts = without_zero_row(counts, rows).int().clamp(max=max_points)
    slots = voxels  # from 1
    if kind == abi.MEMBER_POINTS:
        slots = ((voxels - 1) * max_points + places + 1) * (voxels > 0).long()
        members = slots.new_zeros(rows * max_points + 1).scatter(0, slots, row_numbers(slots) + 1)
        members = without_zero_row(members, rows * max_points).view(rows, max_points)
        features = F.embedding(members, with_zero_row(cloud))
    elif kind == abi.MEAN_POINT:
        features = (sum_rows(widened(cloud), voxels, rows) / counts[:, None]).to(cloud.dtype)
    else:
        features = cloud.new_zeros(rows, 0)
    return features, cells.index_select(0, first_points), counts, slots


def voxelize(
    clouds: Sequence[Tensor],
    numbers: Sequence[float],
    zyx: bool,
    batched: bool,
    max_points: int,
    max_voxels: int,
    kind: int,
    padded: bool,
    with_slots: bool,
) -> tuple[Tensor, ...]:
    sizes = count_cells(*numbers)[:: -1 if zyx else 1]
    samples, earlier_slots = [], 0
    for sample, cloud in enumerate(clouds):
        features, cells, counts, slots = _voxelize_one(
            cloud, _cells(cloud, numbers, zyx), sizes, max_points, max_voxels, kind
        )
        slots = torch.where(slots > 0, slots + earlier_slots - 1, -1).int()
        earlier_slots += cells.shape[0] * (max_points if kind == abi.MEMBER_POINTS else 1)
        samples.append((features, _with_sample(cells, sample, batched), counts, slots))
    features, coors, counts, slots = map(torch.cat, zip(*samples))
    total = counts.new_zeros(()) + counts.shape[0]
    if padded:
        rows = torch.arange(1, max_voxels * len(clouds) + 1, device=counts.device)
        rows = rows * (rows <= total).long()
        features, coors, counts = (
            with_zero_row(each).index_select(0, rows) for each in (features, coors + 1, counts)
        )
        coors = coors - 1
    return features, coors, counts, slots, total

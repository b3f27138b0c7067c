"""Voxelization."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np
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

MAX_LISTED_FACES = 2**16  # along an axis


def _faces(size: float, low: float, count: int) -> list[float]:
    """The least float32 in each of `count` cells, by bisecting the floats in their order."""

    def as_float(ordinals: np.ndarray) -> np.ndarray:
        return np.copysign(np.abs(ordinals).astype(np.int32).view(np.float32), np.float32(ordinals))

    infinity = int(np.float32(np.inf).view(np.int32))
    below, above = np.full(count, -infinity), np.full(count, infinity)
    while (above - below > 1).any():
        middle = (below + above) // 2
        with np.errstate(over="ignore"):
            reaches = (as_float(middle) - np.float32(low)) / np.float32(size) >= np.arange(count)
        below, above = np.where(reaches, below, middle), np.where(reaches, middle, above)
    return as_float(above).tolist()


def _cells_along(places: Tensor, size: float, low: float, count: int) -> Tensor:
    """(N,) int32, and negative outside the grid.

    A runtime may multiply by the reciprocal, which moves points that lie on a face. So the quotient
    only finds the nearest face, and a comparison tells the side.
    """
    quotients = (places - float(np.float32(low))) / float(np.float32(size))
    is_near = (quotients > -1) & (quotients < 2.0**30)  # which NaN is not
    quotients = torch.where(is_near, quotients, -1)
    if places.dtype == torch.float32 and count <= MAX_LISTED_FACES:
        nearest = (quotients + 0.5).clamp(0, count).floor().long()
        faces = torch.tensor(_faces(size, low, count + 1), device=places.device)
        cells = (nearest - (places < take(faces, nearest)).long()).int()
    else:
        cells = quotients.floor().int()
    return torch.where(is_near & (cells < count), cells, -1)


def _cells(cloud: Tensor, numbers: Sequence[float], zyx: bool) -> Tensor:
    """(N, 3) int32, and -1, -1, -1 outside the grid."""
    axes = zip(widened(cloud[:, :3]).unbind(1), numbers[:3], numbers[3:6], count_cells(*numbers))
    x, y, z = (_cells_along(*each) for each in axes)
    is_inside = (x >= 0) & (y >= 0) & (z >= 0)
    return torch.where(is_inside[:, None], torch.stack([z, y, x] if zyx else [x, y, z], 1), -1)


def _with_sample(cells: Tensor, sample: int, batched: bool) -> Tensor:
    return F.pad(cells, (1, 0), value=sample) if batched else cells


def dynamic_voxelize(
    clouds: Sequence[Tensor], numbers: Sequence[float], zyx: bool, batched: bool
) -> Tensor:
    return torch.cat(
        [_with_sample(_cells(each, numbers, zyx), at, batched) for at, each in enumerate(clouds)]
    )


def _number_voxels(cells: Tensor, sizes: Sequence[int], max_voxels: int) -> tuple[Tensor, ...]:
    """Each point's voxel, each voxel's first point, and whether `max_voxels` dropped a voxel.

    Voxels count from 1 in order of appearance, and a point that is dropped has 0.
    """
    index = CellIndex(cells.long().unbind(1), sizes)
    first_points = take(index.first_rows(), index.numbers)  # (N,)
    is_first = (first_points == row_numbers(cells)) & (index.numbers > 0)
    ordinals = is_first.long().cumsum(0)
    overflowed = is_first.long().sum() > max_voxels
    is_first = is_first & (ordinals <= max_voxels)
    return take(ordinals * is_first.long(), first_points), where_true(is_first), overflowed


def _places(voxels: Tensor, counts: Tensor, most_voxels: int) -> Tensor:
    """(N,): how many earlier points share each point's voxel. It is a radix sort, a bit a turn."""
    rows = row_numbers(voxels)
    ranks, rest = rows, voxels
    for _ in range(most_voxels.bit_length()):
        bits, rest = rest % 2, rest // 2
        ones_so_far = take(bits.scatter(0, ranks, bits).cumsum(0), ranks)
        last_zero = rows.shape[0] - 1 - bits.sum()
        ranks = torch.where(bits > 0, last_zero + ones_so_far, ranks - ones_so_far)
    return ranks - take(counts.cumsum(0) - counts, voxels)


def _voxelize_one(
    cloud: Tensor, cells: Tensor, sizes: Sequence[int], max_points: int, max_voxels: int, kind: int
) -> tuple[Tensor, ...]:
    voxels, first_points, overflowed = _number_voxels(cells, sizes, max_voxels)
    rows = first_points.shape[0]
    counts = count_rows(voxels, rows)
    if max_points < LARGEST_INDEX or kind == abi.MEMBER_POINTS:
        places = _places(voxels, counts, min(max_voxels, math.prod(sizes)))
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
    return features, cells.index_select(0, first_points), counts, slots, overflowed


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
    overflowed = clouds[0].new_zeros((), dtype=torch.bool)
    for sample, cloud in enumerate(clouds):
        features, cells, counts, slots, has_more = _voxelize_one(
            cloud, _cells(cloud, numbers, zyx), sizes, max_points, max_voxels, kind
        )
        overflowed = overflowed | has_more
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
    return features, coors, counts, slots, total, overflowed

"""Points in, voxels out.

`points` is one (N, C) tensor with x, y, z first, which gives (M, 3) `coors`; or a list of them,
which gives (M, 4) with the sample index first.
"""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from .._native import abi
from .._native.operator import is_compiling, needs_gradient
from ..checks import LARGEST_INDEX, Points, as_cap, as_clouds
from . import voxelize_kernels
from .grid import VoxelGrid, unpack
from .notices import Reporter


class HardVoxels(NamedTuple):
    voxels: Tensor  # (M, max_num_points, C), padded with zeros
    coors: Tensor  # (M, 3 or 4) int32
    num_points: Tensor  # (M,) int32


class MeanVoxels(NamedTuple):
    means: Tensor  # (M, C)
    coors: Tensor
    num_points: Tensor


class PaddedHardVoxels(NamedTuple):
    voxels: Tensor
    coors: Tensor
    num_points: Tensor
    num_voxels: Tensor  # () int32, on the points' device


class PaddedMeanVoxels(NamedTuple):
    means: Tensor
    coors: Tensor
    num_points: Tensor
    num_voxels: Tensor


class VoxelAssignment(NamedTuple):
    idx_query: Tensor  # (N,) int32
    coors: Tensor
    counts: Tensor  # (M,) int32


def voxelize(
    points: Points,
    grid: VoxelGrid,
    max_num_points: int | None,
    max_voxels: int | None,
    kind: int,
    reporter: Reporter | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Features, coors, counts, and the voxel count if padded, which no reporter stands for."""
    clouds, batched = as_clouds(points)
    padded = reporter is None
    point_cap = as_cap("max_num_points", max_num_points, optional=kind != abi.MEMBER_POINTS)
    voxel_cap = as_cap("max_voxels", max_voxels, optional=not padded)
    numbers, zyx = unpack(grid)
    features, coors, counts, _, scalar = voxelize_kernels.voxelize(
        clouds, numbers, zyx, batched, point_cap, voxel_cap, kind, padded, needs_gradient(*clouds)
    )
    if reporter is not None and not is_compiling():
        reporter.report(int(scalar), clouds, grid, voxel_cap)
    return features, coors, counts, scalar


# Python itself shows a repeated warning once.
_EVERY_CALL = Reporter(once=False, about=abi.HIT_MAX_VOXELS)


def hard_voxelize(
    points: Points, grid: VoxelGrid, max_num_points: int, max_voxels: int | None
) -> HardVoxels:
    """Groups points into voxels, exactly as mmcv's deterministic op does.

    Voxels come in order of first appearance, and each keeps its first `max_num_points` points.
    Once a sample has `max_voxels` voxels, later points still join those.
    """
    results = voxelize(points, grid, max_num_points, max_voxels, abi.MEMBER_POINTS, _EVERY_CALL)
    return HardVoxels(*results[:3])


def mean_voxelize(
    points: Points,
    grid: VoxelGrid,
    max_num_points: int | None = None,
    max_voxels: int | None = None,
) -> MeanVoxels:
    """The mean of the points that `hard_voxelize` keeps in each voxel, without storing them."""
    results = voxelize(points, grid, max_num_points, max_voxels, abi.MEAN_POINT, _EVERY_CALL)
    return MeanVoxels(*results[:3])


def hard_voxelize_padded(
    points: Points, grid: VoxelGrid, max_num_points: int, max_voxels: int
) -> PaddedHardVoxels:
    """`hard_voxelize` with `max_voxels` rows a sample, so that it never waits for the device.

    The voxels of all samples come first. Rows from `num_voxels` on are zero, with coors of -1.
    """
    results = voxelize(points, grid, max_num_points, max_voxels, abi.MEMBER_POINTS, None)
    return PaddedHardVoxels(*results)


def mean_voxelize_padded(
    points: Points, grid: VoxelGrid, max_num_points: int | None, max_voxels: int
) -> PaddedMeanVoxels:
    """`mean_voxelize` in the form of `hard_voxelize_padded`."""
    results = voxelize(points, grid, max_num_points, max_voxels, abi.MEAN_POINT, None)
    return PaddedMeanVoxels(*results)


def _detached(clouds: list[Tensor]) -> list[Tensor]:
    return [cloud.detach() if cloud.requires_grad else cloud for cloud in clouds]


def dynamic_voxelize(points: Points, grid: VoxelGrid) -> Tensor:
    """Each point's cell, as (N, 3 or 4) int32. Outside the grid, all three are -1."""
    clouds, batched = as_clouds(points)
    numbers, zyx = unpack(grid)
    return voxelize_kernels.point_cells(_detached(clouds), numbers, zyx, batched)


def assign_voxels(points: Points, grid: VoxelGrid) -> VoxelAssignment:
    """Each point's voxel row, or -1, and the voxels in order of first appearance."""
    clouds, batched = as_clouds(points)
    numbers, zyx = unpack(grid)
    clouds, no_cap = _detached(clouds), LARGEST_INDEX
    _, coors, counts, rows, _ = voxelize_kernels.voxelize(
        clouds, numbers, zyx, batched, no_cap, no_cap, abi.NO_FEATURES, False, True
    )
    return VoxelAssignment(rows, coors, counts)

"""Groups points into voxels."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from .._native import abi
from .._native.operator import needs_gradient
from .._native.tracing import is_compiling
from ..checks import LARGEST_INDEX, Points, as_cap, as_clouds
from ..errors import InputError
from . import voxelize_kernels
from .grid import VoxelGrid, unpack
from .notices import Reporter, report_in_graph

# Padding is allocated whatever the data, so a huge number that was meant as "no cap" is refused.
MAX_PADDED_POINTS, MAX_PADDED_VOXELS = 2**20, 2**24


class HardVoxels(NamedTuple):
    """The result of `hard_voxelize`, for M voxels.

    Attributes:
        voxels: (M, max_num_points, C): each voxel's points, followed by zeros.
        coors: (M, 3) int32 cells in the grid's `coord_order`. For a list of clouds it is (M, 4),
            with the sample index first.
        num_points: (M,) int32: how many points each voxel kept.
    """

    voxels: Tensor
    coors: Tensor
    num_points: Tensor


class MeanVoxels(NamedTuple):
    """The result of `mean_voxelize`, for M voxels.

    Attributes:
        means: (M, C): the mean of the points that each voxel kept.
        coors: (M, 3) int32 cells in the grid's `coord_order`. For a list of clouds it is (M, 4),
            with the sample index first.
        num_points: (M,) int32: how many points each mean covers.
    """

    means: Tensor
    coors: Tensor
    num_points: Tensor


class _PaddedHardFields(NamedTuple):
    voxels: Tensor
    coors: Tensor
    num_points: Tensor
    num_voxels: Tensor


class _PaddedMeanFields(NamedTuple):
    means: Tensor
    coors: Tensor
    num_points: Tensor
    num_voxels: Tensor


class PaddedHardVoxels(_PaddedHardFields):
    """The result of `hard_voxelize_padded`. It has R = samples * max_voxels rows.

    Attributes:
        voxels: (R, max_num_points, C): each voxel's points, followed by zeros. Padding rows are 0.
        coors: (R, 3) int32 cells in the grid's `coord_order`, or (R, 4) with the sample index first
            for a list of clouds. Padding rows are -1.
        num_points: (R,) int32: how many points each voxel kept. Padding rows are 0.
        num_voxels: () int32, on the points' device. Rows from this one on are padding.
        overflowed: () bool, on the same device: whether `max_voxels` dropped a voxel. It is only
            an attribute, so the result unpacks into the other four.
    """

    overflowed: Tensor


class PaddedMeanVoxels(_PaddedMeanFields):
    """The result of `mean_voxelize_padded`. It has R = samples * max_voxels rows.

    Attributes:
        means: (R, C): the mean of the points that each voxel kept. Padding rows are 0.
        coors: (R, 3) int32 cells in the grid's `coord_order`, or (R, 4) with the sample index first
            for a list of clouds. Padding rows are -1.
        num_points: (R,) int32: how many points each mean covers. Padding rows are 0.
        num_voxels: () int32, on the points' device. Rows from this one on are padding.
        overflowed: () bool, on the same device: whether `max_voxels` dropped a voxel. It is only
            an attribute, so the result unpacks into the other four.
    """

    overflowed: Tensor


class VoxelAssignment(NamedTuple):
    """The result of `assign_voxels`, for N points in M voxels.

    Attributes:
        idx_query: (N,) int32: each point's row of `coors`, or -1 outside the grid.
        coors: (M, 3) int32 cells in the grid's `coord_order`. For a list of clouds it is (M, 4),
            with the sample index first.
        counts: (M,) int32: how many points lie in each voxel.
    """

    idx_query: Tensor
    coors: Tensor
    counts: Tensor


def _check_padding(name: str, cap: int | None, limit: int, remedy: str) -> None:
    if cap is not None and cap > limit:
        raise InputError(
            f"{name} is {cap:,}, but the result is padded to it, so the limit is {limit:,}. "
            f"mmvoxel.ops.count_dropped gives the value that is needed, and {remedy} needs no cap."
        )


def voxelize(
    points: Points,
    grid: VoxelGrid,
    max_num_points: int | None,
    max_voxels: int | None,
    kind: int,
    reporter: Reporter | None,
) -> tuple[Tensor, ...]:
    """Checks the arguments, voxelizes, and warns through `reporter`.

    Returns features, coors and counts. `reporter=None` selects the padded form, which never waits
    for the device. It cannot warn, so it also returns the voxel count and the `overflowed` flag.
    """
    clouds, batched = as_clouds(points)
    point_cap = as_cap("max_num_points", max_num_points, optional=kind != abi.MEMBER_POINTS)
    voxel_cap = as_cap("max_voxels", max_voxels, optional=reporter is not None)
    if kind == abi.MEMBER_POINTS:
        _check_padding("max_num_points", max_num_points, MAX_PADDED_POINTS, "mean_voxelize")
    numbers, zyx = unpack(grid)
    given = clouds, numbers, zyx, batched, point_cap, voxel_cap, kind
    with_slots = needs_gradient(*clouds)
    if reporter is None:
        _check_padding("max_voxels", max_voxels, MAX_PADDED_VOXELS, "the op without padding")
        results = voxelize_kernels.voxelize_with_flag(*given, with_slots)
        return *results[:3], *results[4:]
    features, coors, counts, _, notices = voxelize_kernels.voxelize(*given, False, with_slots)
    if not is_compiling():
        reporter.report(int(notices), clouds, grid, voxel_cap)
    elif voxel_cap < LARGEST_INDEX:
        coors = report_in_graph(coors, notices[None], voxel_cap)
    return features, coors, counts


# The ops warn on every call. Python's default filter hides the repeats.
_EVERY_CALL = Reporter(once=False, about=abi.HIT_MAX_VOXELS)


def hard_voxelize(
    points: Points, grid: VoxelGrid, max_num_points: int, max_voxels: int | None
) -> HardVoxels:
    """Groups points into voxels, exactly as mmcv's deterministic op does.

    A point p lies in the cell floor((p - range_min) / voxel_size). Voxels come in the order in
    which their first points appear. Gradients flow from `voxels` to `points`.

    Args:
        points: one (N, C) float cloud with x, y, z first, or a list of B such clouds, whose N may
            differ. Points outside the grid, or with a non-finite coordinate, are dropped.
        grid: the `VoxelGrid`. Its `coord_order` sets the column order of `coors`.
        max_num_points: each voxel keeps its first `max_num_points` points.
        max_voxels: each sample keeps its first `max_voxels` voxels, and later points still join
            those. Dropping a voxel gives a `MaxVoxelsWarning`. None or -1 means no cap.

    Returns:
        `HardVoxels`: `voxels` (M, max_num_points, C), padded with zeros; `coors` (M, 3) int32; and
        `num_points` (M,) int32. For a list, the samples' voxels are concatenated, and `coors` is
        (M, 4) with the sample index first.

    Example:
        >>> from mmvoxel import ops
        >>> grid = ops.VoxelGrid([1, 1, 1], [0, 0, 0, 4, 4, 4])
        >>> points = torch.tensor([[2.5, 0, 0], [0.5, 1, 0], [2.0, 0, 0]])
        >>> voxels, coors, num_points = ops.hard_voxelize(points, grid, 2, max_voxels=100)
        >>> voxels.tolist()
        [[[2.5, 0.0, 0.0], [2.0, 0.0, 0.0]], [[0.5, 1.0, 0.0], [0.0, 0.0, 0.0]]]
        >>> coors.tolist(), num_points.tolist()  # cells are z, y, x
        ([[0, 0, 2], [0, 1, 0]], [2, 1])
    """
    results = voxelize(points, grid, max_num_points, max_voxels, abi.MEMBER_POINTS, _EVERY_CALL)
    return HardVoxels(*results)


def mean_voxelize(
    points: Points,
    grid: VoxelGrid,
    max_num_points: int | None = None,
    max_voxels: int | None = None,
) -> MeanVoxels:
    """Averages the points in each voxel, without building the (M, max_num_points, C) tensor.

    In terms of `hard_voxelize`, means[m] = voxels[m].sum(0) / num_points[m]. Voxels come in the
    order in which their first points appear. Gradients flow from `means` to `points`.

    Args:
        points: one (N, C) float cloud with x, y, z first, or a list of B such clouds, whose N may
            differ. Points outside the grid, or with a non-finite coordinate, are dropped.
        grid: the `VoxelGrid`. Its `coord_order` sets the column order of `coors`.
        max_num_points: averages only this many first points of a voxel. None or -1 means all.
        max_voxels: each sample keeps its first `max_voxels` voxels. Dropping a voxel gives a
            `MaxVoxelsWarning`. None or -1 means no cap.

    Returns:
        `MeanVoxels`: `means` (M, C), `coors` (M, 3) int32 and `num_points` (M,) int32. For a list,
        the samples' voxels are concatenated, and `coors` is (M, 4) with the sample index first.

    Example:
        >>> from mmvoxel import ops
        >>> grid = ops.VoxelGrid([1, 1, 1], [0, 0, 0, 4, 4, 4])
        >>> points = torch.tensor([[2.5, 0, 0], [0.5, 1, 0], [2.0, 0, 0]])
        >>> means, coors, num_points = ops.mean_voxelize(points, grid)
        >>> means.tolist(), num_points.tolist()
        ([[2.25, 0.0, 0.0], [0.5, 1.0, 0.0]], [2, 1])
    """
    results = voxelize(points, grid, max_num_points, max_voxels, abi.MEAN_POINT, _EVERY_CALL)
    return MeanVoxels(*results)


def hard_voxelize_padded(
    points: Points, grid: VoxelGrid, max_num_points: int, max_voxels: int
) -> PaddedHardVoxels:
    """`hard_voxelize` with fixed output shapes, for CUDA graphs and torch.compile.

    It never waits for the device, so it sets `overflowed` where the plain op would warn.

    Args:
        points: one (N, C) float cloud with x, y, z first, or a list of B such clouds, whose N may
            differ. Points outside the grid, or with a non-finite coordinate, are dropped.
        grid: the `VoxelGrid`. Its `coord_order` sets the column order of `coors`.
        max_num_points: each voxel keeps its first `max_num_points` points.
        max_voxels: each sample keeps its first `max_voxels` voxels. The outputs have
            R = B * max_voxels rows, where B is 1 for a single cloud.

    Returns:
        `PaddedHardVoxels`: `voxels` (R, max_num_points, C); `coors` (R, 3), or (R, 4) with the
        sample index first for a list; `num_points` (R,); and `num_voxels`, a scalar on the device.
        The voxels of all samples fill the first `num_voxels` rows. The remaining rows are 0, with
        `coors` of -1.

    Example:
        >>> from mmvoxel import ops
        >>> grid = ops.VoxelGrid([1, 1, 1], [0, 0, 0, 4, 4, 4])
        >>> cloud = torch.tensor([[2.5, 0, 0]])
        >>> padded = ops.hard_voxelize_padded([cloud, cloud], grid, 5, max_voxels=2)
        >>> tuple(padded.voxels.shape), int(padded.num_voxels), bool(padded.overflowed)
        ((4, 5, 3), 2, False)
        >>> padded.coors.tolist()
        [[0, 0, 0, 2], [1, 0, 0, 2], [-1, -1, -1, -1], [-1, -1, -1, -1]]
    """
    results = voxelize(points, grid, max_num_points, max_voxels, abi.MEMBER_POINTS, None)
    padded = PaddedHardVoxels(*results[:4])
    padded.overflowed = results[4]
    return padded


def mean_voxelize_padded(
    points: Points, grid: VoxelGrid, max_num_points: int | None, max_voxels: int
) -> PaddedMeanVoxels:
    """`mean_voxelize` with fixed output shapes, for CUDA graphs and torch.compile.

    It never waits for the device, so it sets `overflowed` where the plain op would warn.

    Args:
        points: one (N, C) float cloud with x, y, z first, or a list of B such clouds, whose N may
            differ. Points outside the grid, or with a non-finite coordinate, are dropped.
        grid: the `VoxelGrid`. Its `coord_order` sets the column order of `coors`.
        max_num_points: averages only this many first points of a voxel. None or -1 means all.
        max_voxels: each sample keeps its first `max_voxels` voxels. The outputs have
            R = B * max_voxels rows, where B is 1 for a single cloud.

    Returns:
        `PaddedMeanVoxels`: `means` (R, C); `coors` (R, 3), or (R, 4) with the sample index first
        for a list; `num_points` (R,); and `num_voxels`, a scalar on the device. The voxels of all
        samples fill the first `num_voxels` rows. The remaining rows are 0, with `coors` of -1.

    Example:
        >>> from mmvoxel import ops
        >>> grid = ops.VoxelGrid([1, 1, 1], [0, 0, 0, 4, 4, 4])
        >>> points = torch.tensor([[2.5, 0, 0], [2.0, 0, 0]])
        >>> padded = ops.mean_voxelize_padded(points, grid, None, max_voxels=2)
        >>> padded.means.tolist(), padded.num_points.tolist(), int(padded.num_voxels)
        ([[2.25, 0.0, 0.0], [0.0, 0.0, 0.0]], [2, 0], 1)
    """
    results = voxelize(points, grid, max_num_points, max_voxels, abi.MEAN_POINT, None)
    padded = PaddedMeanVoxels(*results[:4])
    padded.overflowed = results[4]
    return padded


def _detached(clouds: list[Tensor]) -> list[Tensor]:
    return [cloud.detach() if cloud.requires_grad else cloud for cloud in clouds]


def dynamic_voxelize(points: Points, grid: VoxelGrid) -> Tensor:
    """Finds each point's cell, floor((p - range_min) / voxel_size), without grouping the points.

    Args:
        points: one (N, C) float cloud with x, y, z first, or a list of such clouds.
        grid: the `VoxelGrid`. Its `coord_order` sets the column order of the result.

    Returns:
        (N, 3) int32 cells. A point that is outside the grid, or not finite, gets -1, -1, -1. For a
        list, the clouds are concatenated, and the result is (N, 4) with the sample index first.

    Example:
        >>> from mmvoxel import ops
        >>> grid = ops.VoxelGrid([1, 1, 1], [0, 0, 0, 4, 4, 4])
        >>> points = torch.tensor([[2.5, 1, 0], [9.0, 0, 0]])
        >>> ops.dynamic_voxelize(points, grid).tolist()  # z, y, x
        [[0, 1, 2], [-1, -1, -1]]
        >>> ops.dynamic_voxelize([points[:1], points[1:]], grid).tolist()
        [[0, 0, 1, 2], [1, -1, -1, -1]]
    """
    clouds, batched = as_clouds(points)
    numbers, zyx = unpack(grid)
    return voxelize_kernels.dynamic_voxelize(_detached(clouds), numbers, zyx, batched)


def assign_voxels(points: Points, grid: VoxelGrid) -> VoxelAssignment:
    """Finds the occupied voxels and each point's voxel, as `spvoxelize` takes them.

    There are no caps. Voxels come in the order in which their first points appear.

    Args:
        points: one (N, C) float cloud with x, y, z first, or a list of such clouds.
        grid: the `VoxelGrid`. Its `coord_order` sets the column order of `coors`.

    Returns:
        `VoxelAssignment`: `idx_query` (N,), each point's row of `coors`, or -1 outside the grid;
        `coors` (M, 3); and `counts` (M,). All are int32. For a list, both points and voxels are
        concatenated, and `coors` is (M, 4) with the sample index first.

    Example:
        >>> from mmvoxel import ops
        >>> grid = ops.VoxelGrid([1, 1, 1], [0, 0, 0, 4, 4, 4])
        >>> points = torch.tensor([[2.5, 0, 0], [0.5, 1, 0], [2.0, 0, 0], [9.0, 0, 0]])
        >>> idx_query, coors, counts = ops.assign_voxels(points, grid)
        >>> idx_query.tolist(), coors.tolist(), counts.tolist()
        ([0, 1, 0, -1], [[0, 0, 2], [0, 1, 0]], [2, 1])
    """
    clouds, batched = as_clouds(points)
    numbers, zyx = unpack(grid)
    clouds, no_cap = _detached(clouds), LARGEST_INDEX
    _, coors, counts, rows, _ = voxelize_kernels.voxelize(
        clouds, numbers, zyx, batched, no_cap, no_cap, abi.NO_FEATURES, False, True
    )
    return VoxelAssignment(rows, coors, counts)

"""The grid that points are sorted into."""

from __future__ import annotations

import functools
import math
from typing import Any, Sequence

import numpy as np
from torch import Tensor

from .._native import abi
from .._native.arguments import Clouds
from .._native.launch import Call
from .._native.tracing import as_constant, constant_when_compiled
from ..errors import InputError

COORD_ORDERS = ("zyx", "xyz")
MAX_CELLS_PER_AXIS = 2**30
MAX_CELLS = 2**60


def check_coord_order(coord_order: str) -> None:
    if coord_order not in COORD_ORDERS:
        raise InputError(f"coord_order is {coord_order!r}, but it must be 'zyx' or 'xyz'")


def _finite_numbers(name: str, values: Sequence[float], layout: str) -> tuple[float, ...]:
    try:
        numbers = () if isinstance(values, str) else tuple(map(as_constant, values))
    except (TypeError, ValueError):
        numbers = ()
    count = len(layout.split())
    if len(numbers) != count or not all(abs(number) < 3e38 for number in numbers):
        raise InputError(f"{name} is {values!r}, but it must be {count} finite numbers: {layout}")
    return numbers


class VoxelGrid:
    """A box divided into equal voxels. It is immutable and hashable.

    Each axis has (max - min) / size cells, rounded to the nearest integer with halves going up. A
    point p lies in the cell floor((p - min) / size). Sizes and ranges are rounded to float32 first.

    Args:
        voxel_size: a voxel's size along x, y and z, in metres.
        point_cloud_range: x_min, y_min, z_min, x_max, y_max, z_max.
        coord_order: the column order of `coors`: "zyx" (mmcv) or "xyz" (MapTR, BEVFusion). Sizes
            and ranges are x, y, z in both cases.

    Example:
        >>> from mmvoxel import VoxelGrid
        >>> grid = VoxelGrid([0.1, 0.1, 0.2], [-15, -30, -5, 15, 30, 3])
        >>> grid.grid_size, grid.shape
        ((300, 600, 40), (40, 600, 300))
    """

    def __init__(
        self,
        voxel_size: Sequence[float],
        point_cloud_range: Sequence[float],
        coord_order: str = "zyx",
    ) -> None:
        check_coord_order(coord_order)
        size = _finite_numbers("voxel_size", voxel_size, "x y z")
        box = _finite_numbers(
            "point_cloud_range", point_cloud_range, "x_min y_min z_min x_max y_max z_max"
        )
        self._numbers = size + box
        self._coord_order = coord_order
        self._grid_size = count_cells(*self._numbers)

    @property
    def voxel_size(self) -> tuple[float, ...]:
        """A voxel's size along x, y and z."""
        return self._numbers[:3]

    @property
    def point_cloud_range(self) -> tuple[float, ...]:
        """x_min, y_min, z_min, x_max, y_max, z_max."""
        return self._numbers[3:]

    @property
    def coord_order(self) -> str:
        """The column order of `coors`: "zyx" or "xyz"."""
        return self._coord_order

    @property
    def grid_size(self) -> tuple[int, ...]:
        """The number of cells along x, y and z."""
        return self._grid_size

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of cells along each axis, in `coord_order`."""
        return self._grid_size[::-1] if self._coord_order == "zyx" else self._grid_size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, VoxelGrid) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self._numbers, self._coord_order))

    def __repr__(self) -> str:
        return (
            f"VoxelGrid(voxel_size={list(self.voxel_size)}, "
            f"point_cloud_range={list(self.point_cloud_range)}, coord_order={self.coord_order!r})"
        )


@constant_when_compiled
def count_cells(*numbers: float) -> tuple[int, ...]:
    """The cells along x, y and z, from the sizes and the range."""
    return _count_cells(numbers)


@functools.lru_cache(maxsize=256)
def _count_cells(numbers: tuple[float, ...]) -> tuple[int, ...]:
    size, low, high = np.array(numbers, dtype=np.float32).reshape(3, 3)
    if (size <= 0).any():
        raise InputError(f"voxel_size is {list(numbers[:3])}, but each size must be above 0")
    with np.errstate(over="ignore"):
        quotients = ((high - low) / size).tolist()
    described = f"point_cloud_range {list(numbers[3:])} with voxel_size {list(numbers[:3])}"
    for axis, cells in zip("xyz", quotients):
        if cells < 0.5:
            raise InputError(
                f"{described} has no cell along {axis}; the range is x_min y_min z_min x_max y_max "
                "z_max, and must span at least one voxel"
            )
    if max(quotients) > MAX_CELLS_PER_AXIS or math.prod(quotients) > MAX_CELLS:
        raise InputError(
            f"{described} gives {' x '.join(f'{cells:.3g}' for cells in quotients)} cells, but the "
            "limits are 2^30 an axis and 2^60 in all; use larger voxels or a smaller range"
        )
    # Halves round up, as in mmcv's kernel.
    return tuple(math.floor(cells + 0.5) for cells in quotients)


@functools.lru_cache(maxsize=256)
def native_grid(numbers: tuple[float, ...], zyx: bool) -> Any:
    size, low, _ = map(tuple, np.array(numbers, dtype=np.float32).reshape(3, 3).tolist())
    return abi.STRUCTS["grid"](origin=low, size=size, shape=_count_cells(numbers), zyx=zyx)


def call_on_clouds(
    op: str, clouds: Sequence[Tensor], numbers: Sequence[float], zyx: bool, batched: bool
) -> Call:
    batch = Clouds(clouds, batched)
    call = Call(op, batch.device, clouds=batch)
    call.point_to("grid", native_grid(tuple(numbers), zyx))
    return call


def unpack(grid: VoxelGrid) -> tuple[tuple[float, ...], bool]:
    """Returns the sizes and range as nine floats, and whether the order is zyx.

    A torch operator can take only such plain values.
    """
    if not isinstance(grid, VoxelGrid):
        raise TypeError(f"grid is {grid!r}, but it must be a VoxelGrid(voxel_size, range)")
    return grid._numbers, grid._coord_order == "zyx"

"""MinkowskiEngine's description of a kernel, and the offsets of its taps."""

from __future__ import annotations

import enum
import functools
import itertools
import math
from typing import Sequence

from ....checks import is_whole
from ....errors import MissingOpError
from ....ops.cell_lookup import Offsets
from ....sparse.module import Size
from ..cell_layers import as_sizes

RegionType = enum.Enum("RegionType", "HYPER_CUBE HYPER_CROSS CUSTOM", start=0)


def check_dimension(dimension: int) -> None:
    if not (is_whole(dimension) and 1 <= dimension <= 4):
        raise ValueError(f"dimension is {dimension!r}, but mmvoxel's cells have from 1 to 4 axes")


@functools.lru_cache(maxsize=256)
def box_offsets(sizes: tuple[int, ...], steps: tuple[int, ...], centred: bool = True) -> Offsets:
    """With x fastest. An even size starts at 0."""
    axes = []
    for size, step in zip(sizes, steps):
        before = size // 2 if centred and size % 2 else 0
        axes.append([(at - before) * step for at in range(size)])
    return tuple((0, *each[::-1]) for each in itertools.product(*axes[::-1]))


class KernelGenerator:
    def __init__(
        self,
        kernel_size: Size = -1,
        stride: Size = 1,
        dilation: Size = 1,
        is_transpose: bool = False,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offsets: object = None,
        expand_coordinates: bool = False,
        axis_types: object = None,
        dimension: int = -1,
    ) -> None:
        """Its layer says whether it is transposed."""
        check_dimension(dimension)
        self.region_type, self.region_offsets = region_type, region_offsets
        self.axis_types, self.expand_coordinates = axis_types, expand_coordinates
        self._check_shape()
        self.kernel_size = list(as_sizes("kernel_size", kernel_size, dimension))
        self.kernel_stride = list(as_sizes("stride", stride, dimension))
        self.kernel_dilation = list(as_sizes("dilation", dilation, dimension))
        self.kernel_volume = math.prod(self.kernel_size)
        self.dimension = dimension

    def _check_shape(self) -> None:
        is_custom = self.region_offsets is not None or self.axis_types
        if self.region_type != RegionType.HYPER_CUBE or is_custom:
            raise MissingOpError(
                f"the kernel has {self.region_type} and axis_types={self.axis_types}, but mmvoxel "
                "stands in for MinkowskiEngine's HYPER_CUBE only; use a box, or that library itself"
            )

    def offsets(self, units: Sequence[int]) -> Offsets:
        self._check_shape()  # again, since a project may have assigned it
        steps = tuple(unit * each for unit, each in zip(units, self.kernel_dilation))
        return box_offsets(tuple(self.kernel_size), steps)

    def __repr__(self) -> str:
        sizes = self.kernel_size, self.kernel_stride, self.kernel_dilation
        return "kernel_size={}, stride={}, dilation={}".format(*sizes)

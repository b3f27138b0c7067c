"""TorchSparse 1.4. A cell is x, y, z and then the sample, in the input's units."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from ....ops import cell_lookup
from ....ops.cell_lookup import Offsets
from ....ops.kernel_map import KernelMap
from ....sparse.module import Size
from . import kernel_maps
from .cells import (
    ONES,
    Triple,
    as_row,
    divided,
    only_floors,
    reached_multiples,
    sorted_distinct,
    tap_offsets,
    times,
)
from .convolution import ConvolutionBase, check_input, convolve, geometry
from .tensors import SparseTensorBase, attribute_of, make_ntuple


class SparseTensor(SparseTensorBase):
    sample_column = 3
    _caches, spatial_range = attribute_of("2.1", "_caches"), attribute_of("2.1", "spatial_range")

    def __init__(self, feats: Any, coords: Any, stride: Size = 1) -> None:
        super().__init__(feats, coords, stride)
        self.cmaps: dict[Triple, Tensor] = {}  # the cells at each stride
        self.kmaps: kernel_maps.Cache = {}


@dataclass(frozen=True)
class Window:
    kernel_size: Triple
    stride: Triple
    rounding: ClassVar[str] = "floor"

    def _reach(self, units: Triple) -> Offsets:
        return tap_offsets(self.kernel_size, 0, units)

    def strided_cells(self, cells: Tensor, units: Triple) -> Tensor:
        cells, steps = cells.roll(1, 1), (1, *times(self.stride, units))
        if only_floors(self.kernel_size, self.stride) or not len(cells):
            found = sorted_distinct(divided(cells, steps, self.rounding))
        else:
            least = cells.amin(0)  # of the whole batch
            if units != ONES:  # a cell between the multiples of its own stride reaches none
                is_on_units = (cells == cell_lookup.floored(cells, (1, *units))).all(
                    1, keepdim=True
                )
                cells = torch.where(is_on_units, cells, least - 1)
            found = reached_multiples(cells, self._reach(units), steps, -divided(-least, steps))
        return (found * as_row(steps, found)).roll(-1, 1)

    def kernel_map(self, inputs: Tensor, outputs: Tensor, units: Triple) -> KernelMap:
        return cell_lookup.map_between(inputs, outputs, tap_offsets(self.kernel_size, 3, units))

    @classmethod
    def spdownsample(
        cls, coords: Tensor, stride: Size = 2, kernel_size: Size = 2, tensor_stride: Size = 1
    ) -> Tensor:
        window = cls(*geometry(kernel_size, stride, 1))
        return window.strided_cells(coords, make_ntuple(tensor_stride, 3))

    def map_for(self, x: SparseTensor, transposed: bool) -> tuple[KernelMap | None, SparseTensor]:
        check_input(x, SparseTensor)
        if self.kernel_size == self.stride == ONES:
            kernel_map, output = None, x.with_features(x.F)
        elif transposed:
            sizes = self.kernel_size, self.stride
            kernel_map, output, _ = kernel_maps.transposed_map(x, x.kmaps, *sizes)
            cells = kernel_maps.assigned(x.cmaps, x.kmaps, output.stride)
            output.coords = output.coords if cells is None else cells
        else:
            kernel_map, output = kernel_maps.forward_map(x, x.kmaps, self)
        kernel_maps.record(x.cmaps, x.kmaps, output.stride, output.coords)
        return kernel_map, output


def conv3d(
    input: SparseTensor,
    weight: Tensor,
    kernel_size: Size,
    bias: Tensor | None = None,
    stride: Size = 1,
    dilation: Size = 1,
    transposed: bool = False,
) -> SparseTensor:
    window = Window(*geometry(kernel_size, stride, dilation))
    return convolve(*window.map_for(input, transposed), weight, bias)


class Conv3d(ConvolutionBase):
    def _map_for(self, x: SparseTensor) -> tuple[KernelMap | None, SparseTensor]:
        return Window(self.kernel_size, self.stride).map_for(x, self.transposed)

"""The convolution of TorchSparse 2.1, whose cells and taps depend on its config."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Mapping, Sequence

import torch
from torch import Tensor

from .....checks import as_extents
from .....ops import cell_lookup
from .....ops.kernel_map import KernelMap
from .....sparse.module import Size
from .. import kernel_maps
from ..cells import (
    ONES,
    Triple,
    as_row,
    divided,
    only_floors,
    reached_multiples,
    sorted_distinct,
    tap_offsets,
)
from ..convolution import ConvolutionBase, check_input, convolve, geometry
from . import settings
from .tensors import SparseTensor

Config = Mapping[str, Any]


def _as_padding(padding: Size) -> Triple:
    return tuple(as_extents("padding", padding, 3, 0))


def _as_range(spatial_range: Sequence[int] | None) -> Triple | None:
    return (
        None if spatial_range is None else tuple(as_extents("spatial_range", spatial_range, 4, 0))
    )


def _padded_cells(
    cells: Tensor, kernel_size: Triple, stride: Triple, padding: Triple, extent: Triple | None
) -> Tensor:
    """The outputs of a dense convolution that read any of the cells, if they are within `extent`.

    Without it they end at a bound that the largest cell sets, which may leave that cell unread.
    """
    if not len(cells):
        return cells
    steps, spare = (1, *stride), (0, *(2 * p - k + 1 for p, k in zip(padding, kernel_size)))
    if extent is None:
        most = divided(cells.amax(0) + as_row(spare, cells), steps)
    else:
        most = as_row((2**30, *(each - 1 for each in extent[1:])), cells)
    least = torch.zeros_like(most)
    if settings.current.allows_negatives:
        least = divided(cells.amin(0) - as_row(spare, cells), steps, "trunc")
    reach = (0, *(p - k + 1 for p, k in zip(padding, kernel_size))), (0, *padding)
    return reached_multiples(cells, reach, steps, least, most)


def spdownsample(
    _coords: Tensor,
    stride: Size = 2,
    kernel_size: Size = 2,
    padding: Size = 0,
    spatial_range: Sequence[int] | None = None,
    downsample_mode: str = "spconv",
) -> Tensor:
    sizes, steps = geometry(kernel_size, stride, 1)
    is_minkowski = settings.checked("downsample_mode", downsample_mode) == "minkowski"
    if is_minkowski or only_floors(sizes, steps):
        return sorted_distinct(divided(_coords, (1, *steps)))
    return _padded_cells(_coords, sizes, steps, _as_padding(padding), _as_range(spatial_range))


def spupsample_generative(
    _coords: Tensor,
    stride: Size = 2,
    kernel_size: Size = 2,
    padding: Size = 0,
    spatial_range: Sequence[int] | None = None,
) -> Tensor:
    """Each cell under a kernel, moved into the range. The original does not use the padding."""
    sizes, steps = geometry(kernel_size, stride, 1)
    extent = _as_range(spatial_range)
    if extent is None:
        raise ValueError("a generative layer needs a tensor with a spatial_range")
    cells = cell_lookup.reached_from(_coords * as_row((1, *steps), _coords), tap_offsets(sizes, 0))
    most = as_row((2**30, *(each - 1 for each in extent[1:])), cells)
    return sorted_distinct(torch.minimum(cells.clamp(min=0), most))


@dataclass(frozen=True)
class Window:
    kernel_size: Triple
    stride: Triple
    padding: Triple
    input_range: Triple | None
    is_on_the_fly: bool = False  # its kmap_mode
    downsample_mode: str = "spconv"
    allows_negatives: bool = False  # a table that was made under the other setting does not fit

    @property
    def output_range(self) -> Triple | None:
        if self.input_range is None:
            return None
        axes = zip(self.input_range[1:], self.padding, self.kernel_size, self.stride)
        return self.input_range[0], *((n + 2 * p - k) // s + 1 for n, p, k, s in axes)

    def strided_cells(self, cells: Tensor, units: Triple) -> Tensor:
        rest = self.padding, self.output_range
        if self.is_on_the_fly:
            return _padded_cells(cells, self.kernel_size, self.stride, *rest)
        return spdownsample(cells, self.stride, self.kernel_size, *rest, self.downsample_mode)

    def kernel_map(self, inputs: Tensor, outputs: Tensor, units: Triple) -> KernelMap:
        before = None  # the mode "hashmap" centres every kernel, whatever its padding
        if self.is_on_the_fly:
            before = (0, 0, 0) if self.stride == ONES else self.padding
        if self.stride != ONES:
            outputs = outputs * as_row((1, *self.stride), outputs)
        offsets = tap_offsets(self.kernel_size, 0, ONES, before)
        return cell_lookup.map_between(inputs, outputs, offsets)


def _window(x: SparseTensor, size: Triple, stride: Triple, padding: Size, config: Any) -> Window:
    sizes = size, stride, _as_padding(padding), _as_range(x.spatial_range)
    if stride == ONES and math.prod(size) % 2:  # every mode gives the same
        return Window(*sizes)
    is_on_the_fly = settings.mode_of(config, "kmap_mode") == "hashmap_on_the_fly"
    downsample_mode = settings.mode_of(config, "downsample_mode")
    return Window(*sizes, is_on_the_fly, downsample_mode, settings.current.allows_negatives)


def _generative_map(x: SparseTensor, window: Window) -> tuple[KernelMap, SparseTensor]:
    """As in the original, the range is a strided layer's, and each output reads as at stride 1."""
    if window.is_on_the_fly:
        raise ValueError("a generative layer needs a config whose kmap_mode is 'hashmap'")
    level, output = kernel_maps.level_of(x, x._caches.kmaps), x.with_features(x.F)
    size, stride = window.kernel_size, window.stride
    output.stride, output.spatial_range = kernel_maps.finer_stride(x, stride), window.output_range
    output.coords = spupsample_generative(level.cells, stride, size, 0, output.spatial_range)
    inputs = level.cells * as_row((1, *stride), level.cells)
    kernel_map = cell_lookup.map_between(inputs, output.coords, tap_offsets(size, 0))
    kernel_maps.without_later_rows(kernel_map.inverse, level.first_rows)
    x._caches.kmaps = {}
    x._caches.cmaps.pop(output.stride, None)
    return kernel_map, output


def _map_for(
    x: SparseTensor,
    kernel_size: Triple,
    stride: Triple,
    padding: Size,
    config: Config | None,
    transposed: bool,
    generative: bool,
) -> tuple[KernelMap | None, SparseTensor]:
    check_input(x, SparseTensor)
    caches = x._caches
    if generative and not transposed:
        raise ValueError("a generative layer must also be transposed")
    if kernel_size == stride == ONES:
        kernel_map, output = None, x.with_features(x.F)
    elif generative:
        kernel_map, output = _generative_map(x, _window(x, kernel_size, stride, padding, config))
    elif transposed:
        kernel_map, output, undone = kernel_maps.transposed_map(
            x, caches.kmaps, kernel_size, stride
        )
        assigned = kernel_maps.assigned(caches.cmaps, caches.kmaps, output.stride)
        output.coords, output.spatial_range = assigned or (output.coords, undone.input_range)
    else:
        window = _window(x, kernel_size, stride, padding, config)
        kernel_map, output = kernel_maps.forward_map(x, caches.kmaps, window)
        output.spatial_range = window.output_range
    entry = output.coords, output.spatial_range
    kernel_maps.record(caches.cmaps, caches.kmaps, output.stride, entry)
    return kernel_map, output


def conv3d(
    input: SparseTensor,
    weight: Tensor,
    kernel_size: Size,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
    config: Config | None = None,
    transposed: bool = False,
    generative: bool = False,
    training: bool = False,
) -> SparseTensor:
    """It has a gradient whatever `training` is."""
    sizes = geometry(kernel_size, stride, dilation)
    return convolve(*_map_for(input, *sizes, padding, config, transposed, generative), weight, bias)


class Conv3d(ConvolutionBase):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size = 3,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        bias: bool = False,
        transposed: bool = False,
        generative: bool = False,
        config: Config | None = None,
    ) -> None:
        if isinstance(dilation, bool):
            raise TypeError(
                f"dilation is {dilation}. If that argument is the bias, as before TorchSparse "
                "2.1, use the target torchsparse==1.4 or torchsparse==2.0"
            )
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, bias, transposed)
        axes = zip(self.kernel_size, self.stride, _as_padding(padding))
        self.padding = tuple(k // 2 if k % 2 and s == 1 else p for k, s, p in axes)
        self.generative, self._config = generative, config

    @staticmethod
    def _has_tap_axis(taps: int, stride: Triple) -> bool:
        return taps > 1 or stride != ONES

    def _map_for(self, x: SparseTensor) -> tuple[KernelMap | None, SparseTensor]:
        sizes = self.kernel_size, self.stride, self.padding
        return _map_for(x, *sizes, self._config, self.transposed, self.generative)

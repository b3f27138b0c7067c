"""MinkowskiEngine's convolutions and local pools, and the cells that each gives."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from ....errors import MissingOpError
from ....ops.neighbours import Tables
from ....ops.pooling import pool
from ..cell_layers import CellConvolution, Epilogue, convolve_rows
from .kernels import KernelGenerator, box_offsets
from .manager import Key
from .tensors import SparseTensor, check_sparse


def _link(layer: Any, x: SparseTensor, wanted: Any, is_pool: bool = False) -> tuple[Key, Tables]:
    """The output's key, which `wanted` may give as a tensor, a key or cells, and the tables."""
    kernel, manager, key = layer.kernel_generator, x.coordinate_manager, x.coordinate_map_key
    stride, units = kernel.kernel_stride, key.stride
    if kernel.dimension != x.D:
        raise ValueError(
            f"the input has {x.D} axes, but the layer has dimension={kernel.dimension}"
        )
    if layer.is_transpose:
        if any(unit % step for unit, step in zip(units, stride)):
            raise ValueError(
                f"tensor_stride {list(units)} must be a multiple of the stride, {stride}"
            )
        units = tuple(unit // step for unit, step in zip(units, stride))
    offsets = kernel.offsets(units)
    if isinstance(wanted, Tensor):
        coarse = [unit * step for unit, step in zip(units, stride)]
        target, _ = manager.insert_and_map(wanted, units if layer.is_transpose else coarse)
    elif wanted is not None:
        target = x.key_of(wanted) if isinstance(wanted, SparseTensor) else wanted
    elif layer.is_transpose:
        target = manager.finer(key, units, offsets, layer.expand_coordinates)
    else:
        target = manager.stride(key, stride)
    if is_pool and kernel.kernel_size == stride:  # each cell then goes to the one that it floors to
        offsets = box_offsets(tuple(stride), units, centred=False)
    if layer.is_transpose:
        return target, manager.tables(target, key, offsets).inverted()
    return target, manager.tables(key, target, offsets)


class MinkowskiConvolutionBase(CellConvolution):
    is_transpose = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        convolution_mode: Any = None,
        dimension: Any = None,
    ) -> None:
        if expand_coordinates and not self.is_transpose:
            raise MissingOpError("mmvoxel has expand_coordinates only for transposed convolutions")
        kernel = kernel_generator or KernelGenerator(
            kernel_size, stride, dilation, dimension=dimension
        )
        use_mm = kernel.kernel_volume == 1 and max(kernel.kernel_stride) == 1
        taps = [] if use_mm else [kernel.kernel_volume]
        bias_shape = (1, out_channels) if bias else None
        super().__init__(in_channels, out_channels, taps, bias_shape, self.is_transpose)
        self.kernel_generator, self.dimension, self.use_mm = kernel, kernel.dimension, use_mm
        self.expand_coordinates = expand_coordinates

    def convolve(self, x: SparseTensor, epilogue: Epilogue, wanted: Any = None) -> SparseTensor:
        check_sparse(x)
        stays = self.use_mm and wanted is None
        key, tables = (x.coordinate_map_key, None) if stays else _link(self, x, wanted)
        return x.at(key, convolve_rows(x.F, self.kernel, self.bias, tables, epilogue))

    def forward(self, input: SparseTensor, coordinates: Any = None) -> SparseTensor:
        return self.in_sequence(input, coordinates)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, {self.kernel_generator}"


class MinkowskiConvolution(MinkowskiConvolutionBase):
    """The transposed layers are not of this class, so models' loops over it skip them."""


class MinkowskiConvolutionTranspose(MinkowskiConvolutionBase):
    is_transpose = True


class MinkowskiGenerativeConvolutionTranspose(MinkowskiConvolutionBase):
    is_transpose = True

    def __init__(self, *args: Any, **options: Any) -> None:
        options.update(zip(("convolution_mode", "dimension"), args[7:]))  # it has no eighth flag
        super().__init__(*args[:7], **options)
        self.expand_coordinates = True


class MinkowskiPoolingBase(nn.Module):
    reduce: str
    is_transpose = expand_coordinates = False

    def __init__(
        self,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: Any = None,
    ) -> None:
        super().__init__()
        kernel = kernel_generator or KernelGenerator(
            kernel_size, stride, dilation, dimension=dimension
        )
        self.kernel_generator, self.dimension = kernel, kernel.dimension

    def forward(self, input: SparseTensor, coordinates: Any = None) -> SparseTensor:
        check_sparse(input)
        key, tables = _link(self, input, coordinates, is_pool=True)
        return input.at(key, pool(input.F, tables.table, self.reduce))

    def extra_repr(self) -> str:
        return str(self.kernel_generator)


class MinkowskiMaxPooling(MinkowskiPoolingBase):
    reduce = "max"


class MinkowskiAvgPooling(MinkowskiPoolingBase):
    reduce = "mean"


class MinkowskiSumPooling(MinkowskiPoolingBase):
    reduce = "sum"


class MinkowskiPoolingTranspose(MinkowskiPoolingBase):
    reduce, is_transpose = "sum", True

    def __init__(
        self,
        kernel_size: Any,
        stride: Any,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        dimension: Any = None,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, dimension)
        self.expand_coordinates = expand_coordinates

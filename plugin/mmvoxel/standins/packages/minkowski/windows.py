"""MinkowskiEngine's convolutions and local pools, and the cells that each gives."""

from __future__ import annotations

from typing import Any, Union

import torch
from torch import Tensor, nn

from ....checks import check_shape
from ....errors import MissingOpError
from ....ops.convolution import FrozenNorm, compute_dtype
from ....ops.kernel_map import KernelMap
from ....ops.pooling import pool
from ....sparse.hooks import have_no_hooks
from ....sparse.module import Size
from ..cell_layers import CellConvolution, convolve_cells, initialize
from .kernels import KernelGenerator, box_offsets
from .layers import OnFeatures
from .manager import Key
from .tensors import SparseTensor, check_sparse

Cells = Union[SparseTensor, Key, Tensor, None]  # the ways to say where a layer's outputs must be
_GROUP_WIDTH = 32


def _check_expanding(expand_coordinates: bool, is_transpose: bool) -> None:
    if expand_coordinates and not is_transpose:
        raise MissingOpError("mmvoxel has expand_coordinates only for transposed layers")


def _link(
    layer: MinkowskiConvolutionBase | MinkowskiChannelwiseConvolution | MinkowskiPoolingBase,
    x: SparseTensor,
    wanted: Cells,
    is_pool: bool = False,
) -> tuple[Key, KernelMap]:
    """The output's key, and the kernel map."""
    kernel, manager, key = layer.kernel_generator, x.coordinate_manager, x.coordinate_map_key
    stride, units = kernel.kernel_stride, key.stride
    if kernel.dimension != x.D:
        raise ValueError(
            f"the input has {x.D} axes, but the layer has dimension={kernel.dimension}"
        )
    _check_expanding(kernel.expand_coordinates, layer.is_transpose)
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
        target = manager.finer(key, units, offsets, kernel.expand_coordinates)
    else:
        target = manager.stride(key, stride)
    if is_pool and kernel.kernel_size == stride:  # each cell then goes to the one that it floors to
        offsets = box_offsets(tuple(stride), units, centred=False)
    if layer.is_transpose:
        return target, manager.kernel_map(target, key, offsets).inverted()
    return target, manager.kernel_map(key, target, offsets)


class MinkowskiConvolutionBase(CellConvolution):
    is_transpose = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size = -1,
        stride: Size = 1,
        dilation: Size = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        convolution_mode: object = None,
        dimension: Any = None,
    ) -> None:
        _check_expanding(expand_coordinates, self.is_transpose)
        kernel = kernel_generator or KernelGenerator(
            kernel_size, stride, dilation, dimension=dimension
        )
        use_mm = kernel.kernel_volume == 1 and max(kernel.kernel_stride) == 1
        taps = [] if use_mm else [kernel.kernel_volume]
        bias_shape = (1, out_channels) if bias else None
        super().__init__(in_channels, out_channels, taps, bias_shape, self.is_transpose)
        self.kernel_generator, self.dimension, self.use_mm = kernel, kernel.dimension, use_mm
        kernel.expand_coordinates = expand_coordinates

    def forward(self, input: SparseTensor, coordinates: Cells = None) -> SparseTensor:
        return self.forward_fused(input, wanted=coordinates)

    _plain_forward = forward

    def forward_fused(
        self,
        x: SparseTensor,
        norm: FrozenNorm | None = None,
        residual: SparseTensor | None = None,
        relu: bool = False,
        wanted: Cells = None,
    ) -> SparseTensor:
        check_sparse(x)
        stays = self.use_mm and wanted is None
        key, kernel_map = (x.coordinate_map_key, None) if stays else _link(self, x, wanted)
        added = None
        if residual is not None:  # as with `+=`, the sum keeps the convolution's cells and dtype
            x.check_same_cells(residual, key)
            added = residual.F.to(compute_dtype(x.F, self.kernel))
        return x.at(key, convolve_cells(x.F, self.kernel, self.bias, kernel_map, norm, added, relu))

    def _torch_form(self, module: nn.Module) -> nn.Module | None:
        if type(module).forward is not OnFeatures.forward:
            return None
        held = module.plain()  # type: ignore[operator]
        return super()._torch_form(held) if have_no_hooks([held]) else None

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
        self.kernel_generator.expand_coordinates = True


class MinkowskiChannelwiseConvolution(nn.Module):
    is_transpose = False
    bias: Tensor | None

    def __init__(
        self,
        in_channels: int,
        kernel_size: Size = -1,
        stride: Size = 1,
        dilation: Size = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        dimension: int = -1,
    ) -> None:
        super().__init__()
        kernel = kernel_generator or KernelGenerator(
            kernel_size, stride, dilation, dimension=dimension
        )
        self.kernel_generator, self.dimension = kernel, kernel.dimension
        self.in_channels = in_channels
        self.kernel = nn.Parameter(torch.empty(kernel.kernel_volume, in_channels))
        self.register_parameter("bias", nn.Parameter(torch.empty(1, in_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self, *unused: object) -> None:
        initialize(self, self.kernel.numel())

    def forward(self, input: SparseTensor, coords: Cells = None) -> SparseTensor:
        """Diagonal kernels, each for a group of channels, so the cost is linear in the width."""
        check_sparse(input)
        check_shape("features", input.F, (None, self.kernel.shape[1]), self.kernel)
        key, kernel_map = _link(self, input, coords)
        groups = zip(input.F.split(_GROUP_WIDTH, 1), self.kernel.split(_GROUP_WIDTH, 1))
        parts = [convolve_cells(x, taps.diag_embed(), None, kernel_map) for x, taps in groups]
        outputs = torch.cat(parts, 1)
        return input.at(
            key, outputs if self.bias is None else outputs + self.bias.to(outputs.dtype)
        )


class MinkowskiPoolingBase(nn.Module):
    reduce: str
    is_transpose = False

    def __init__(
        self,
        kernel_size: Size = -1,
        stride: Size = 1,
        dilation: Size = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: Any = None,
    ) -> None:
        super().__init__()
        kernel = kernel_generator or KernelGenerator(
            kernel_size, stride, dilation, dimension=dimension
        )
        self.kernel_generator, self.dimension = kernel, kernel.dimension

    def forward(self, input: SparseTensor, coordinates: Cells = None) -> SparseTensor:
        check_sparse(input)
        key, kernel_map = _link(self, input, coordinates, is_pool=True)
        return input.at(key, pool(input.F, kernel_map.table, self.reduce))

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
        kernel_size: Size,
        stride: Size,
        dilation: Size = 1,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        dimension: Any = None,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, dimension)
        self.kernel_generator.expand_coordinates |= expand_coordinates

"""What the convolutions of every version of TorchSparse do, given their kernel map."""

from __future__ import annotations

import math
from typing import Any

from torch import Tensor, nn

from ....checks import check_shape
from ....ops.convolution import FrozenNorm
from ....ops.kernel_map import KernelMap
from ....sparse.module import Size
from ..cell_layers import CellConvolution, as_sizes, convolve_cells
from .cells import Triple
from .layers import BatchNorm, ReLU
from .tensors import Sparse, make_ntuple, only_in


def geometry(kernel_size: Size, stride: Size, dilation: Size) -> tuple[Triple, Triple]:
    """As in the original, whose weights were trained so, the dilation changes nothing."""
    if dilation == 0:
        raise ValueError(f"dilation is 0. If that argument is the padding, {only_in('2.1')}")
    make_ntuple(dilation, 3)
    return as_sizes("kernel_size", kernel_size, 3), as_sizes("stride", stride, 3)


def check_input(x: object, kind: type) -> None:
    if not isinstance(x, kind):
        raise TypeError(f"the input is a {type(x)}, but it must be this version's SparseTensor")


def convolve(
    kernel_map: KernelMap | None, output: Sparse, kernel: Tensor, bias: Tensor | None, *fused: Any
) -> Sparse:
    """`output` comes with the input's features."""
    output.feats = convolve_cells(output.feats, kernel, bias, kernel_map, *fused)
    if kernel_map is not None:  # a project may have put other cells in `cmaps`
        check_shape("coords", output.coords, (len(output.feats), 4), output.feats)
    return output


class ConvolutionBase(CellConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size = 3,
        stride: Size = 1,
        dilation: Size = 1,
        bias: bool = False,
        transposed: bool = False,
    ) -> None:
        kernel_size, stride = geometry(kernel_size, stride, dilation)
        taps = math.prod(kernel_size)
        bias_shape = (out_channels,) if bias else None
        tap_axes = [taps] if self._has_tap_axis(taps, stride) else []
        super().__init__(in_channels, out_channels, tap_axes, bias_shape, transposed)
        self.kernel_size, self.stride, self.dilation = kernel_size, stride, dilation
        self.transposed, self.kernel_volume = transposed, taps

    @staticmethod
    def _has_tap_axis(taps: int, stride: Triple) -> bool:
        return taps > 1

    def _map_for(self, x: Any) -> tuple[KernelMap | None, Any]:
        """The kernel map, unless each row reads only itself, and an output with x's features."""
        raise NotImplementedError

    def forward(self, input: Sparse) -> Sparse:
        return self.forward_fused(input)

    _plain_forward = forward

    def forward_fused(
        self,
        x: Sparse,
        norm: FrozenNorm | None = None,
        residual: Sparse | None = None,
        relu: bool = False,
    ) -> Sparse:
        fused = norm, None if residual is None else residual.F, relu
        return convolve(*self._map_for(x), self.kernel, self.bias, *fused)

    def _torch_form(self, module: nn.Module) -> nn.Module | None:
        return module if type(module) in (BatchNorm, ReLU) else None

    def extra_repr(self) -> str:
        sizes = f"kernel_size={self.kernel_size}, stride={self.stride}"
        return f"{self.in_channels}, {self.out_channels}, {sizes}, transposed={self.transposed}"

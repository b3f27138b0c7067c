"""MinkowskiEngine's residual blocks. In eval mode, each convolution does all that follows it."""

from __future__ import annotations

from typing import Any, Sequence

from torch import nn

from ....ops.convolution import compute_dtype
from ..cell_layers import CellConvolution, Epilogue
from .layers import ACTIVATIONS, MinkowskiBatchNorm
from .tensors import SparseTensor
from .windows import MinkowskiConvolution


class _Block(nn.Module):
    expansion: int
    kernel_sizes: Sequence[int]

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: Any = 1,
        dilation: Any = 1,
        downsample: Any = None,
        bn_momentum: float = 0.1,
        dimension: int = -1,
    ) -> None:
        super().__init__()
        widths = [inplanes, *[planes] * (len(self.kernel_sizes) - 1), planes * self.expansion]
        for at, size in enumerate(self.kernel_sizes):
            geometry = size, stride if at == self.kernel_sizes.index(3) else 1, dilation
            conv = MinkowskiConvolution(widths[at], widths[at + 1], *geometry, dimension=dimension)
            self.add_module(f"conv{at + 1}", conv)
            self.add_module(
                f"norm{at + 1}", MinkowskiBatchNorm(widths[at + 1], momentum=bn_momentum)
            )
        self.relu, self.downsample = ACTIVATIONS["MinkowskiReLU"](inplace=True), downsample

    def _stage(self, number: int, x: SparseTensor, residual: SparseTensor | None = None) -> Any:
        conv, norm = getattr(self, f"conv{number}"), getattr(self, f"norm{number}")
        is_ours = isinstance(conv, CellConvolution)
        epilogue = conv.epilogue_of(x, norm, self.relu) if is_ours else Epilogue()
        if epilogue.relu and residual is None:
            return conv.convolve(x, epilogue)
        if (
            epilogue.relu
            and residual is not None
            and residual.dtype == compute_dtype(x.F, conv.kernel)
        ):
            x.check_same_cells(residual)  # which the last convolution keeps
            return conv.convolve(x, Epilogue(epilogue.norm, residual.F, relu=True))
        x = norm(conv(x))
        if residual is not None:
            x += residual
        return self.relu(x)

    def forward(self, x: SparseTensor) -> SparseTensor:
        hidden, last = x, len(self.kernel_sizes)
        for number in range(1, last):
            hidden = self._stage(number, hidden)
        return self._stage(last, hidden, x if self.downsample is None else self.downsample(x))


class BasicBlock(_Block):
    expansion, kernel_sizes = 1, (3, 3)


class Bottleneck(_Block):
    expansion, kernel_sizes = 4, (1, 3, 1)

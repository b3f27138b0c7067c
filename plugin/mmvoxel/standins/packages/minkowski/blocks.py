"""MinkowskiEngine's residual blocks. In eval mode, each convolution does all that follows it."""

from __future__ import annotations

from typing import Sequence

from torch import nn

from ....sparse.fusion import conv_norm_act
from ....sparse.module import Size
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
        stride: Size = 1,
        dilation: Size = 1,
        downsample: nn.Module | None = None,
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

    def forward(self, x: SparseTensor) -> SparseTensor:
        hidden, last = x, len(self.kernel_sizes)
        for number in range(1, last + 1):
            conv, norm = getattr(self, f"conv{number}"), getattr(self, f"norm{number}")
            residual = None
            if number == last:
                residual = x if self.downsample is None else self.downsample(x)
            hidden = conv_norm_act(hidden, conv, norm, self.relu, residual)
        return hidden


class BasicBlock(_Block):
    expansion, kernel_sizes = 1, (3, 3)


class Bottleneck(_Block):
    expansion, kernel_sizes = 4, (1, 3, 1)

"""TorchSparse 2.0. It has the tensors of 1.4, and differs only in some strided cells."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ....errors import MissingOpError
from ....ops.cell_lookup import Offsets
from ....ops.kernel_map import KernelMap
from ....sparse.module import Size
from . import v1_4
from .cells import Triple, tap_offsets
from .convolution import ConvolutionBase, convolve, geometry
from .v1_4 import SparseTensor


class Window(v1_4.Window):
    rounding = "trunc"

    def _reach(self, units: Triple) -> Offsets:
        """An even size starts at 0 here, though its taps do not."""
        before = tuple(k // 2 if k % 2 else 0 for k in self.kernel_size)
        return tap_offsets(self.kernel_size, 0, units, before)


def _check_mode(kmap_mode: str) -> None:
    if kmap_mode != "hashmap":
        raise MissingOpError(f"kmap_mode is {kmap_mode!r}, but mmvoxel has only 'hashmap'")


def conv3d(
    input: SparseTensor,
    weight: Tensor,
    kernel_size: Size,
    bias: Tensor | None = None,
    stride: Size = 1,
    dilation: Size = 1,
    transposed: bool = False,
    epsilon: float = 0.0,
    mm_thresh: int = 0,
    kmap_mode: str = "hashmap",
) -> SparseTensor:
    """`epsilon` and `mm_thresh` group the original's matrix products, and change no result."""
    _check_mode(kmap_mode)
    window = Window(*geometry(kernel_size, stride, dilation))
    return convolve(*window.map_for(input, transposed), weight, bias)


class Conv3d(ConvolutionBase):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size = 3,
        stride: Size = 1,
        dilation: Size = 1,
        bias: bool = False,
        transposed: bool = False,
        config: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, bias, transposed)
        self.config = {"epsilon": 0.0, "mm_thresh": 0, "kmap_mode": "hashmap", **(config or {})}

    def _map_for(self, x: SparseTensor) -> tuple[KernelMap | None, SparseTensor]:
        _check_mode(self.config["kmap_mode"])
        return Window(self.kernel_size, self.stride).map_for(x, self.transposed)


def tune(model: torch.nn.Module, *args: object, **options: object) -> None:
    """The original times its algorithms, and keeps the fastest. Here there is only one."""

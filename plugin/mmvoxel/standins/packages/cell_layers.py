"""What the stand-ins for TorchSparse and MinkowskiEngine share: layers on cells with no grid."""

from __future__ import annotations

import functools
import math
from typing import Any, Callable, Sequence

import torch
from torch import Tensor, nn

from ...checks import as_cap, as_extents, check_features, check_shape, check_size
from ...ops.convolution import compute_dtype
from ...ops.kernel_map import KernelMap, identity_map
from ...sparse.apply_map import convolve_rows
from ...sparse.conv import MAX_CHANNELS
from ...sparse.fusion import FusableConvolution, run_in_order
from ...sparse.module import MAX_TAPS, Size


def alias(name: str, convert: Callable[[Any], Any] = lambda value: value) -> Any:
    """Another name for an attribute, by which it can be assigned too."""
    return property(lambda x: getattr(x, name), lambda x, value: setattr(x, name, convert(value)))


def as_sizes(name: str, value: Size | Tensor, axes: int) -> tuple[int, ...]:
    sizes = tuple(as_extents(name, value, axes, 1))
    if name == "kernel_size":
        check_size("taps", math.prod(sizes), MAX_TAPS)
    return sizes


def corner_weights(upper: Tensor, is_upper: Tensor) -> Tensor:
    """Multilinear weights, from a point's place in its cell along each axis (the last dimension).

    It avoids `prod`, whose CUDA kernel needs NVRTC, which an old torch lacks for a new card.
    """
    return functools.reduce(torch.mul, torch.where(is_upper, upper, 1 - upper).unbind(-1))


def to_grid(features: Tensor, cells: Tensor, shape: Sequence[int]) -> Tensor:
    """(*shape, channels), with zeros between the cells. It waits for the device once."""
    places = cells.long()
    if not ((places >= 0) & (places < places.new_tensor(shape))).all():
        raise ValueError(
            f"the cells go from {places.amin(0).tolist()} to {places.amax(0).tolist()}, which is "
            f"outside the dense shape {list(shape)}"
        )
    return features.new_zeros(*shape, *features.shape[1:]).index_put_(places.unbind(1), features)


def convolve_cells(
    features: Tensor, kernel: Tensor, bias: Tensor | None, kernel_map: KernelMap | None, *fused: Any
) -> Tensor:
    """Without a map, each row reads only itself. `fused` is the norm, residual and ReLU flag."""
    check_features("features", features)
    kernel_map = kernel_map or identity_map(features)
    kernel = kernel[None] if kernel.dim() == 2 else kernel
    check_shape("kernel", kernel, (kernel_map.table.shape[1], None, None), features)
    check_shape("features", features, (len(kernel_map.inverse), kernel.shape[1]), kernel)
    bias = bias if bias is None else bias.reshape(-1).to(kernel.dtype)
    features = features.to(compute_dtype(features, kernel))
    return convolve_rows(features, kernel, kernel_map, bias, *fused)


class _FusedSequences:
    """In its block, an `nn.Sequential` with a `CellConvolution` fuses, as `SparseSequential` does.

    These libraries have no sequence of their own, and a layer cannot know what follows it. Any
    other `nn.Sequential` runs as before.
    """

    _blocks = 0  # both libraries may be replaced, and undone in either order

    def __enter__(self) -> None:
        self._blocks += 1
        if self._blocks > 1:
            return
        self._unfused = unfused = nn.Sequential.forward

        @functools.wraps(unfused)  # so that TorchScript reads torch's source
        def forward(self: nn.Sequential, input: Any) -> Any:
            if any(isinstance(module, CellConvolution) for module in self):
                return run_in_order(self, input)
            return unfused(self, input)

        nn.Sequential.forward = forward  # type: ignore[method-assign]

    def __exit__(self, *exception: object) -> None:
        self._blocks -= 1
        if not self._blocks:
            nn.Sequential.forward = self._unfused  # type: ignore[method-assign]


FUSED_SEQUENCES = _FusedSequences()


def initialize(layer: nn.Module, fan: int) -> None:
    for parameter in layer.parameters(recurse=False):
        nn.init.uniform_(parameter, -(fan**-0.5), fan**-0.5)


class CellConvolution(nn.Module, FusableConvolution):
    """It holds a `kernel` of (*taps, in_channels, out_channels), and perhaps a `bias`."""

    bias: Tensor | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        taps: Sequence[int],
        bias_shape: tuple[int, ...] | None,
        transposed: bool,
    ) -> None:
        super().__init__()
        self.in_channels = as_cap("in_channels", in_channels, optional=False)
        self.out_channels = as_cap("out_channels", out_channels, optional=False)
        check_size("channels", max(self.in_channels, self.out_channels), MAX_CHANNELS)
        self._fan = math.prod(taps) * (self.out_channels if transposed else self.in_channels)
        self.kernel = nn.Parameter(torch.empty(*taps, self.in_channels, self.out_channels))
        bias = None if bias_shape is None else nn.Parameter(torch.empty(bias_shape))
        self.register_parameter("bias", bias)
        self.reset_parameters()

    def reset_parameters(self, *unused: object) -> None:
        initialize(self, self._fan)

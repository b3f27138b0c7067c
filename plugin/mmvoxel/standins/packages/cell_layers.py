"""What the stand-ins for TorchSparse and MinkowskiEngine share: a convolution, and its fusion.

Their models chain layers in a plain `nn.Sequential`. A convolution that one calls looks at the
layers that come next. If it can, it does their work too, and they then pass its result on.
"""

from __future__ import annotations

import functools
import math
import sys
from typing import Any, Callable, NamedTuple, Sequence

import torch
from torch import Tensor, nn

from ...checks import as_cap, as_extents, check_features, check_shape, check_size
from ...ops.convolution import FrozenNorm, compute_dtype, convolve
from ...ops.neighbours import Tables
from ...sparse.conv import MAX_CHANNELS
from ...sparse.fusion import NORMS, frozen_after
from ...sparse.hooks import have_no_hooks
from ...sparse.module import MAX_TAPS


class Epilogue(NamedTuple):
    norm: FrozenNorm | None = None
    residual: Tensor | None = None
    relu: bool = False


def as_sizes(name: str, value: Any, axes: int) -> tuple[int, ...]:
    sizes = tuple(as_extents(name, value, axes, 1))
    if name == "kernel_size":
        check_size("taps", math.prod(sizes), MAX_TAPS)
    return sizes


def corner_weights(upper: Tensor, is_upper: Tensor) -> Tensor:
    """Multilinear weights, from a point's place in its cell along each axis (the last dimension).

    It avoids `prod`, whose CUDA kernel needs NVRTC, which an old torch lacks for a new card.
    """
    return functools.reduce(torch.mul, torch.where(is_upper, upper, 1 - upper).unbind(-1))


def convolve_rows(
    features: Tensor, kernel: Tensor, bias: Tensor | None, tables: Tables | None, epilogue: Epilogue
) -> Tensor:
    """Without tables, each row reads only itself."""
    check_features("features", features)
    if tables is None:
        own_rows = torch.arange(len(features), dtype=torch.int32, device=features.device)[:, None]
        tables = Tables(own_rows, None, own_rows, None)
    kernel = kernel[None] if kernel.dim() == 2 else kernel
    check_shape("kernel", kernel, (tables.table.shape[1], None, None), features)
    check_shape("features", features, (len(tables.inverse), kernel.shape[1]), kernel)
    bias = bias if bias is None else bias.reshape(-1).to(kernel.dtype)
    return convolve(features.to(compute_dtype(features, kernel)), kernel, tables, bias, *epilogue)


class Fusable:
    """A batch norm or a ReLU. `plain` gives the torch module that holds its settings."""

    def plain(self) -> Any:
        return self

    def unless_applied(self, x: Any, function: Callable[[Tensor], Tensor]) -> Any:
        if x.applied[:1] != (self,):
            return x.with_features(function(x.F))
        x.applied = x.applied[1:]
        return x


def _is_ours(module: Any) -> bool:
    """Whether it is of one of our own classes, and not of a user's subclass."""
    return type(module).__module__.startswith(__package__)


def _is_standard(module: Any, *kinds: Any) -> bool:
    """Whether calling it does only what a torch module of one of these kinds does."""
    if not (isinstance(module, Fusable) and _is_ours(module)):
        return False
    plain: Any = module.plain()
    is_of_kind = isinstance(plain, kinds) if plain is module else type(plain) in kinds
    return is_of_kind and have_no_hooks([module, plain])  # type: ignore[list-item]


def _next_in_sequence(module: nn.Module) -> Sequence[Any]:
    """If an `nn.Sequential` is what called the `forward` that calls this, the modules after it."""
    frame: Any = sys._getframe(3)
    while frame and frame.f_globals.get("__name__") == nn.Module.__module__:
        frame = frame.f_back
    if not frame or frame.f_code is not nn.Sequential.forward.__code__:
        return ()
    modules = list(frame.f_locals["self"])
    return modules[modules.index(module) + 1 :] if modules.count(module) == 1 else ()


class CellConvolution(nn.Module):
    """A subclass has `convolve(x, epilogue, ...)`, and a `forward` that calls `in_sequence`."""

    bias: Tensor | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        taps: Sequence[int],
        bias_shape: Any,
        transposed: bool,
    ) -> None:
        super().__init__()
        self.in_channels = as_cap("in_channels", in_channels, optional=False)
        self.out_channels = as_cap("out_channels", out_channels, optional=False)
        check_size("channels", max(self.in_channels, self.out_channels), MAX_CHANNELS)
        self._fan = math.prod(taps) * (self.out_channels if transposed else self.in_channels)
        self.kernel = nn.Parameter(torch.empty(*taps, self.in_channels, self.out_channels))
        self.register_parameter("bias", bias_shape and nn.Parameter(torch.empty(bias_shape)))
        self.reset_parameters()

    def reset_parameters(self, *unused: Any) -> None:
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -(self._fan**-0.5), self._fan**-0.5)

    def epilogue_of(self, x: Any, norm: Any = None, act: Any = None) -> Epilogue:
        """As much of a batch norm and then a ReLU as this layer's kernel can do."""
        if not (_is_ours(self) and _is_standard(norm, *NORMS)):
            return Epilogue()
        frozen = frozen_after(self, norm.plain(), getattr(x, "F", None))
        return Epilogue(frozen, None, bool(frozen) and _is_standard(act, nn.ReLU))

    def in_sequence(self, x: Any, *others: Any) -> Any:
        following = _next_in_sequence(self)[:2]
        epilogue = self.epilogue_of(x, *following)
        output = self.convolve(x, epilogue, *others)  # type: ignore[operator]
        output.applied = tuple(following[: bool(epilogue.norm) + epilogue.relu])
        return output

"""Runs a convolution, a norm, a residual and a ReLU as one kernel, when that changes no behaviour.

The modules must be the standard classes, the norm must be in eval mode, and none may have a hook,
because a fused call would skip it. A block calls `conv_norm_act`, and a sequence `run_in_order`.
"""

from __future__ import annotations

from typing import Any, Callable, Iterable, TypeVar

from torch import Tensor, nn

from ..ops.convolution import FrozenNorm
from .hooks import have_no_hooks
from .module import TakesSparse
from .norms import SyncBatchNorm, call_on_rows
from .tensor import SparseConvTensor

Sparse = TypeVar("Sparse")  # the convolution's kind of sparse tensor
_NORMS = (nn.BatchNorm1d, nn.SyncBatchNorm, SyncBatchNorm)


class FusableConvolution:
    """A convolution, on any library's sparse tensor, whose kernel can do the work after it."""

    out_channels: int
    # Takes x, a FrozenNorm, a residual that `output += residual` would take, and a flag for a ReLU.
    forward_fused: Callable[..., Any]
    # The `forward` that does nothing more. A subclass with another one is always called.
    _plain_forward: Callable[..., Any]

    def _torch_form(self, module: nn.Module) -> nn.Module | None:
        """The torch batch norm or ReLU that is all that `module` does to the features, or None."""
        return module if type(module) in (*_NORMS, nn.ReLU) else None


def as_frozen(conv: Any, module: nn.Module) -> FrozenNorm | None:
    """The norm's tensors if it can be fused into the convolution, and otherwise None."""
    norm: Any = _torch_form(conv, module)
    if not isinstance(norm, _NORMS) or norm.training or not have_no_hooks((conv, module)):
        return None
    if type(conv).forward is not type(conv)._plain_forward:
        return None
    # Read from the dicts directly, because nn.Module.__getattr__ takes a microsecond per call.
    buffers, parameters = norm._buffers.get, norm._parameters.get
    vectors: tuple[Any, Any, Any, Any] = (
        buffers("running_mean"),
        buffers("running_var"),
        parameters("weight"),
        parameters("bias"),
    )
    shape, first = (conv.out_channels,), vectors[0]
    for each in vectors:
        if each is None or each.shape != shape or each.dtype is not first.dtype:
            return None
        if not each.is_contiguous():
            return None
    # The kernel has no gradient for the statistics, and torch's norm says so.
    return None if any(x.requires_grad for x in vectors[:2]) else FrozenNorm(*vectors, norm.eps)


def _torch_form(conv: nn.Module, module: nn.Module) -> nn.Module | None:
    return conv._torch_form(module) if isinstance(conv, FusableConvolution) else None


def _call(module: nn.Module, x: Any) -> Any:
    """An ordinary torch module gets only the features of a `SparseConvTensor`."""
    if isinstance(x, SparseConvTensor) and not isinstance(module, TakesSparse):
        return x.replace_feature(call_on_rows(module, x.features))
    return module(x)


def conv_norm_act(
    x: Sparse, conv: Any, norm: nn.Module, act: nn.Module | None = None, residual: Any = None
) -> Sparse:
    """act(norm(conv(x)) + residual), for any modules. As much as can be is one kernel."""
    frozen = as_frozen(conv, norm)
    if frozen is None:
        output = _call(norm, conv(x))
        if isinstance(residual, Tensor):  # torch 2.11 cannot compile a sparse tensor's `+`
            output = output.replace_feature(output.features + residual)
        elif residual is not None:
            output += residual
    elif act is not None and isinstance(conv._torch_form(act), nn.ReLU) and have_no_hooks([act]):
        return conv.forward_fused(x, frozen, residual, True)
    else:
        output = conv.forward_fused(x, frozen, residual, False)
    return output if act is None else _call(act, output)


def in_groups(modules: Iterable[nn.Module]) -> list[list[Any]]:
    """Each convolution with the batch norm and then the ReLU that follow it; the rest alone."""
    groups: list[list[Any]] = []
    for module in modules:
        last = groups[-1] if groups else []
        wanted = _NORMS if len(last) == 1 else nn.ReLU
        if len(last) in (1, 2) and isinstance(_torch_form(last[0], module), wanted):
            last.append(module)
        else:
            groups.append([module])
    return groups


def run_in_order(modules: Iterable[nn.Module], x: Any) -> Any:
    for group in in_groups(modules):
        x = _call(group[0], x) if len(group) == 1 else conv_norm_act(x, *group)
    return x

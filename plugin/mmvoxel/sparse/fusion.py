"""Runs a convolution, a norm, a residual and a ReLU as one kernel, when that changes no behaviour.

The modules must be the standard classes, the norm must be in eval mode, and none may have a hook,
because a fused call would skip it.
"""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from ..ops.convolution import FrozenNorm
from .conv import SparseConvolution
from .hooks import have_no_hooks
from .norms import SyncBatchNorm, call_on_rows
from .tensor import SparseConvTensor

NORMS = (nn.BatchNorm1d, nn.SyncBatchNorm, SyncBatchNorm)


def as_frozen(conv: Any, norm: Any, features: Any) -> FrozenNorm | None:
    """The norm's tensors if it can be fused into the convolution, and otherwise None."""
    is_standard = type(norm) in NORMS and type(conv).forward is SparseConvolution.forward
    return frozen_after(conv, norm, features) if is_standard else None


def frozen_after(conv: Any, norm: Any, features: Any) -> FrozenNorm | None:
    """The same, for any convolution and batch norm whose classes are known to do nothing else."""
    if norm.training or not isinstance(features, Tensor) or not have_no_hooks((conv, norm)):
        return None
    # Read from the dicts directly, because nn.Module.__getattr__ takes a microsecond per call.
    buffers, parameters = norm._buffers.get, norm._parameters.get
    vectors = (
        buffers("running_mean"),
        buffers("running_var"),
        parameters("weight"),
        parameters("bias"),
    )
    shape, device, first = (conv.out_channels,), features.device, vectors[0]
    for each in vectors:
        if each is None or each.shape != shape or each.dtype is not first.dtype:
            return None
        if each.device != device or not each.is_contiguous():
            return None
    # The kernel has no gradient for the statistics, and torch's norm says so.
    return None if any(x.requires_grad for x in vectors[:2]) else FrozenNorm(*vectors, norm.eps)


def conv_norm_act(
    x: SparseConvTensor,
    conv: nn.Module,
    norm: nn.Module,
    act: nn.Module | None = None,
    residual: Tensor | None = None,
) -> SparseConvTensor:
    """act(norm(conv(x)) + residual), where `norm` and `act` are modules on features."""
    frozen = as_frozen(conv, norm, getattr(x, "features", None))
    if frozen is None:
        output = conv(x)
        features = call_on_rows(norm, output.features)
        features = features if residual is None else features + residual
    else:
        relu = type(act) is nn.ReLU and have_no_hooks([act])
        output = conv.forward_fused(x, frozen, residual, relu)  # type: ignore[operator]
        if relu:
            return output
        features = output.features
    return output.replace_feature(features if act is None else act(features))


def count_fusable(modules: list[nn.Module], at: int) -> int:
    """3 if a convolution, batch norm and ReLU start at index `at`; 2 without the ReLU; else 0."""
    conv, norm, act = (*modules[at : at + 3], None, None)[:3]
    if not isinstance(conv, SparseConvolution) or type(norm) not in NORMS:
        return 0
    return 3 if type(act) is nn.ReLU else 2

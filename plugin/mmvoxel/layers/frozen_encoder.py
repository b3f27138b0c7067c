"""A fast path for inference through a sparse encoder, so that the GPU does not wait for Python.

It applies while the encoder still has the modules that it was built with, and every convolution
can be fused with its norm. The native calls are then prepared once. They hold tensor addresses, not
values, and each forward pass checks that the tensors still have those addresses and layouts.
"""

from __future__ import annotations

from typing import Any, Iterator, Sequence

import torch
from torch import Tensor, nn

from .._native import tracing
from .._native.arguments import is_negated
from .._native.launch import Launcher
from ..ops.convolution import FrozenNorm, PreparedConvolution, compute_dtype
from ..sparse import SparseConvTensor, fusion
from ..sparse.conv import SparseConvolution
from ..sparse.hooks import have_no_hooks
from .sparse_blocks import ResidualBlock


def _memory(tensor: Tensor | None) -> Any:
    """All that a prepared call holds of a tensor, or False if its memory is not its values."""
    if tensor is None:
        return None
    if type(tensor) not in (Tensor, nn.Parameter) or is_negated(tensor):
        return False
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


class _Step:
    """A convolution, its norm and a ReLU. `adds_input` adds the previous step's input as well."""

    def __init__(self, conv: Any, norm: Any, adds_input: bool = False) -> None:
        self.conv, self.norm, self.adds_input = conv, norm, adds_input
        self._weight_shape = conv.weight.shape

    def prepare(self, features: Tensor) -> Any:
        """Its PreparedConvolution, or None if it cannot have one."""
        norm, weight = fusion.as_frozen(self.conv, self.norm, features), self.conv.weight
        if norm is None or self.conv.bias is not None or not weight.is_contiguous():
            return None
        as_built = (self._weight_shape, self._weight_shape[-1:], features.device)
        if (weight.shape, norm.mean.shape, weight.device) != as_built:
            return None
        if weight.shape != self.conv._weight_shape():
            return None
        # Detached views keep the memory alive even if a parameter's `.data` is replaced.
        mean, variance, gamma, beta = map(Tensor.detach, norm[:4])
        norm = FrozenNorm(mean, variance, gamma, beta, norm.eps)
        # (k, k, k, in, out) -> (taps, in, out)
        return PreparedConvolution(weight.detach().flatten(0, 2), norm, relu=True)


def _steps(module: Any) -> Iterator[_Step]:
    parts = list(module.children())
    if isinstance(module, ResidualBlock):
        yield from (_Step(parts[0], parts[1]), _Step(parts[2], parts[3], True))
    elif isinstance(parts[0], SparseConvolution):
        yield _Step(parts[0], parts[1] if parts[1:] else None)
    else:
        yield from (step for part in parts for step in _steps(part))


class FrozenEncoder:
    def __init__(self, parts: Sequence[nn.Module]) -> None:
        self._steps = [step for part in parts for step in _steps(part)]
        self._modules = [module for part in parts for module in part.modules()]
        self._parents = [module for module in self._modules if module._modules]
        self._as_built = self._structure(parts)
        self._prepared: tuple[Any, list[PreparedConvolution]] = (None, [])

    def __getstate__(self) -> dict[str, Any]:
        """Drops the prepared calls, because a copy's tensors have other addresses."""
        return {**vars(self), "_prepared": (None, [])}

    def convolutions(self) -> list[SparseConvolution]:
        """Those that the encoder was built with, in order."""
        return [each for each in self._modules if isinstance(each, SparseConvolution)]

    def _structure(self, parts: Sequence[nn.Module]) -> list[Any]:
        children = (list(parent._modules.values()) for parent in self._parents)
        return [list(parts), list(map(type, self._modules)), *children]

    def calls_for(self, parts: Sequence[nn.Module], features: Tensor) -> list[PreparedConvolution]:
        """The prepared calls for `run`, or an empty list if the modules must be called normally."""
        if torch.is_grad_enabled() or tracing.sees_only_ops() or type(features) is not Tensor:
            return []
        if tracing.flop_registries() or tracing.may_have_tangents():
            return []
        tracing.refuse_tracers()
        if self._structure(parts) != self._as_built or not have_no_hooks(self._modules):
            return []
        state: list[Any] = [features.device]
        for step in self._steps:
            conv, norm = step.conv, step.norm
            if norm is None or norm.training:
                return []
            # A weight may be a buffer or a plain attribute too. A norm's tensors may not.
            tensors = conv.weight, conv.bias, *norm._parameters.values(), *norm._buffers.values()
            state += [(norm.eps, *conv.kernel_size), *map(_memory, tensors)]
        if False in state:
            return []
        prepared_for, calls = self._prepared
        if state != prepared_for:
            calls = [step.prepare(features) for step in self._steps]
            if None in calls or len({call.weights.dtype for call in calls}) > 1:
                calls = []
            self._prepared = state, calls
        return calls if calls and features.shape[1] == calls[0].weights.shape[1] else []

    def run(self, calls: list[PreparedConvolution], x: SparseConvTensor) -> SparseConvTensor:
        """Runs the encoder on `x`, whose `indice_dict` must already hold every layer's tables."""
        features = before = x.features.to(compute_dtype(x.features, calls[0].weights))
        launcher = Launcher(features.device)
        for step, call in zip(self._steps, calls):
            found = x.indice_dict[step.conv.indice_key]
            residual = before if step.adds_input else None
            before, features = features, call(launcher, features, found.tables, residual)
        output = x.replace_feature(features)
        output.indices, output.spatial_shape = found.out_indices, found.out_spatial_shape
        return output

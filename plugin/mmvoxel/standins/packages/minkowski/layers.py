"""MinkowskiEngine's layers on features and on whole samples."""

from __future__ import annotations

import functools
import operator
from typing import Any, Callable

import torch
from torch import Tensor, nn

from ....checks import check_shape
from ....ops.rows import gather_rows
from ....ops.scatter import reduce_groups
from ....sparse.norms import SyncBatchNorm, call_on_rows
from .tensors import Rows, SparseTensor, check_sparse


class MinkowskiNetwork(nn.Module):
    def __init__(self, D: int) -> None:
        super().__init__()
        self.D = D


class OnFeatures(nn.Module):
    """Wraps a torch module, under the name that the original's state dict has for it."""

    kind: Any
    attribute = "module"

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__()
        self.add_module(self.attribute, self.kind(*args, **options))

    def plain(self) -> Any:
        return self._modules[self.attribute]

    def forward(self, input: Rows) -> Rows:
        return input.with_features(call_on_rows(self.plain(), input.F))


class MinkowskiLinear(OnFeatures):
    kind, attribute = nn.Linear, "linear"


class MinkowskiBatchNorm(OnFeatures):
    kind, attribute = nn.BatchNorm1d, "bn"


class MinkowskiSyncBatchNorm(MinkowskiBatchNorm):
    kind = SyncBatchNorm  # type: ignore[assignment]

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: object = None) -> nn.Module:
        for each in module.modules():
            if isinstance(each, MinkowskiBatchNorm):
                each.__class__, each.plain().__class__ = cls, SyncBatchNorm
                each.plain().process_group = process_group
        return module


_ELEMENTWISE = """
    ReLU ReLU6 LeakyReLU PReLU ELU SELU CELU GELU SiLU Sigmoid Tanh Softplus Softmax LogSoftmax
    Hardswish Hardtanh Dropout
""".split()  # noqa: SIM905
ACTIVATIONS = {
    f"Minkowski{name}": type(
        f"Minkowski{name}", (OnFeatures,), {"kind": getattr(nn, name), "__module__": __name__}
    )
    for name in _ELEMENTWISE
}
globals().update(ACTIVATIONS)  # where pickle looks for them


def _on_features(function: Callable[..., Tensor], input: Rows, *args: Any, **options: Any) -> Rows:
    return input.with_features(function(input.F, *args, **options))


_FUNCTIONS = """
    relu relu6 leaky_relu prelu elu selu celu gelu silu softplus softmax log_softmax dropout
    normalize linear
"""
FUNCTIONS = {
    x: functools.partial(_on_features, getattr(nn.functional, x)) for x in _FUNCTIONS.split()
}
FUNCTIONS.update(
    {x: functools.partial(_on_features, getattr(torch, x)) for x in ("sigmoid", "tanh")}
)


def _pooled(x: SparseTensor, reduce: str) -> SparseTensor:
    check_sparse(x)
    manager, origin = x.coordinate_manager, x.coordinate_manager.origin()
    rows = manager.rows_by_sample(x.coordinate_map_key, origin)[:, 0]
    return x.at(origin, reduce_groups(x.F, rows, manager.size(origin), reduce))


def _spread(x: SparseTensor, pooled: SparseTensor) -> Tensor:
    if any(pooled.tensor_stride):
        raise ValueError(f"the second input has {pooled}, but it must come from a global pooling")
    rows = x.coordinate_manager.rows_by_sample(x.coordinate_map_key, x.key_of(pooled))
    return gather_rows(pooled.F, rows, None, None)


class MinkowskiGlobalPooling(nn.Module):
    reduce = "mean"

    def forward(self, input: SparseTensor) -> SparseTensor:
        return _pooled(input, self.reduce)


class MinkowskiGlobalAvgPooling(MinkowskiGlobalPooling):
    pass


class MinkowskiGlobalSumPooling(MinkowskiGlobalPooling):
    reduce = "sum"


class MinkowskiGlobalMaxPooling(MinkowskiGlobalPooling):
    reduce = "max"


class MinkowskiBroadcastAddition(nn.Module):
    def forward(self, input: SparseTensor, input_glob: SparseTensor) -> SparseTensor:
        return input + _spread(input, input_glob)


class MinkowskiBroadcastMultiplication(nn.Module):
    def forward(self, input: SparseTensor, input_glob: SparseTensor) -> SparseTensor:
        return input * _spread(input, input_glob)


class MinkowskiInstanceNorm(nn.Module):
    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.num_features = num_features
        self.weight = nn.Parameter(torch.ones(1, num_features))
        self.bias = nn.Parameter(torch.zeros(1, num_features))

    def forward(self, input: SparseTensor) -> SparseTensor:
        x = input.with_features(input.F.to(self.weight.dtype))  # float16 cannot hold its epsilon
        centred = x - _spread(x, _pooled(x, "mean"))
        variance = _spread(x, _pooled(centred * centred, "mean"))
        return x.with_features(centred.F * (variance + 1e-8).rsqrt() * self.weight + self.bias)


class MinkowskiUnion(nn.Module):
    def forward(self, *inputs: SparseTensor) -> SparseTensor:
        return functools.reduce(operator.add, inputs)


class MinkowskiInterpolation(nn.Module):
    def __init__(self, return_kernel_map: bool = False, return_weights: bool = False) -> None:
        super().__init__()
        self.return_kernel_map, self.return_weights = return_kernel_map, return_weights

    def forward(self, input: SparseTensor, tfield: Tensor) -> Any:
        """The map and the weights have an entry for each corner that exists, point by point."""
        check_sparse(input)
        rows, weights = input.corners_of(tfield)
        features = gather_rows(input.F, rows, weights, None)
        if not (self.return_kernel_map or self.return_weights):
            return features
        points, corners = (rows >= 0).nonzero().unbind(1)
        results: list[Any] = [features]
        if self.return_kernel_map:
            results.append((rows[points, corners], points.int()))
        if self.return_weights:
            results.append(weights[points, corners])
        return tuple(results)


class MinkowskiPruning(nn.Module):
    def forward(self, input: SparseTensor, mask: Tensor) -> SparseTensor:
        check_shape("mask", mask, (len(input),), input.F)
        rows = mask.nonzero()[:, 0]
        key = input.coordinate_manager.add_new(input.C[rows], input.tensor_stride, "pruned")
        return input.at(key, input.F[rows])

"""TorchSparse's tensors. A cell is x, y, z and then the sample, in the input's units."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import torch
from torch import Tensor
from torch.types import Device

from ....errors import MissingOpError
from ....sparse.module import Size
from ..cell_layers import as_sizes

ONLY_1_4 = (
    "mmvoxel stands in for TorchSparse 1.4, whose cells are x, y, z and then the sample. A project "
    "for TorchSparse 2.1 puts the sample first, and needs that library itself"
)


def refuse_2_1(*names: str) -> None:
    if names:
        raise MissingOpError(f"{', '.join(names)} is not in TorchSparse 1.4: {ONLY_1_4}")


def make_ntuple(x: Size | Tensor, ndim: int) -> tuple[int, ...]:
    return as_sizes("a size", x.flatten() if isinstance(x, Tensor) else x, ndim)


def _alias(name: str, convert: Callable[[Any], Any] = lambda value: value) -> Any:
    return property(lambda x: getattr(x, name), lambda x, value: setattr(x, name, convert(value)))


class _Movable:
    """These change the tensor itself."""

    F: Any
    C: Any

    def _change(self, change: Callable[[Tensor], Tensor]) -> Any:
        self.F, self.C = change(self.F), change(self.C)
        return self

    def to(self, device: Device, non_blocking: bool = False) -> Any:
        return self._change(lambda each: each.to(device, non_blocking=non_blocking))

    def cuda(self) -> Any:
        return self._change(lambda each: each.cuda())

    def cpu(self) -> Any:
        return self._change(Tensor.cpu)

    def detach(self) -> Any:
        return self._change(Tensor.detach)


class SparseTensor(_Movable):
    F, C, s = _alias("feats"), _alias("coords"), _alias("stride", lambda x: make_ntuple(x, 3))
    _caches = spatial_range = property(
        lambda x: refuse_2_1("_caches or spatial_range"), lambda x, _: x._caches
    )

    def __init__(self, feats: Any, coords: Any, stride: Size = 1, **newer: object) -> None:
        refuse_2_1(*newer)
        self.feats, self.coords, self.stride = feats, coords, make_ntuple(stride, 3)
        self.cmaps: dict[Any, Tensor] = {}  # the cells at each stride
        self.kmaps: dict[Any, Any] = {}

    def with_features(self, feats: Tensor) -> SparseTensor:
        other = object.__new__(SparseTensor)
        vars(other).update(vars(self), feats=feats)
        return other

    def __add__(self, other: SparseTensor) -> SparseTensor:
        return self.with_features(self.feats + other.feats)


class PointTensor(_Movable):
    def __init__(self, feats: Any, coords: Any, idx_query: Any = None, weights: Any = None) -> None:
        self.F, self.C = feats, coords
        self.idx_query, self.weights = ({} if x is None else x for x in (idx_query, weights))
        self.additional_features: dict[str, Any] = {"idx_query": {}, "counts": {}}

    def __add__(self, other: PointTensor) -> PointTensor:
        total = PointTensor(self.F + other.F, self.C, self.idx_query, self.weights)
        total.additional_features = self.additional_features
        return total


def cat(inputs: Sequence[SparseTensor]) -> SparseTensor:
    return inputs[0].with_features(torch.cat([each.feats for each in inputs], 1))


def fapply(
    input: SparseTensor, fn: Callable[..., Tensor], *args: Any, **options: Any
) -> SparseTensor:
    return input.with_features(fn(input.feats, *args, **options))

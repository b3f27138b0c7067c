"""What the tensors of every version of TorchSparse have."""

from __future__ import annotations

from typing import Any, Callable, ClassVar, NoReturn, Sequence, TypeVar

import torch
from torch import Tensor
from torch.types import Device

from ....sparse.module import Size
from ..cell_layers import alias, as_sizes

Sparse = TypeVar("Sparse", bound="SparseTensorBase")


def make_ntuple(x: Size | Tensor, ndim: int) -> tuple[int, ...]:
    return as_sizes("a size", x.flatten() if isinstance(x, Tensor) else x, ndim)


def only_in(version: str) -> str:
    return f"it is TorchSparse {version}'s, so use the target torchsparse=={version}"


def attribute_of(version: str, name: str) -> property:
    """For the other versions, where assigning it would do nothing."""

    def refuse(*unused: object) -> NoReturn:
        raise AttributeError(f"this SparseTensor has no {name}: {only_in(version)}")

    return property(refuse, refuse)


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


class SparseTensorBase(_Movable):
    sample_column: ClassVar[int]
    F, C, s = alias("feats"), alias("coords"), alias("stride", lambda x: make_ntuple(x, 3))

    def __init__(self, feats: Any, coords: Any, stride: Size = 1) -> None:
        self.feats, self.coords, self.stride = feats, coords, make_ntuple(stride, 3)

    @classmethod
    def plain_type(cls) -> Any:
        """The version's own class. Results are of it, even for a project's subclass."""
        return next(each for each in cls.__mro__ if SparseTensorBase in each.__bases__)

    def with_features(self: Sparse, feats: Tensor) -> Sparse:
        other = object.__new__(self.plain_type())
        vars(other).update(vars(self), feats=feats)
        return other

    def __add__(self: Sparse, other: Sparse) -> Sparse:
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


def cat(inputs: Sequence[Sparse]) -> Sparse:
    return inputs[0].with_features(torch.cat([each.feats for each in inputs], 1))


def fapply(input: Sparse, fn: Callable[..., Tensor], *args: Any, **options: Any) -> Sparse:
    return input.with_features(fn(input.feats, *args, **options))

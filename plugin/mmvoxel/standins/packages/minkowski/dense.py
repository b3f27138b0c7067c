"""MinkowskiEngine's conversions between sparse tensors and dense ones."""

from __future__ import annotations

from typing import Sequence

import torch
from torch import Tensor, nn
from torch.types import Device

from .tensors import Rows, SparseTensor, TensorField


def to_sparse(
    x: Tensor, format: str | None = None, coordinates: None = None, device: Device = None
) -> SparseTensor:
    """Of the cells with a channel that is not 0. `format` names the dimensions, as "BXXC" does."""
    format = format or "BC".ljust(x.dim(), "X")
    if format.replace("C", "", 1) != "B".ljust(x.dim() - 1, "X") or format.find("C") < 1:
        raise ValueError(
            f"format is {format!r}, but it must have {x.dim()} letters: B first, one C, and X's"
        )
    if coordinates is not None:
        raise ValueError("to_sparse finds its own coordinates; use to_sparse_all for given ones")
    values = x.movedim(format.index("C"), -1)
    cells = (values != 0).any(-1).nonzero()
    return SparseTensor(values[cells.unbind(1)], cells.int(), device=device)


def dense_coordinates(shape: Sequence[int]) -> Tensor:
    """Every cell of a (samples, channels, ...) tensor."""
    return torch.ones(shape[0], *shape[2:], dtype=torch.bool).nonzero().int()


def to_sparse_all(dense_tensor: Tensor, coordinates: Tensor | None = None) -> SparseTensor:
    cells = dense_coordinates(dense_tensor.shape) if coordinates is None else coordinates
    features = dense_tensor.movedim(1, -1).flatten(0, -2)
    return SparseTensor(features, cells, device=dense_tensor.device)


class MinkowskiToSparseTensor(nn.Module):
    def __init__(self, remove_zeros: bool = True, coordinates: Tensor | None = None) -> None:
        super().__init__()
        self.remove_zeros, self.coordinates = remove_zeros, coordinates

    def forward(self, input: TensorField | Tensor) -> SparseTensor:
        """As in the original, zeros are removed only if it also has coordinates."""
        if isinstance(input, TensorField):
            return input.sparse()
        if self.remove_zeros and self.coordinates is not None:
            return to_sparse(input)
        return to_sparse_all(input, self.coordinates)


class MinkowskiToDenseTensor(nn.Module):
    def __init__(self, shape: Sequence[int] | None = None) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, input: SparseTensor) -> Tensor:
        return input.dense(self.shape)[0]


class MinkowskiToFeature(nn.Module):
    def forward(self, x: Rows) -> Tensor:
        return x.F

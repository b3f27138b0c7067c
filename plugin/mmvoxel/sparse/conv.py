"""Sparse tensors, and 3D convolution on them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any, Sequence

import torch
from torch import Tensor, nn

from ..ops.convolution import convolve
from ..ops.neighbours import Neighbours, output_shape, strided_neighbours, submanifold_neighbours


@dataclass(frozen=True)
class SparseTensor:
    features: Tensor  # (N, C)
    sites: Tensor  # (N, 4) contiguous int32: sample, then cell
    shape: tuple[int, ...]
    batch_size: int
    # Shared by every tensor on these sites, so that each table is built once.
    tables: dict[tuple[int, ...], Neighbours] = field(default_factory=dict)

    def with_features(self, features: Tensor) -> SparseTensor:
        return replace(self, features=features)

    def neighbours(self, kernel: tuple[int, ...]) -> Neighbours:
        if kernel not in self.tables:
            self.tables[kernel] = submanifold_neighbours(self.sites, kernel)
        return self.tables[kernel]

    def dense(self) -> Tensor:
        """(batch_size, C, *shape)."""
        volume = self.features.new_zeros(self.batch_size, self.features.shape[1], *self.shape)
        sample, first, second, third = self.sites.long().unbind(1)
        volume[sample, :, first, second, third] = self.features
        return volume


def as_triple(name: str, value: int | Sequence[int], least: int) -> tuple[int, ...]:
    values: Any = value if hasattr(value, "__len__") else [value] * 3
    if len(values) != 3 or not all(least <= each <= 2**30 and each == int(each) for each in values):
        raise ValueError(
            f"{name} is {value!r}, but it must be 3 whole numbers from {least} to 2^30"
        )
    return tuple(int(each) for each in values)


class SparseConv3d(nn.Module):
    """A convolution without bias, with an output wherever its window covers an input.

    The weight is (k, k, k, in, out), as in mmcv. spconv 2's (out, k, k, k, in) loads too.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int] = 3,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
    ) -> None:
        super().__init__()
        self.kernel_size = as_triple("kernel_size", kernel_size, 1)
        self.stride = as_triple("stride", stride, 1)
        self.padding = as_triple("padding", padding, 0)
        self.weight = nn.Parameter(torch.empty(*self.kernel_size, in_channels, out_channels))
        bound = 1 / math.sqrt(math.prod(self.kernel_size) * in_channels)
        nn.init.uniform_(self.weight, -bound, bound)

    def output_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return output_shape(shape, self.kernel_size, self.stride, self.padding)

    def forward(self, x: SparseTensor) -> SparseTensor:
        neighbours, sites = strided_neighbours(
            x.sites, x.shape, self.kernel_size, self.stride, self.padding
        )
        features = convolve(x.features, self.weight.flatten(0, 2), neighbours)
        return SparseTensor(features, sites, self.output_shape(x.shape), x.batch_size)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *rest: Any
    ) -> None:
        saved = state_dict.get(prefix + "weight")
        if saved is not None and saved.dim() == 5:
            moved = saved.permute(1, 2, 3, 4, 0)
            # When all five sizes are equal the shape cannot tell; mmdet3d marks spconv 2's layout.
            is_ours = saved.shape == self.weight.shape and local_metadata.get("version") != 2
            if moved.shape == self.weight.shape and not is_ours:
                state_dict = {**state_dict, prefix + "weight": moved}
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest)

    def extra_repr(self) -> str:
        return (
            f"{self.weight.shape[3]}, {self.weight.shape[4]}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding}"
        )


class SubMConv3d(SparseConv3d):
    """A submanifold convolution: its outputs are at its input's sites."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int | Sequence[int] = 3
    ) -> None:
        kernel = as_triple("kernel_size", kernel_size, 1)
        if not all(size % 2 for size in kernel):
            raise ValueError(
                f"kernel_size is {kernel_size!r}, but a submanifold kernel must be odd"
            )
        super().__init__(in_channels, out_channels, kernel, padding=[size // 2 for size in kernel])

    def forward(self, x: SparseTensor) -> SparseTensor:
        neighbours = x.neighbours(self.kernel_size)
        return x.with_features(convolve(x.features, self.weight.flatten(0, 2), neighbours))

"""TorchSparse's norms, activations and global pools."""

from __future__ import annotations

from torch import Tensor, nn
from torch.nn import functional as F

from ....ops.rows import gather_rows
from ....ops.scatter import reduce_groups
from .tensors import SparseTensor, fapply


def _by_sample(x: SparseTensor, values: Tensor, reduce: str) -> Tensor:
    samples = x.C[:, 3]
    return reduce_groups(values, samples, int(samples.max()) + 1 if len(samples) else 0, reduce)


def global_avg_pool(inputs: SparseTensor) -> Tensor:
    return _by_sample(inputs, inputs.F, "mean")


def global_max_pool(inputs: SparseTensor) -> Tensor:
    return _by_sample(inputs, inputs.F, "max")


def relu(input: SparseTensor, inplace: bool = True) -> SparseTensor:
    return fapply(input, F.relu, inplace)


def leaky_relu(
    input: SparseTensor, negative_slope: float = 0.1, inplace: bool = True
) -> SparseTensor:
    return fapply(input, F.leaky_relu, negative_slope, inplace)


class BatchNorm(nn.BatchNorm1d):
    def forward(self, input: SparseTensor) -> SparseTensor:  # type: ignore[override]
        return fapply(input, super().forward)


class ReLU(nn.ReLU):
    def forward(self, input: SparseTensor) -> SparseTensor:  # type: ignore[override]
        return fapply(input, super().forward)


class LeakyReLU(nn.LeakyReLU):
    def forward(self, input: SparseTensor) -> SparseTensor:  # type: ignore[override]
        return fapply(input, super().forward)


class GroupNorm(nn.GroupNorm):
    def forward(self, input: SparseTensor) -> SparseTensor:  # type: ignore[override]
        def mean(values: Tensor) -> Tensor:
            by_sample = _by_sample(input, values.mean(2), "mean")
            return gather_rows(by_sample, input.C[:, 3:].int(), None, None)[..., None]

        groups = input.F.reshape(
            len(input.F), self.num_groups, self.num_channels // self.num_groups
        )
        centred = groups - mean(groups)
        values = (centred * (mean(centred.square()) + self.eps).rsqrt()).flatten(1)
        return input.with_features(values * self.weight + self.bias if self.affine else values)


class GlobalAvgPool(nn.Module):
    def forward(self, input: SparseTensor) -> Tensor:
        return global_avg_pool(input)


class GlobalMaxPool(nn.Module):
    def forward(self, input: SparseTensor) -> Tensor:
        return global_max_pool(input)

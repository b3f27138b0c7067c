"""TorchSparse's norms, activations and global pools."""

from __future__ import annotations

from torch import Tensor, nn
from torch.nn import functional as F

from ....ops.rows import gather_rows
from ....ops.scatter import reduce_groups
from .tensors import Sparse, SparseTensorBase, fapply


def _by_sample(x: SparseTensorBase, values: Tensor, reduce: str) -> Tensor:
    samples = x.C[:, x.sample_column]
    return reduce_groups(values, samples, int(samples.max()) + 1 if len(samples) else 0, reduce)


def global_avg_pool(inputs: SparseTensorBase) -> Tensor:
    return _by_sample(inputs, inputs.F, "mean")


def global_max_pool(inputs: SparseTensorBase) -> Tensor:
    return _by_sample(inputs, inputs.F, "max")


def relu(input: Sparse, inplace: bool = True) -> Sparse:
    return fapply(input, F.relu, inplace)


def silu(input: Sparse, inplace: bool = True) -> Sparse:
    return fapply(input, F.silu, inplace)


def leaky_relu(input: Sparse, negative_slope: float = 0.1, inplace: bool = True) -> Sparse:
    return fapply(input, F.leaky_relu, negative_slope, inplace)


class BatchNorm(nn.BatchNorm1d):
    def forward(self, input: Sparse) -> Sparse:  # type: ignore[override]
        return fapply(input, super().forward)


class ReLU(nn.ReLU):
    def forward(self, input: Sparse) -> Sparse:  # type: ignore[override]
        return fapply(input, super().forward)


class LeakyReLU(nn.LeakyReLU):
    def forward(self, input: Sparse) -> Sparse:  # type: ignore[override]
        return fapply(input, super().forward)


class SiLU(nn.SiLU):
    def forward(self, input: Sparse) -> Sparse:  # type: ignore[override]
        return fapply(input, super().forward)


class InstanceNorm(nn.InstanceNorm1d):
    """As in the original, torch's layer is given (N, C), so it normalizes each row."""

    def forward(self, input: Sparse) -> Sparse:  # type: ignore[override]
        return fapply(input, super().forward)


class GroupNorm(nn.GroupNorm):
    def forward(self, input: Sparse) -> Sparse:  # type: ignore[override]
        samples = input.C[:, input.sample_column, None].int()

        def mean(values: Tensor) -> Tensor:
            by_sample = _by_sample(input, values.mean(2), "mean")
            return gather_rows(by_sample, samples, None, None)[..., None]

        groups = input.F.reshape(
            len(input.F), self.num_groups, self.num_channels // self.num_groups
        )
        centred = groups - mean(groups)
        values = (centred * (mean(centred.square()) + self.eps).rsqrt()).flatten(1)
        return input.with_features(values * self.weight + self.bias if self.affine else values)


class GlobalAvgPool(nn.Module):
    def forward(self, input: SparseTensorBase) -> Tensor:
        return global_avg_pool(input)


class GlobalMaxPool(nn.Module):
    def forward(self, input: SparseTensorBase) -> Tensor:
        return global_max_pool(input)

"""Batch norm on sparse features, where a batch or a whole rank may have one row or none."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.nn.modules.batchnorm import _BatchNorm

from .._native.arguments import wide_dtype
from .._native.tracing import is_compiling, is_known
from .hooks import have_no_hooks


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, group: dist.ProcessGroup | None) -> Tensor:
        ctx.group, totals = group, values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(totals, group=group)
        return totals

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return _SumOverRanks.apply(gradients[0], ctx.group), None


class SyncBatchNorm(_BatchNorm):
    """Batch norm over all ranks, with the arguments and state dict of torch's.

    torch's needs a GPU, and on some versions a process group and a row on every rank. This one is
    not its subclass, because DistributedDataParallel refuses that class on a CPU.
    """

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(
        self, *args: Any, process_group: dist.ProcessGroup | None = None, **options: Any
    ) -> None:
        super().__init__(*args, **options)
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise ValueError(f"the input has shape {tuple(input.shape)}, but needs (N, C, ...)")

    @property
    def synchronizes(self) -> bool:
        has_group = self.training and dist.is_available() and dist.is_initialized()
        return has_group and dist.get_world_size(self.process_group) > 1

    def forward(self, input: Tensor) -> Tensor:
        if not self.synchronizes:
            return super().forward(input)
        return _normalize(self, input, self._global_moments)

    def _global_moments(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The (C,) count, mean and variance over all ranks, from this rank's (N, C) rows.

        They are summed in float64, because E[x^2] - E[x]^2 would lose a small variance in float32.
        """
        # An empty rank stays in the graph, so that it joins the backward pass's sum too.
        moments = torch.var_mean(rows, 0, unbiased=False) if len(rows) else [rows.sum(0)] * 2
        variance, mean = (each.double() for each in moments)
        # (3, C): this rank's count, sum and sum of squares
        own = len(rows) * torch.stack([torch.ones_like(mean), mean, variance + mean * mean])
        count, total, squares = _SumOverRanks.apply(own, self.process_group)  # each (C,)
        count = count.detach()
        mean = total / count.clamp(min=1)
        return count, mean, (squares / count.clamp(min=1) - mean * mean).clamp(min=0)


def _own_moments(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    count = rows.new_ones(rows.shape[0], 1).sum(0).expand(rows.shape[1])
    mean = rows.sum(0) / count.clamp(min=1)
    return count, mean, (rows - mean).square().sum(0) / count.clamp(min=1)


def _normalize(norm: Any, input: Tensor, moments: Callable[..., Any]) -> Tensor:
    """A batch norm in training mode, with no branch on the number of rows."""
    values = input.to(wide_dtype(input.dtype)).movedim(1, -1)  # (N, ..., C)
    count, mean, variance = moments(values.flatten(0, -2))
    if norm.track_running_stats:
        mean, variance = _track(norm, count, mean, variance)
    values = (values - mean.to(values.dtype)) * (variance + norm.eps).rsqrt().to(values.dtype)
    if norm.affine:
        values = torch.addcmul(norm.bias.to(values.dtype), values, norm.weight.to(values.dtype))
    return values.movedim(-1, 1).to(input.dtype)


def _track(norm: Any, count: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    """Updates the running statistics, and returns the mean and variance to normalize with.

    If there are fewer than two rows, it returns the running ones unchanged.
    """
    enough, unbiased = count > 1, variance * count / (count - 1).clamp(min=1)
    norm.num_batches_tracked.add_(enough[0])
    momentum = 1 / norm.num_batches_tracked.clamp(min=1) if norm.momentum is None else norm.momentum
    chosen = []
    for running, used, tracked in (
        (norm.running_mean, mean, mean),
        (norm.running_var, variance, unbiased),
    ):
        chosen.append(torch.where(enough, used, running.to(used.dtype, copy=True)))
        running.add_((enough * momentum * (tracked.detach() - running)).to(running.dtype))
    return chosen[0], chosen[1]


def synchronize_norms(model: nn.Module) -> None:
    """Makes each of torch's batch norms a `SyncBatchNorm`, in place."""
    for module in model.modules():
        if type(module) in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm):
            vars(module).setdefault("process_group", None)
            module.__class__ = SyncBatchNorm


def call_on_rows(module: Any, features: Tensor) -> Tensor:
    """Returns module(features). A batch norm also accepts input with fewer than two rows."""
    if type(module) is nn.SyncBatchNorm:  # as convert_sync_batchnorm leaves them
        synchronize_norms(module)
    is_local = type(module) is nn.BatchNorm1d or (
        type(module) is SyncBatchNorm and not module.synchronizes
    )
    uses_batch = is_local and (module.training or module.running_mean is None)
    if not uses_batch or is_known(features.shape[0] > 1):
        return module(features)
    if is_compiling():
        if have_no_hooks([module]):
            return _normalize(module, features, _own_moments)
        torch._check(features.shape[0] > 1)
        return module(features)
    if module.running_mean is None:
        return module(features.repeat(2, 1))[: len(features)]
    was_training, module.training = module.training, False
    try:
        return module(features)
    finally:
        module.training = was_training

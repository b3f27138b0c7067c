"""Batch norm on sparse features, where a batch or a whole rank may have one row or none."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.nn.modules.batchnorm import _BatchNorm

from ..ops.rows import wide_dtype


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, group: Any) -> Tensor:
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

    def __init__(self, *args: Any, process_group: Any = None, **options: Any) -> None:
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
        values = input.to(wide_dtype(input.dtype)).movedim(1, -1)  # (N, ..., C)
        count, mean, variance = self._global_moments(values.flatten(0, -2))
        if self.track_running_stats:
            mean, variance = self._track(count, mean, variance)
        values = (values - mean.to(values.dtype)) * (variance + self.eps).rsqrt().to(values.dtype)
        if self.affine:
            values = torch.addcmul(self.bias.to(values.dtype), values, self.weight.to(values.dtype))
        return values.movedim(-1, 1).to(input.dtype)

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

    def _track(self, count: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Updates the running statistics, and returns the mean and variance to normalize with.

        If all ranks together have fewer than two rows, it returns the running ones unchanged.
        """
        enough, unbiased = count > 1, variance * count / (count - 1).clamp(min=1)
        self.num_batches_tracked.add_(enough[0])
        momentum = (
            1 / self.num_batches_tracked.clamp(min=1) if self.momentum is None else self.momentum
        )
        chosen = []
        for running, used, tracked in (
            (self.running_mean, mean, mean),
            (self.running_var, variance, unbiased),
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
    if not is_local or len(features) > 1:
        return module(features)
    if module.running_mean is None:
        return module(features.repeat(2, 1))[: len(features)]
    was_training, module.training = module.training, False
    try:
        return module(features)
    finally:
        module.training = was_training

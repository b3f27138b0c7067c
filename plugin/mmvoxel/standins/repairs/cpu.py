"""What `--cpu` needs beyond no_gpu.py: distributed training, SyncBN and fp16 configs."""

from __future__ import annotations

import functools
import logging
import os
import sys
from types import ModuleType
from typing import Any, Callable

import torch
from torch import Tensor, nn
from torch import distributed as dist

from ..call_sites import package_of
from ..repair import ON_THE_CPU, Repair, wrap

_on_the_cpu = functools.partial(Repair, target=ON_THE_CPU)
logger = logging.getLogger("mmvoxel")


@_on_the_cpu("torch")
def count_a_device_for_each_process(torch: ModuleType) -> None:
    """Counts one GPU for each process on this machine, since launchers divide by that count."""

    def device_count() -> int:
        is_torch = package_of(sys._getframe(1)) == "torch"  # which would go on to use them
        return 0 if is_torch else int(os.environ.get("LOCAL_WORLD_SIZE", 1))

    torch.cuda.device_count = device_count


@_on_the_cpu("torch", on=("torch.distributed",))
def communicate_by_gloo(distributed: ModuleType) -> None:
    """Has the processes communicate by Gloo, where the project asks for NCCL."""

    def by_gloo(original: Callable[..., Any], *args: Any, **options: Any) -> Any:
        def swapped(value: object) -> object:
            return "gloo" if isinstance(value, str) and value.lower() == "nccl" else value

        options.pop("device_id", None)
        return original(*map(swapped, args), **{k: swapped(x) for k, x in options.items()})

    wrap(distributed, "init_process_group", by_gloo)
    wrap(distributed, "new_group", by_gloo)


@_on_the_cpu("torch", on=("torch.nn.parallel.distributed",))
def distribute_without_devices(module: ModuleType) -> None:
    """Lets `DistributedDataParallel` take a model on the CPU, whichever GPUs are named."""

    def build(
        original: Callable[..., None],
        ddp: nn.Module,
        module: nn.Module,
        device_ids: object = None,
        output_device: object = None,
        *args: Any,
        **options: Any,
    ) -> None:
        original(ddp, module, None, None, *args, **options)

    wrap(module.DistributedDataParallel, "__init__", build)


@_on_the_cpu("torch")
def synchronize_batch_norm(torch: ModuleType) -> None:
    """Lets SyncBN run on the CPU, with the statistics of all processes as on GPUs."""
    torch.nn.SyncBatchNorm.forward = _normalize_over_all_ranks
    torch.nn.parallel.DistributedDataParallel._passing_sync_batchnorm_handle = lambda *_: None


def _normalize_over_all_ranks(norm: Any, input: Tensor) -> Tensor:
    if not (norm.training and dist.is_initialized()):
        return nn.modules.batchnorm._BatchNorm.forward(norm, input)
    group = norm.process_group or dist.group.WORLD
    rows = input.movedim(1, -1).float()
    flat = rows.reshape(-1, rows.shape[-1])
    count = _SumOverRanks.apply(torch.tensor(len(flat)), group)
    mean = _SumOverRanks.apply(flat.sum(0), group) / count
    variance = _SumOverRanks.apply((flat - mean).square().sum(0), group) / count
    if norm.track_running_stats:
        norm.num_batches_tracked += 1
        share = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
        norm.running_mean.lerp_(mean.detach(), share)
        norm.running_var.lerp_(variance.detach() * count / (count - 1), share)
    rows = (rows - mean) * (variance + norm.eps).rsqrt()
    if norm.affine:
        rows = rows * norm.weight + norm.bias
    return rows.movedim(-1, 1).contiguous().to(input.dtype)


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Any) -> Tensor:
        ctx.group, total = group, tensor.contiguous().clone()
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return _SumOverRanks.apply(gradients[0], ctx.group), None


@_on_the_cpu("mmcv<2", on=("mmcv.parallel",))
def unpack_batches(parallel: ModuleType) -> None:
    """Gives the model its batch as on a GPU. mmcv would leave it packed, or add an axis."""

    def unmoved(devices: object, data: Tensor | list[Any]) -> tuple[Any, ...]:
        return tuple(map(_contiguous, data if isinstance(data, list) else [data]))

    def unpacking(step: str) -> Callable[..., Any]:
        def run(original: Callable[..., Any], model: Any, *inputs: Any, **options: Any) -> Any:
            (inputs,), (options,) = model.scatter(inputs, options, [-1])
            if isinstance(model, nn.DataParallel):  # its own steps would unpack again
                return getattr(model.module, step)(*inputs, **options)
            return original(model, *inputs, **options)

        return run

    parallel._functions.Scatter.forward = staticmethod(unmoved)
    for step in ("train_step", "val_step"):
        wrap(parallel.MMDataParallel, step, unpacking(step))
    for step in ("train_step", "val_step", "forward"):
        wrap(parallel.MMDistributedDataParallel, step, unpacking(step))


def _contiguous(data: Tensor | list[Any]) -> Any:
    return list(map(_contiguous, data)) if isinstance(data, list) else data.contiguous()


@_on_the_cpu("mmcv<2", on=("mmcv.runner.fp16_utils",))
def train_in_float32(module: ModuleType) -> None:
    """Runs an fp16 config in float32, since most CPUs are very slow in half precision."""

    def leave_in_float32(original: object, model: nn.Module) -> None:
        logger.warning("mmvoxel runs this fp16 config in float32, because of --cpu")

    wrap(module, "wrap_fp16_model", leave_in_float32)
    if hasattr(torch, "autocast"):  # for a layer that turns half precision on by itself
        vars(module).update(autocast=functools.partial(torch.autocast, "cpu", torch.float16))


@_on_the_cpu(
    "mmdet>=2.24,<3", on=("mmdet.utils.util_distribution", "mmseg.utils.util_distribution")
)
def build_ddp_for_the_cpu(module: ModuleType) -> None:
    """Lets mmdet's `build_ddp` take the CPU."""

    def build(
        original: Callable[..., nn.Module],
        model: nn.Module,
        device: str = "cuda",
        *args: Any,
        **options: Any,
    ) -> nn.Module:
        return original(model, "cuda", *args, **options)

    wrap(module, "build_ddp", build)

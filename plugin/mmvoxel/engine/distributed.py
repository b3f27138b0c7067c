"""Many processes through torch.distributed: NCCL on GPUs, gloo on CPUs."""

from __future__ import annotations

import os
import subprocess
from typing import Any, Sequence

import torch
from torch import distributed as dist
from torch import nn

from ..errors import InputError

LAUNCHERS = ("none", "pytorch", "slurm", "mpi")
_LAUNCHER_VARIABLES = {
    "slurm": ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"),
    "mpi": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
}


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank() -> int:
    return dist.get_rank() if is_distributed() else 0


def world_size() -> int:
    return dist.get_world_size() if is_distributed() else 1


def _adopt_variables(launcher: str) -> None:
    for ours, theirs in zip(("RANK", "WORLD_SIZE", "LOCAL_RANK"), _LAUNCHER_VARIABLES[launcher]):
        if theirs in os.environ:
            os.environ[ours] = os.environ[theirs]
    os.environ.setdefault("MASTER_PORT", "29500")
    if "MASTER_ADDR" not in os.environ and "SLURM_NODELIST" in os.environ:
        command = ["scontrol", "show", "hostname", os.environ["SLURM_NODELIST"]]
        os.environ["MASTER_ADDR"] = subprocess.check_output(command, text=True).split()[0]


def start(launcher: str, gpu: int = 0) -> torch.device:
    """Joins the launcher's group, if any, and returns this process's device."""
    if launcher in _LAUNCHER_VARIABLES:
        _adopt_variables(launcher)
    if launcher != "none":
        if "RANK" not in os.environ:
            raise InputError(
                f"--launcher is {launcher}, but nothing launched this process; use "
                "tools/dist_train.sh or tools/dist_test.sh, or leave the flag out"
            )
        gpu = int(os.environ.setdefault("LOCAL_RANK", str(gpu)))
    device = torch.device("cuda", gpu) if torch.cuda.is_available() else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if launcher != "none":
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return device


def stop() -> None:
    if is_distributed():
        # Held until the group is gone. If a gloo thread drops it, that thread needs the GIL to free
        # the last gather's tensors, while this one holds the GIL and waits for it to end.
        barrier = dist.barrier(async_op=True)
        barrier.wait()
        dist.destroy_process_group()


def gather(items: Sequence[Any]) -> list[Any]:
    """Every rank's items, in rank order, on every rank."""
    if not is_distributed():
        return list(items)
    by_rank: list[Any] = [None] * world_size()
    dist.all_gather_object(by_rank, list(items))
    return [item for part in by_rank for item in part]


def share_buffers(model: nn.Module) -> None:
    """Gives every rank the batch-norm statistics of rank 0, which are the ones in a checkpoint."""
    if is_distributed():
        for buffer in model.buffers():
            dist.broadcast(buffer, 0)


def wrap(model: Any, wrapper: type, **options: Any) -> Any:
    """The model itself, or a DistributedDataParallel of the given class around it."""
    if not is_distributed():
        return model
    device_ids = [model.device.index] if model.device.type == "cuda" else None
    return wrapper(model, device_ids=device_ids, **{"broadcast_buffers": False, **options})

"""Many processes through torch.distributed: NCCL on GPUs, gloo on CPUs."""

from __future__ import annotations

import os
import subprocess
from datetime import timedelta
from typing import Any, Callable, Iterable, Mapping, Sequence, TypeVar

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.utils.data import DataLoader

from .errors import InputError, UserError
from .progress import progress

Result = TypeVar("Result")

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


def own_share(count: int) -> range:
    """The positions that this rank evaluates."""
    return range(rank(), count, world_size())


def _adopt_variables(launcher: str, port: int) -> None:
    for ours, theirs in zip(("RANK", "WORLD_SIZE", "LOCAL_RANK"), _LAUNCHER_VARIABLES[launcher]):
        if theirs in os.environ:
            os.environ[ours] = os.environ[theirs]
    os.environ.setdefault("MASTER_PORT", str(port))
    if "MASTER_ADDR" not in os.environ and "SLURM_NODELIST" in os.environ:
        command = ["scontrol", "show", "hostname", os.environ["SLURM_NODELIST"]]
        os.environ["MASTER_ADDR"] = subprocess.check_output(command, text=True).split()[0]


def is_launched() -> bool:
    """Whether torchrun or torch.distributed.launch started this process."""
    return all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR"))


def start(launcher: str | None, gpu: int, settings: Mapping[str, Any]) -> torch.device:
    """Joins the launcher's group, if any, and returns this process's device.

    `settings` is the config's `backend`, `timeout` in seconds, and `port`.
    """
    launcher = launcher or ("pytorch" if is_launched() else "none")
    if launcher in _LAUNCHER_VARIABLES:
        _adopt_variables(launcher, settings.get("port") or 29500)
    if launcher != "none":
        if "RANK" not in os.environ:
            raise InputError(
                f"--launcher is {launcher}, but nothing launched this process; start it with "
                "`torchrun --nproc_per_node N -m mmvoxel`, or leave the flag out"
            )
        gpu = int(os.environ.setdefault("LOCAL_RANK", str(gpu)))
    device = torch.device("cuda", gpu) if torch.cuda.is_available() else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if launcher != "none":
        backend = settings.get("backend", "nccl") if device.type == "cuda" else "gloo"
        options: dict[str, Any] = {}
        if "timeout" in settings:
            options["timeout"] = timedelta(seconds=settings["timeout"])
        dist.init_process_group(backend, **options)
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


def gather_in_order(results: Iterable[tuple[int, Result]]) -> list[Result]:
    """By their positions in the dataset, without the repeats that pad a distributed sampler."""
    by_position = dict(gather(list(results)))
    return [by_position[position] for position in sorted(by_position)]


def on_first_rank(work: Callable[[], Result]) -> Result:
    """Rank 0 does the work. Every rank gets its result or its error, so none is left waiting."""
    outcomes: list[Any] = []
    if rank() == 0:
        try:
            outcomes.append(work())
        except UserError as error:
            outcomes.append(error)
    (outcome,) = gather(outcomes)
    if isinstance(outcome, UserError):
        raise outcome
    return outcome


def share_buffers(model: nn.Module) -> None:
    """Gives every rank the batch-norm statistics of rank 0, which are the ones in a checkpoint."""
    if is_distributed():
        for buffer in model.buffers():
            dist.broadcast(buffer, 0)


@torch.no_grad()
def predict_all(
    model: nn.Module, loader: DataLoader, predict: Callable[[Any], Iterable[Result]]
) -> list[Result]:
    """Every rank's results in dataset order. Each rank's loader samples its `own_share`."""
    share_buffers(model)
    model.eval()
    batches = progress(loader, "Predicting", shown=rank() == 0)
    results = [result for batch in batches for result in predict(batch)]
    return gather_in_order(zip(loader.sampler, results))


def mean_over_ranks(values: Tensor) -> Tensor:
    if not is_distributed():
        return values
    totals = values.detach().clone()
    dist.all_reduce(totals)
    return totals / world_size()

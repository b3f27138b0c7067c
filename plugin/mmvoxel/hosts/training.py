"""What training is like on either runner."""

from __future__ import annotations

import importlib
import random
from dataclasses import dataclass
from typing import Any, Sequence

import numpy as np
import torch
from torch import Tensor

from ..maps import distributed
from ..maps.checkpoints import latest_checkpoint, read_checkpoint
from . import has_mmcv1, is_installed
from .config import build_dataset


@dataclass
class Run:
    """The command line's choices. Where one is None or False, the config decides."""

    work_dir: str
    device: torch.device
    resume: str | None = None  # a checkpoint, or "auto" for the latest
    validate: bool = True
    seed: int | None = None
    deterministic: bool = False
    scale_lr: bool = False


def seed_epoch(seed: int, epoch: int) -> None:
    """Neither runner saves its random state, so each epoch starts from one that can be remade."""
    state = int(np.random.SeedSequence([seed, epoch, distributed.rank()]).generate_state(1)[0])
    random.seed(state)
    np.random.seed(state)
    torch.manual_seed(state)


def total_loss(model: Any, samples: Sequence[Any]) -> tuple[Tensor, dict[str, float]]:
    """The loss to step on, and its parts over all ranks, for the log."""
    losses = model(samples)
    losses = {"loss": torch.stack(list(losses.values())).sum(), **losses}
    means = distributed.mean_over_ranks(torch.stack(list(losses.values())).detach())
    return losses["loss"], dict(zip(losses, means.tolist()))


def _host_of(config: Any) -> str:
    if "optim_wrapper" in config:
        if not is_installed("mmengine"):
            raise ImportError("this config is for mmengine's runner; run: pip install mmengine")
        return "mmengine"
    if "runner" not in config:
        raise ValueError(
            "the config has neither mmcv's `runner` nor mmengine's `optim_wrapper`; start from one "
            "in configs/mmcv1/ or configs/mmengine/"
        )
    if not has_mmcv1():
        raise ImportError(
            "this config is for the runner of mmcv 1.x, which is not installed; use its twin in "
            "configs/mmengine/"
        )
    return "mmcv1"


def train(config: Any, run: Run) -> None:
    host = _host_of(config)
    if run.resume is None:
        wanted = config.get("resume") or config.get("auto_resume")
        from_file = config.get("resume_from") or (config.get("resume") and config.get("load_from"))
        run.resume = from_file or ("auto" if wanted else None)
    if run.resume == "auto":
        run.resume = latest_checkpoint(run.work_dir)
    if run.resume:
        run.seed = read_checkpoint(run.resume).get("meta", {}).get("seed", run.seed)
    if run.seed is None:
        run.seed = config.get("randomness", config).get("seed") or 0
    if distributed.rank() == 0:
        check_before_training(build_dataset(config, "train"), config)
    importlib.import_module(f".{host}.runner", __package__).train(config, run)


def check_before_training(*args): pass

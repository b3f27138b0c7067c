"""What training is like on either runner."""

from __future__ import annotations

import importlib
import random
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Sequence

import numpy as np
import torch
from torch import Tensor

from ..diagnostics.inspection import spread_positions
from ..maps import distributed
from ..maps.checkpoints import latest_checkpoint, read_checkpoint
from ..maps.devices import make_deterministic
from . import has_mmcv1, is_installed
from .subjects import map_subject

CHECKED_SAMPLES = 8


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


def forget_foreign_best(notes: dict[str, Any], work_dir: str) -> None:
    """Both runners delete the best checkpoint on beating it, even when it is another run's."""
    if Path(work_dir).resolve() not in Path(notes.get("best_ckpt", work_dir)).resolve().parents:
        for name in ("best_ckpt", "best_score"):
            notes.pop(name, None)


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


def check_before_training(config: Any) -> None:
    """Stops if none of a few samples has a point in range, and warns of their other faults."""
    subject = map_subject(config, "train")
    findings = [
        subject.inspect(at) for at in spread_positions(len(subject.samples), CHECKED_SAMPLES)
    ]
    bad = [(each.file, each.problem) for each in findings if each.problem]
    unreadable = [(file, problem) for file, problem in bad if problem.kind == "file"]
    advice = "For every sample, run: mmvoxel inspect CONFIG"
    if unreadable:
        raise ValueError(f"{unreadable[0][0]}: {unreadable[0][1].message}")
    if not any(each.in_range for each in findings):
        # An empty frame does not tell why the others miss the range.
        file, problem = min(
            bad, key=lambda each: each[1].kind == "empty", default=(subject.name, None)
        )
        raise ValueError(
            f"none of the {len(findings)} samples checked has a point in range. {file}: "
            f"{problem.message if problem else ''} {advice}"
        )
    # The dataset itself warns of each empty frame.
    faults = [(file, problem) for file, problem in bad if problem.kind not in ("empty", "range")]
    if faults and distributed.rank() == 0:
        warnings.warn(f"{faults[0][0]}: {faults[0][1].message} {advice}", stacklevel=2)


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
    if run.deterministic or config.get("randomness", {}).get("deterministic"):
        run.deterministic = True
        make_deterministic()
    check_before_training(config)
    importlib.import_module(f".{host}.runner", __package__).train(config, run)

"""What training is like on either runner."""

from __future__ import annotations

import random
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Sequence

import numpy as np
import torch
from torch import Tensor

from ..diagnostics.inspection import spread_positions
from ..errors import InputError
from ..maps.devices import mean_over_ranks
from . import distributed
from .inspectors import map_inspector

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
    means = mean_over_ranks(torch.stack(list(losses.values())).detach())
    return losses["loss"], dict(zip(losses, means.tolist()))


def check_before_training(config: Any) -> None:
    """Stops if none of a few samples has a point in range, and warns of their other faults."""
    inspector = map_inspector(config, "train")
    findings = [
        inspector.inspect(at) for at in spread_positions(len(inspector.samples), CHECKED_SAMPLES)
    ]
    bad = [(each.file, each.problem) for each in findings if each.problem]
    unreadable = [(file, problem) for file, problem in bad if problem.kind == "file"]
    advice = "For every sample, run: mmvoxel inspect CONFIG"
    if unreadable:
        raise InputError(f"{unreadable[0][0]}: {unreadable[0][1].message}")
    if not any(each.in_range for each in findings):
        # An empty frame does not tell why the others miss the range.
        file, problem = min(
            bad, key=lambda each: each[1].kind == "empty", default=(inspector.name, None)
        )
        raise InputError(
            f"none of the {len(findings)} samples checked has a point in range. {file}: "
            f"{problem.message if problem else ''} {advice}"
        )
    # The dataset itself warns of each empty frame.
    faults = [(file, problem) for file, problem in bad if problem.kind not in ("empty", "range")]
    if faults and distributed.rank() == 0:
        warnings.warn(f"{faults[0][0]}: {faults[0][1].message} {advice}", stacklevel=2)

"""What training is like on either runner, for a map model or a detector."""

from __future__ import annotations

import contextlib
import difflib
import logging
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator

import numpy as np
import torch
from torch import nn

from .. import distributed
from ..errors import InputError
from ..maps.base import MapModel
from ..maps.devices import make_deterministic
from .bad_steps import DivergedError
from .checkpoints import RECORD, RECORD_VERSION, Checkpoint
from .meaning import Meaning
from .weights import describe_divergence, load_fitting_weights, unwrapped
from .work_dir import WorkDir


@dataclass
class Training:
    """One run's settings, whichever runner they are for, and what that runner calls on the way."""

    device: torch.device
    work_dir: WorkDir
    config_file: str
    config_text: Callable[..., str]  # the config to save, with any settings changed by name
    meaning: Meaning
    seed: int
    deterministic: bool
    validates: bool
    resumed: Checkpoint | None
    load_from: str | None
    first_weights: list[Checkpoint]  # that file, until it is loaded
    found_nothing_to_resume: bool
    damaged: list[Path]  # later checkpoints, which resuming passes over
    allow_tf32: bool | None
    has_untried_checkpoint: bool = True

    @property
    def meta(self) -> dict[str, Any]:
        """What each checkpoint records."""
        record = {"version": RECORD_VERSION, "meaning": self.meaning.settings}
        return {"seed": self.seed, RECORD: record}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        if self.deterministic:
            make_deterministic()
        if self.allow_tf32 is not None:
            torch.backends.cuda.matmul.allow_tf32 = self.allow_tf32
            torch.backends.cudnn.allow_tf32 = self.allow_tf32
        with contextlib.ExitStack() as held:
            distributed.on_first_rank(lambda: held.enter_context(self.work_dir.locked()))
            try:
                yield
            except DivergedError as error:
                resumed = self.resumed.name if self.resumed else None
                account = self.work_dir.roll_back(resumed) if distributed.rank() == 0 else ""
                raise DivergedError(f"{error}{account}") from None
            if distributed.rank() == 0:
                self.work_dir.forget_sound()

    def before_saving(self, model: nn.Module) -> None:
        check_before_saving(model)
        self.has_untried_checkpoint = True

    def after_good_step(self) -> None:
        """Finite weights may yet give no finite loss, so only this shows a checkpoint sound."""
        if self.has_untried_checkpoint and distributed.rank() == 0:
            self.work_dir.keep_latest_as_sound()
        self.has_untried_checkpoint = False

    def load_first_weights(self, model: nn.Module, logger: logging.Logger) -> None:
        for path in self.damaged:
            logger.warning("%s is damaged or cut short, so it is not resumed.", path)
        if self.found_nothing_to_resume:
            logger.warning("%s has no checkpoint to resume, so the run starts.", self.work_dir.path)
        if self.first_weights:
            logger.info("%s", load_fitting_weights(model, self.first_weights.pop(), self.meaning))
        inner = unwrapped(model)
        account = isinstance(inner, MapModel) and not self.resumed and inner.load_pretrained()
        if account:
            logger.info("%s", account)

    def claim_work_dir(self, logger: logging.Logger) -> tuple[list[Path], int]:
        """Call it once nothing can refuse the run. Returns `WorkDir.best_checkpoints`."""

        def claim() -> tuple[list[Path], int]:
            resumed = self.resumed.name if self.resumed else None
            aside = self.work_dir.claim(self.config_file, self.config_text, resumed, self.load_from)
            if aside:
                logger.warning("Files that are not this run's were moved to %s", aside)
            return self.work_dir.best_checkpoints()

        distributed.gather([])  # every rank has read its checkpoint
        return distributed.on_first_rank(claim)

    def seed_epoch(self, epoch: int) -> None:
        """Neither runner saves its random state, so each epoch starts from a known one."""
        entropy = np.random.SeedSequence([self.seed, epoch, distributed.rank()])
        seed_everything(int(entropy.generate_state(1)[0]))


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def check_before_saving(model: nn.Module) -> None:
    diverged = describe_divergence(unwrapped(model))
    if diverged:
        raise DivergedError(
            f"training diverged: {diverged}, so no checkpoint is saved. Lower the learning rate."
        )


def unknown_optimizer(name: str, known: Iterable[str]) -> InputError:
    nearest = ", ".join(difflib.get_close_matches(name, list(known), cutoff=0))
    return InputError(f"there is no optimizer {name!r}; the nearest are {nearest}")

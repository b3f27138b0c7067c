"""A run while it trains: what the adapter of either runner calls on the way."""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import logging
import random
from pathlib import Path
from typing import Any, Iterable, Iterator

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

from .. import distributed
from ..errors import InputError
from ..maps.devices import make_deterministic
from ..task import Task
from ..workflow.task import IndexTask
from .bad_steps import BadStepGuard, DivergedError
from .checkpoints import RECORD, read_checkpoint, record_of
from .fused_optimizer import fuse
from .loss_history import LossHistory
from .resume import check_resumable
from .run import Run
from .weights import (
    IMPLIES_CAP,
    describe_divergence,
    expected_input,
    implies_cap,
    load_fitting_weights,
    task_for,
    unwrapped,
)

_LOSSES = "mmvoxel_losses"  # in a checkpoint's `meta`


class Training:
    """Making one finds and opens the checkpoint to start from, and changes no file."""

    def __init__(self, run: Run, runner: str, device: torch.device) -> None:
        self.run, self.device = run, device
        self._damaged: list[Path] = []
        resume = run.resume
        if resume == "auto":
            resume, self._damaged = distributed.on_first_rank(run.work_dir.latest_checkpoint)
        self._resumed_file, self.resumed = resume, read_checkpoint(resume) if resume else None
        if self.resumed:
            check_resumable(self.resumed, runner, run.optimizer, run.task)
        earlier = self.resumed.meta.get("seed") if self.resumed else None
        seeds = (run.flags.seed, earlier, run.seed, run.randomness.get("seed"), 0)
        self.seed = next(each for each in seeds if each is not None)
        if not (isinstance(self.seed, int) and 0 <= self.seed < 2**32):
            raise InputError(f"the seed is {self.seed!r}, but it must be from 0 to 2^32 - 1")
        if not isinstance(run.allow_tf32, (bool, type(None))):
            raise InputError(f"allow_tf32 is {run.allow_tf32!r}, but it must be True or False")
        deterministic = bool(run.flags.deterministic or run.randomness.get("deterministic"))
        self.randomness = {**run.randomness, "seed": self.seed, "deterministic": deterministic}
        self._first = read_checkpoint(run.load_from) if run.load_from and not resume else None
        self.run = dataclasses.replace(run, task=self._checked_task())
        self.meta = {"seed": self.seed, RECORD: record_of(self.run.task)}  # in each checkpoint
        if self.resumed and implies_cap(self.resumed):
            self.meta[IMPLIES_CAP] = True
        self._has_untried_checkpoint = True
        self._history = LossHistory(**(self.resumed.meta.get(_LOSSES, {}) if self.resumed else {}))
        self.meta[_LOSSES] = vars(self._history)  # not a copy, as mmcv's runner takes it only once

    def _checked_task(self) -> Task:
        task = self.run.task
        if self.resumed:
            task = task_for(task, self.resumed)
        else:
            task = task.completed(task.settings_in(self._first.weights) if self._first else {})
        task.check_data()
        if self.resumed:
            expected = expected_input(self.resumed, task)
            expected.check_dataset("The training data", task.preparation())
        return task

    def config_text(self, **changed: object) -> str:
        return self.run.config_text(randomness=self.randomness, **changed)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        work_dir, allow_tf32 = self.run.work_dir, self.run.allow_tf32
        if self.randomness["deterministic"]:
            make_deterministic()
        if allow_tf32 is not None:
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allow_tf32
        with contextlib.ExitStack() as held:
            distributed.on_first_rank(lambda: held.enter_context(work_dir.locked()))
            try:
                yield
            except DivergedError as error:
                account = work_dir.roll_back(self._resumed_file) if distributed.rank() == 0 else ""
                raise DivergedError(f"{error}{account}") from None
            if distributed.rank() == 0 and self._history.peak:  # the last step's loss was high
                work_dir.show_sound()
            elif distributed.rank() == 0:
                work_dir.forget_sound()

    def load_first_weights(self, model: nn.Module, logger: logging.Logger) -> None:
        run = self.run
        for path in self._damaged:
            logger.warning("%s is damaged or cut short, so it is not resumed.", path)
        if self.resumed:
            return
        if run.resume:
            logger.warning("%s has no checkpoint to resume, so the run starts.", run.work_dir.path)
        if self._first:
            logger.info("%s", load_fitting_weights(model, self._first, run.task))
            self._first = None  # which frees its memory
        account = run.task.load_pretrained(unwrapped(model))
        if account:
            logger.info("%s", account)

    def claim_work_dir(self, logger: logging.Logger) -> tuple[dict[str, Any], int]:
        """The notes for the runner's hooks to start from, and the step of the best checkpoint.

        Call it once nothing can refuse the run. A resumed checkpoint's notes on the best may be
        older, or name another run's file, which a runner would delete on beating it. So they come
        from the best checkpoints that are here.
        """

        def claim() -> tuple[dict[str, Any], int]:
            run, resumed = self.run, self._resumed_file
            aside = run.work_dir.claim(run.config_file, self.config_text, resumed, run.load_from)
            if aside:
                logger.warning("Files that are not this run's were moved to %s", aside)
            paths, best_step = run.work_dir.best_checkpoints()
            return _notes_on_best(paths), best_step

        distributed.gather([])  # every rank has read its checkpoint
        on_best, best_step = distributed.on_first_rank(claim)
        earlier = self.resumed.notes if self.resumed else {}
        notes = {k: x for k, x in earlier.items() if not k.startswith(("best_ckpt", "best_score"))}
        return {**notes, **on_best}, best_step

    def start_guard(self, model: nn.Module, optimizer: Optimizer, logger: logging.Logger) -> None:
        if isinstance(self.run.task, IndexTask):  # an mmdet3d config trains as in mmdet3d
            fuse(optimizer)
        self.guard = BadStepGuard(model, optimizer, logger, self._history)

    def end_step(self, step: int) -> None:
        """Finite weights may give no finite loss, so only a good step shows a checkpoint sound."""
        if self.guard.end_step(step) and self._has_untried_checkpoint:
            self._has_untried_checkpoint = False
            if distributed.rank() == 0:
                self.run.work_dir.keep_latest_as_sound()

    def before_saving(self, model: nn.Module) -> None:
        check_before_saving(model)
        self._has_untried_checkpoint = True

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


def _notes_on_best(paths: Iterable[Path]) -> dict[str, Any]:
    notes = {}
    for path in paths:
        with contextlib.suppress(InputError):
            stored = read_checkpoint(path).notes
            for key in (key for key in stored if key.startswith("best_ckpt")):
                if Path(stored[key]).name == path.name:
                    score = key.replace("best_ckpt", "best_score")
                    notes.update({key: str(path), score: stored[score]})
    return notes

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

from ..errors import InputError
from ..maps.base import MapModel
from ..maps.devices import make_deterministic
from . import distributed
from .bad_steps import DivergedError
from .checkpoints import Checkpoint, record_of
from .inspectors import check_before_training
from .map_config import is_map_config
from .resume import check_resumable
from .saved_config import is_saved_config
from .weights import first_diverged_weight, load_fitting_weights, unwrapped
from .work_dir import WorkDir


@dataclass
class TrainFlags:
    """The command line's choices. Where one is None or False, the config decides."""

    work_dir: str | None = None
    resume: str | None = None  # a checkpoint, or "auto" for the latest
    load_from: str | None = None
    no_validate: bool = False
    seed: int | None = None
    deterministic: bool = False
    amp: bool = False
    auto_scale_lr: bool = False
    sync_bn: str | None = None
    ceph: bool = False


class Training:
    """One run: where it starts from, and what its runner calls on the way.

    `read` opens a checkpoint by its path or URL.
    """

    def __init__(
        self,
        config: Any,
        flags: TrainFlags,
        device: torch.device,
        generation: str,
        read: Callable[[str], Checkpoint],
    ) -> None:
        self.config, self.flags, self.device = config, flags, device
        _write_flags(config, flags)
        hook = config.get("checkpoint_config") or config.get("default_hooks", {}).get("checkpoint")
        self.work_dir = WorkDir(config.work_dir, hook or {})
        resume_from, load_from = self._sources()
        self.resumed = read(resume_from) if resume_from else None
        self._initial = read(load_from) if load_from and not resume_from else None
        if self.resumed:
            check_resumable(self.resumed, config, generation)
        randomness = config.get("randomness") or {}
        earlier = self.resumed.meta.get("seed") if self.resumed else None
        seeds = (flags.seed, earlier, config.pop("seed", None), randomness.get("seed"), 0)
        self.seed: int = next(seed for seed in seeds if seed is not None)
        if not (isinstance(self.seed, int) and 0 <= self.seed < 2**32):
            raise InputError(f"the seed is {self.seed!r}, but it must be from 0 to 2^32 - 1")
        self.deterministic = bool(flags.deterministic or randomness.get("deterministic"))
        config.randomness = {**randomness, "seed": self.seed, "deterministic": self.deterministic}
        self.meta = {"seed": self.seed, **record_of(config)}

    def _sources(self) -> tuple[str | None, str | None]:
        """The checkpoint to resume from, and the one to take first weights from."""
        config, resume, load_from = self.config, self.flags.resume, self.config.get("load_from")
        if resume not in (None, "auto") and self.flags.load_from:
            raise InputError("--resume CHECKPOINT and --load-from both give the weights; keep one")
        if resume is None and not self.flags.load_from:
            # mmengine's `resume` takes its file from `load_from`.
            named = config.get("resume_from") or (config.get("resume") and load_from)
            resume = named or (
                "auto" if config.get("resume") or config.get("auto_resume") else None
            )
            if named and named == load_from:
                config.load_from = None  # or the saved config would fine-tune from it
        is_auto = resume == "auto"
        if is_auto:
            resume = distributed.on_first_rank(self.work_dir.latest_checkpoint)
        self._found_nothing = is_auto and resume is None
        return resume, load_from

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        if self.deterministic:
            make_deterministic()
        if is_map_config(self.config):
            check_before_training(self.config)
        with contextlib.ExitStack() as held:
            distributed.on_first_rank(lambda: held.enter_context(self.work_dir.locked()))
            yield

    def load_first_weights(self, model: nn.Module, logger: logging.Logger) -> None:
        if self._found_nothing:
            logger.warning("%s has no checkpoint to resume, so the run starts.", self.work_dir.path)
        if self._initial:
            logger.info("%s", load_fitting_weights(model, self._initial, self.config))
            self._initial = None
        inner = unwrapped(model)
        account = isinstance(inner, MapModel) and not self.resumed and inner.load_pretrained()
        if account:
            logger.info("%s", account)

    def claim_work_dir(self, logger: logging.Logger) -> tuple[dict[str, Any], int]:
        """Call it once nothing can refuse the run. Returns the hooks' notes and the best's step."""

        def claim() -> tuple[dict[str, Any], int]:
            aside = self.work_dir.claim(self.config, self.resumed.name if self.resumed else None)
            if aside:
                logger.warning("Files that are not this run's were moved to %s", aside)
            return self.work_dir.best_notes()

        distributed.gather([])  # every rank has read its checkpoint
        best, best_step = distributed.on_first_rank(claim)
        notes = self.resumed.notes if self.resumed else {}
        kept = {
            key: value
            for key, value in notes.items()
            if not key.startswith(("best_ckpt", "best_score"))
        }
        return {**kept, **best}, best_step

    def seed_epoch(self, epoch: int) -> None:
        """Neither runner saves its random state, so each epoch starts from a known one."""
        entropy = np.random.SeedSequence([self.seed, epoch, distributed.rank()])
        seed_everything(int(entropy.generate_state(1)[0]))


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def check_before_saving(model: nn.Module) -> None:
    diverged = first_diverged_weight(unwrapped(model))
    if diverged:
        raise DivergedError(
            f"training diverged: {diverged} is not finite, so no checkpoint is saved. Lower the "
            "learning rate; the earlier checkpoints are sound."
        )


def unknown_optimizer(name: str, known: Iterable[str]) -> InputError:
    nearest = ", ".join(difflib.get_close_matches(name, list(known), cutoff=0))
    return InputError(f"there is no optimizer {name!r}; the nearest are {nearest}")


def _write_flags(config: Any, flags: TrainFlags) -> None:
    """Those that mean the same on both runners. The run's saved config then repeats the run."""
    config.work_dir = flags.work_dir or config.get("work_dir") or _default_work_dir(config)
    if flags.load_from:
        config.load_from, config.resume, config.resume_from = flags.load_from, False, None
    if flags.sync_bn:
        config.sync_bn = None if flags.sync_bn == "none" else flags.sync_bn
    if flags.auto_scale_lr:
        config.auto_scale_lr = {**config.get("auto_scale_lr", {}), "enable": True}
    if is_map_config(config) and (flags.amp or config.get("fp16") is not None):
        config.model.mixed_precision = True


def _default_work_dir(config: Any) -> str:
    """A run's saved config belongs to the folder that it lies in, wherever that has been moved."""
    file, of_a_run = Path(config.filename), ("*.pth", "last_checkpoint", "*.log.json")
    if is_saved_config(file) and any(any(file.parent.glob(each)) for each in of_a_run):
        return str(file.parent)
    return f"work_dirs/{file.stem}"

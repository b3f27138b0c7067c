"""Turns a config of either runner, and the command's flags, into engine/'s record of a run."""

from __future__ import annotations

import contextlib
import functools
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterable

import torch

from .. import distributed
from ..errors import InputError
from ..settings import value_at
from .checkpoints import read_checkpoint
from .config_meaning import meaning_of
from .generations import GENERATIONS, Generation
from .resume import check_resumable
from .saved_config import as_text
from .train import Training
from .work_dir import WorkDir, is_saved_config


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


def _write_flags(config: Any, flags: TrainFlags, is_map: bool) -> None:
    """Those that mean the same on both runners. The run's saved config then repeats the run."""
    config.work_dir = flags.work_dir or config.get("work_dir") or _default_work_dir(config)
    if flags.load_from:
        config.load_from, config.resume, config.resume_from = flags.load_from, False, None
    if flags.sync_bn:
        config.sync_bn = None if flags.sync_bn == "none" else flags.sync_bn
    if flags.auto_scale_lr:
        config.auto_scale_lr = {**config.get("auto_scale_lr", {}), "enable": True}
    if is_map and (flags.amp or config.get("fp16") is not None):
        config.model.mixed_precision = True


def _default_work_dir(config: Any) -> str:
    """A run's saved config belongs to the folder that it lies in, wherever that has been moved."""
    file, of_a_run = Path(config.filename), ("*.pth", "last_checkpoint", "*.log.json")
    if is_saved_config(file) and any(any(file.parent.glob(each)) for each in of_a_run):
        return str(file.parent)
    return f"work_dirs/{file.stem}"


def _to_resume(config: Any, flags: TrainFlags) -> str | None:
    """A checkpoint, or "auto" for the latest."""
    if flags.resume not in (None, "auto") and flags.load_from:
        raise InputError("--resume CHECKPOINT and --load-from both give the weights; keep one")
    if flags.resume is not None or flags.load_from:
        return flags.resume
    # mmengine's `resume` takes its file from `load_from`.
    named = config.get("resume_from") or (config.get("resume") and config.get("load_from"))
    if named and named == config.get("load_from"):
        config.load_from = None  # or the saved config would fine-tune from it
    return named or ("auto" if config.get("resume") or config.get("auto_resume") else None)


def training_of(
    config: Any, flags: TrainFlags, device: torch.device, generation: Generation, is_map: bool
) -> Training:
    _write_flags(config, flags, is_map)
    hook = value_at(config, generation.checkpoint_hook) or {}
    pointers = [x.pointer for x in GENERATIONS]
    work_dir = WorkDir(config.work_dir, hook.get("out_dir"), hook.get("filename_tmpl"), pointers)
    asked, load_from = _to_resume(config, flags), config.get("load_from")
    resume = distributed.on_first_rank(work_dir.latest_checkpoint) if asked == "auto" else asked
    resumed = read_checkpoint(resume) if resume else None
    if resumed:
        check_resumable(resumed, generation.name, generation.optimizer_of(config), is_map)
    randomness, earlier = config.get("randomness") or {}, resumed and resumed.meta.get("seed")
    seeds = (flags.seed, earlier, config.pop("seed", None), randomness.get("seed"), 0)
    seed = next(each for each in seeds if each is not None)
    if not (isinstance(seed, int) and 0 <= seed < 2**32):
        raise InputError(f"the seed is {seed!r}, but it must be from 0 to 2^32 - 1")
    if not isinstance(config.get("allow_tf32"), (bool, type(None))):
        raise InputError(f"allow_tf32 is {config.allow_tf32!r}, but it must be True or False")
    deterministic = bool(flags.deterministic or randomness.get("deterministic"))
    config.randomness = {**randomness, "seed": seed, "deterministic": deterministic}
    return Training(
        device=device,
        work_dir=work_dir,
        config_file=config.filename,
        config_text=functools.partial(as_text, config),
        meaning=meaning_of(config),
        seed=seed,
        deterministic=deterministic,
        validates=not flags.no_validate,
        resumed=resumed,
        load_from=load_from,
        first_weights=[read_checkpoint(load_from)] if load_from and not resumed else [],
        found_nothing_to_resume=bool(asked and not resume),
        damaged=distributed.on_first_rank(work_dir.damaged_checkpoints) if asked == "auto" else [],
        allow_tf32=config.get("allow_tf32"),
    )


def claim_work_dir(training: Training, logger: logging.Logger) -> tuple[dict[str, Any], int]:
    """The notes for the runner's hooks to start from, and the step of the best checkpoint.

    A resumed checkpoint's notes on the best may be older, or name another run's file, which a
    runner would delete on beating it. So they come from the best checkpoints that are here.
    """
    paths, best_step = training.claim_work_dir(logger)
    earlier = training.resumed.notes if training.resumed else {}
    notes = {k: x for k, x in earlier.items() if not k.startswith(("best_ckpt", "best_score"))}
    return {**notes, **distributed.on_first_rank(lambda: _notes_on_best(paths))}, best_step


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

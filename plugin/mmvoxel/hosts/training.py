"""Chooses the runner that a config is written for."""

from __future__ import annotations

import importlib
from typing import Any

from ..engine.checkpoints import latest_checkpoint, read_checkpoint
from ..engine.train import Run, check_before_training
from ..errors import InputError, MissingPackageError
from ..maps.devices import make_deterministic
from . import has_mmcv1, is_installed


def _host_of(config: Any) -> str:
    if "optim_wrapper" in config:
        if not is_installed("mmengine"):
            raise MissingPackageError(
                "this config is for mmengine's runner; run: pip install mmengine"
            )
        return "mmengine"
    if "runner" not in config:
        raise InputError(
            "the config has neither mmcv's `runner` nor mmengine's `optim_wrapper`; start from one "
            "in configs/mmcv1/ or configs/mmengine/"
        )
    if not has_mmcv1():
        raise MissingPackageError(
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
    if run.deterministic or config.get("randomness", {}).get("deterministic"):
        run.deterministic = True
        make_deterministic()
    check_before_training(config)
    importlib.import_module(f".{host}.runner", __package__).train(config, run)

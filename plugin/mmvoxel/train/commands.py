"""Trains or tests a run, through the adapter of its runner."""

from __future__ import annotations

import contextlib
import functools
import importlib
from pathlib import Path
from types import ModuleType

import torch

from .. import distributed
from ..errors import InputError
from ..maps.devices import make_deterministic
from ..standins.no_gpu import on_device
from ..standins.runner_checkpoints import safe_loading
from ..task import TestFlags
from ..workflow.evaluation import test_on_index
from ..workflow.task import IndexTask
from .checkpoints import read_checkpoint
from .generations import MMENGINE, require_runner
from .run import Run
from .training import Training, seed_everything
from .weights import expected_input, load_all_weights, task_for


def _adapter(run: Run) -> ModuleType:
    runner = require_runner(run.generation).name
    return importlib.import_module(f".runners.{runner}.{run.task.name}", __package__)


def train(run: Run, device: torch.device) -> None:
    adapter = _adapter(run)
    if run.flags.ceph and not (run.task.uses_mmdet3d and run.generation is MMENGINE):
        raise InputError("--ceph applies only to a config of mmdet3d 1.1 or later; leave it out")
    training = Training(run, require_runner(run.generation).name, device)
    task = training.run.task
    projects_code = on_device(device) if task.uses_mmdet3d else contextlib.nullcontext()
    with training.running(), safe_loading(), projects_code:
        adapter.train(training, task)
    distributed.stop()


def test(run: Run, checkpoint_file: str, flags: TestFlags, device: torch.device) -> None:
    if flags.seed is None:
        flags.seed = (run.randomness.get("seed") if run.randomness else run.seed) or 0
    if not flags.work_dir:
        flags.work_dir = "." if "://" in checkpoint_file else str(Path(checkpoint_file).parent)
    seed_everything(flags.seed)
    if flags.deterministic:
        make_deterministic()
    checkpoint = read_checkpoint(checkpoint_file)
    if isinstance(run.task, IndexTask):  # which needs no runner
        task = task_for(run.task, checkpoint)
        expected = expected_input(checkpoint, task)
        load = functools.partial(load_all_weights, checkpoint=checkpoint, task=task)
        test_on_index(task, load, expected, flags, device)
        return
    if flags.format_only and flags.eval:
        raise InputError("--format-only does not score, so it cannot go with --eval; keep one")
    flags.check_out(".pkl", ".pickle")
    with safe_loading(), on_device(device):
        _adapter(run).test(run, checkpoint, flags, device)
    distributed.stop()

"""Hands a config to the runner that it is written for, to train, test or predict."""

from __future__ import annotations

import contextlib
import importlib
import warnings
from typing import Any, Sequence

import torch

from .. import distributed
from ..errors import InputError
from ..maps.data_checks import check_before_training
from ..maps.devices import make_deterministic
from ..maps.task import build_model, is_map_config
from ..settings import value_at
from ..standins.repairs import on_device
from .checkpoints import read_checkpoint, safe_loading
from .config import apply_flags, load_map_config
from .config_meaning import meaning_of
from .generations import MMCV1, MMENGINE, generation_of, runner_for
from .test import TestFlags, test_map
from .train import seed_everything
from .training import TrainFlags, training_of
from .weights import load_all_weights


def start_processes(config: Any, launcher: str | None, gpu: int) -> torch.device:
    settings = value_at(config, MMCV1.process_group) or value_at(config, MMENGINE.process_group)
    return distributed.start(launcher, gpu, settings or {})


def is_for_mmdet3d_1_0(config: Any) -> bool:
    return generation_of(config) is MMCV1 and not is_map_config(config)


def _adapter(config: Any, kind: str) -> Any:
    return importlib.import_module(f".runners.{runner_for(config).name}.{kind}", __package__)


def train(config: Any, flags: TrainFlags, device: torch.device) -> None:
    is_map = is_map_config(config)
    adapter = _adapter(config, "maps" if is_map else "detectors")
    if flags.ceph and (is_map or is_for_mmdet3d_1_0(config)):
        raise InputError("--ceph applies only to a config of mmdet3d 1.1 or later; leave it out")
    training = training_of(config, flags, device, runner_for(config), is_map)
    if is_map:
        check_before_training(config)
    projects_code = contextlib.nullcontext() if is_map else on_device(device)
    with training.running(), safe_loading(), projects_code:
        adapter.train(training, config, flags)
    distributed.stop()


def test(
    config: Any,
    checkpoint: str,
    flags: TestFlags,
    device: torch.device,
    seed: int | None = None,
    deterministic: bool = False,
) -> None:
    if seed is None:
        seed = (config.get("randomness") or config).get("seed") or 0
    config.randomness = {**config.get("randomness", {}), "seed": seed}
    seed_everything(seed)
    if deterministic:
        make_deterministic()
    if is_map_config(config):
        for name in filter(config.get, ("test_dataloader", "test_evaluator", "test_cfg")):
            warnings.warn(
                f"a map model is tested on data.test, so {name} is not read", stacklevel=2
            )
        test_map(config, read_checkpoint(checkpoint), meaning_of(config), flags, device)
        return
    if flags.format_only and flags.eval:
        raise InputError("--format-only does not score, so it cannot go with --eval; keep one")
    with safe_loading(), on_device(device):
        _adapter(config, "detectors").test(config, read_checkpoint(checkpoint), flags, device)
    distributed.stop()


def load_predictor(
    config: str, checkpoint: str, device: Any = None, options: Sequence[str] = ()
) -> Any:
    return _predictor(load_map_config(config, options), checkpoint, device)


def _predictor(settings: Any, checkpoint: str, device: Any) -> Any:
    from ..maps.predict import FramePredictor  # here, as it needs the `maps` extra

    model = build_model(settings)
    load_all_weights(model, read_checkpoint(checkpoint), meaning_of(settings))
    model.to(device or ("cuda" if torch.cuda.is_available() else "cpu")).eval()
    return FramePredictor(model, settings)


def load_exportable(
    config: Any, checkpoint: str, options: Sequence[str], is_split: bool, cameras: int | None
) -> Any:
    from ..export.maps import ExportableMap

    if is_for_mmdet3d_1_0(config):
        raise InputError("this config is for mmdet3d 1.0, but only those of 1.1 or later export")
    apply_flags(config, options)
    if is_map_config(config):
        return ExportableMap(_predictor(config, checkpoint, "cpu"), is_split, cameras)
    if cameras:
        raise InputError("--cameras is for --split and a model that has cameras; leave it out")
    from ..export.detectors import ExportableDetector

    return ExportableDetector(config, checkpoint, is_split)

"""Hands a config to the runner that it is written for, to train, test or predict."""

from __future__ import annotations

import importlib
from typing import Any, Sequence

import torch

from ..engine import distributed
from ..engine.map_config import build_model, is_map_config
from ..engine.test import TestFlags, test_map
from ..engine.train import TrainFlags, Training, seed_everything
from ..engine.weights import load_all_weights
from ..errors import InputError
from ..maps.devices import make_deterministic
from .checkpoints import read_checkpoint, safe_host_loading
from .config import load_map_config
from .generations import generation_of, require_runner


def start_processes(config: Any, launcher: str | None, gpu: int) -> torch.device:
    settings = config.get("dist_params") or config.get("env_cfg", {}).get("dist_cfg") or {}
    return distributed.start(launcher, gpu, settings)


def _adapter(config: Any) -> Any:
    """The module that runs this kind of model on this config's host."""
    generation = generation_of(config)
    require_runner(generation)
    kind = "maps" if is_map_config(config) else "detectors"
    return importlib.import_module(f".{generation}.{kind}", __package__)


def train(config: Any, flags: TrainFlags, device: torch.device) -> None:
    adapter, generation = _adapter(config), str(generation_of(config))
    if flags.ceph and (is_map_config(config) or generation == "mmcv1"):
        raise InputError("--ceph applies only to a config of mmdet3d 1.1 or later; leave it out")
    training = Training(config, flags, device, generation, read_checkpoint)
    with training.running(), safe_host_loading():
        adapter.train(training)
    distributed.stop()


def test(
    config: Any,
    checkpoint: str,
    flags: TestFlags,
    device: torch.device,
    seed: int | None = None,
    deterministic: bool = False,
) -> None:
    if flags.format_only and flags.eval and not is_map_config(config):
        raise InputError("--format-only does not score, so it cannot go with --eval; keep one")
    if seed is None:
        seed = (config.get("randomness") or config).get("seed") or 0
    config.randomness = {**config.get("randomness", {}), "seed": seed}
    seed_everything(seed)
    if deterministic:
        make_deterministic()
    if is_map_config(config):
        test_map(config, read_checkpoint(checkpoint), flags, device)
        return
    with safe_host_loading():
        _adapter(config).test(config, read_checkpoint(checkpoint), flags, device)
    distributed.stop()


def load_predictor(
    config: str, checkpoint: str, device: Any = None, options: Sequence[str] = ()
) -> Any:
    from ..engine.predict import FramePredictor  # here, as it needs the `maps` extra

    settings = load_map_config(config, options)
    model = build_model(settings)
    load_all_weights(model, read_checkpoint(checkpoint), settings)
    model.to(device or ("cuda" if torch.cuda.is_available() else "cpu")).eval()
    return FramePredictor(model, settings)

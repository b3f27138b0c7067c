"""Trains and tests a config of mmdet3d 1.1 or later."""

from __future__ import annotations

import copy
import functools
import inspect

import torch
from mmcv.cnn import fuse_conv_bn
from mmdet3d.registry import METRICS
from mmdet3d.utils import replace_ceph_backend
from mmengine.evaluator import DumpResults
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.runner import Runner
from torch import nn

from .... import distributed
from ....detection.task import DetectionTask, result_prefixes
from ....errors import InputError
from ....task import TestFlags
from ...checkpoints import Checkpoint
from ...run import RawConfig, Run
from ...training import Training
from ...weights import load_all_weights
from .runner import after_hooks, build_runner, fit, use_amp


def _settings(config: RawConfig, ceph: bool) -> RawConfig:
    return replace_ceph_backend(copy.deepcopy(config)) if ceph else copy.deepcopy(config)


def _wrap(run: Run, device: torch.device, model: nn.Module) -> nn.Module:
    if not distributed.is_distributed():
        model = revert_sync_batchnorm(model)
    return run.parallel.wrap(model.to(device), MMDistributedDataParallel)


def train(training: Training, task: DetectionTask) -> None:
    run, device = training.run, training.device
    if run.flags.amp:
        if device.type != "cuda":
            raise InputError("--amp needs a GPU for mmdet3d's models; leave it out")
        use_amp(run.raw_config)
    settings = _settings(run.raw_config, run.flags.ceph)
    fit(training, settings, wrap=functools.partial(_wrap, run, device))


def _set_up_metrics(settings: RawConfig, flags: TestFlags) -> None:
    evaluator = settings.test_evaluator
    for metric in evaluator if isinstance(evaluator, (list, tuple)) else [evaluator]:
        if flags.eval:
            metric["metric"] = list(flags.eval)
        if flags.format_only:
            metric_class = METRICS.get(metric.type) if isinstance(metric.type, str) else metric.type
            prefixes = result_prefixes(
                metric_class.__init__, flags.work_dir, {**metric, **flags.eval_options}
            )
            metric.update(prefixes)
            if "format_only" in inspect.signature(metric_class.__init__).parameters:
                metric["format_only"] = True
        metric.update(flags.eval_options)


def _set_up_drawing(settings: RawConfig, flags: TestFlags) -> None:
    hook = settings.get("default_hooks", {}).get("visualization")
    if not (flags.show or flags.show_dir):
        flags.refuse("task wait_time score_thr", "a run without --show or --show-dir")
        return
    if not (hook and flags.task):
        raise InputError("drawing needs --task, such as lidar_det, and default_hooks.visualization")
    chosen = {
        "test_out_dir": flags.show_dir,
        "score_thr": flags.score_thr,
        "wait_time": flags.wait_time,
    }
    hook.update(draw=True, show=flags.show, vis_task=flags.task, score_thr=0.1, wait_time=2)
    hook.update({name: value for name, value in chosen.items() if value is not None})


def test(run: Run, checkpoint: Checkpoint, flags: TestFlags, device: torch.device) -> None:
    flags.refuse("show_count", "mmdet3d's models")
    settings = _settings(run.raw_config, flags.ceph)
    settings.work_dir, settings.resume = flags.work_dir, False
    settings.randomness = {**run.randomness, "seed": flags.seed}
    _set_up_metrics(settings, flags)
    _set_up_drawing(settings, flags)
    if flags.tta:
        if not ("tta_model" in settings and "tta_pipeline" in settings):
            raise InputError("--tta needs tta_model and tta_pipeline in the config")
        settings.test_dataloader.dataset.pipeline = settings.tta_pipeline
        settings.model = {**settings.tta_model, "module": settings.model}

    def load(runner: Runner) -> None:
        load_all_weights(runner.model, after_hooks(runner, checkpoint), run.task)
        if flags.fuse_conv_bn:
            fuse_conv_bn(runner.model)

    runner = build_runner(settings, wrap=functools.partial(_wrap, run, device), load=load)
    if flags.out:
        # First, since KITTI's metric changes the boxes in place.
        runner.test_evaluator.metrics.insert(0, DumpResults(flags.out))
    runner.test()

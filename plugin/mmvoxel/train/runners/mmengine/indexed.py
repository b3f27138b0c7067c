"""Trains on an index with mmengine's runner. A map model needs neither mmcv nor mmdet3d."""

from __future__ import annotations

from typing import Any, Mapping

import torch
from mmengine import Config

from ....detection.box_task import BoxTask
from ....errors import InputError
from ....other_packages import as_dict
from ....settings import check_names
from ....workflow.steps import ParallelModel
from ....workflow.task import IndexTask
from ...run import RawConfig
from ...training import Training
from .runner import fit, use_amp


def _loader(
    task: IndexTask, split: str, given: Mapping[str, Any] | None, device: torch.device
) -> dict[str, Any]:
    own = dict(given or {})
    dataset = own.pop("dataset", {})
    if "type" not in dataset:
        kind = f"mmvoxel.{task.dataset_class.__name__}"
        dataset = {"type": kind, **task.dataset_settings(split), **dataset}
    return {
        "dataset": dataset,
        "batch_size": task.batch_size if split == "train" else 1,
        "num_workers": task.workers,
        "sampler": {"type": "DefaultSampler", "shuffle": split == "train"},
        "collate_fn": {"type": "mmvoxel.collate"},
        "pin_memory": device.type == "cuda",
        **own,
    }


def _step_by_iterations_if_there_are_no_epochs(settings: RawConfig) -> None:
    """Or the cosine that a config inherits would never move."""
    schedulers = settings.get("param_scheduler")
    if "max_iters" in settings.get("train_cfg", {}) and isinstance(schedulers, list):
        for each in (x for x in schedulers if x.keys() == {"type", "eta_min_ratio", "by_epoch"}):
            each["by_epoch"] = False


def _metric(task: IndexTask, model: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(task, BoxTask):
        check_names("val_evaluator", given, ("type",))
        return {"classes": task.classes, "point_cloud_range": model.point_cloud_range}
    check_names("val_evaluator", given, ("type", "classes", "dims"))
    dims = given.get("dims", model.dims)
    if dims not in (2, model.dims):
        raise InputError(f"val_evaluator.dims is {dims!r}, but the model has {model.dims}")
    return {"classes": model.classes, "dims": dims}


def train(training: Training, task: IndexTask) -> None:
    config, device = training.run.raw_config, training.device
    settings = Config(as_dict(config), filename=config.filename)
    _step_by_iterations_if_there_are_no_epochs(settings)
    torch.manual_seed(training.seed)
    model = task.build_model()
    wants_amp = training.run.flags.amp or task.model.get("mixed_precision")
    if wants_amp and device.type == "cuda":
        use_amp(settings)
    elif wants_amp and isinstance(task, BoxTask):
        raise InputError("--amp needs a GPU for mmdet3d's models; leave it out")
    settings.train_dataloader = _loader(task, "train", config.get("train_dataloader"), device)
    settings.val_dataloader = _loader(task, "val", config.get("val_dataloader"), device)
    settings.val_cfg = config.get("val_cfg") or {}
    evaluator = config.get("val_evaluator") or {}
    metric = "mmvoxel.BoxMetric" if isinstance(task, BoxTask) else "mmvoxel.MapMetric"
    if isinstance(evaluator, dict) and evaluator.get("type", metric) == metric:
        settings.val_evaluator = {"type": metric, **_metric(task, model, evaluator)}
        saving = config.get("default_hooks", {}).get("checkpoint") or {}
        task.check_save_best("checkpoint", saving.get("save_best"))
    fit(
        training,
        settings,
        build_model=lambda unused: model,
        wrap=lambda model: training.run.parallel.wrap(model.to(device), ParallelModel),
    )

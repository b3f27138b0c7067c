"""Trains a map model with the runner of mmcv 1.x. It needs neither mmcv's ops nor mmdet3d."""

from __future__ import annotations

import torch
from mmcv.runner import BaseRunner
from torch.utils.data import DataLoader, DistributedSampler

from .... import distributed
from ....data.dataset import collate
from ....errors import InputError
from ....maps.task import MapTask
from ....settings import check_names
from ....workflow.evaluation import evaluation_loader
from ....workflow.steps import ParallelModel
from ...training import Training
from ...weights import unwrapped
from .runner import ValidationHook, evaluation_settings, fit, start


def _training_loader(training: Training, task: MapTask) -> DataLoader:
    dataset = task.build_dataset("train")
    ranks = distributed.world_size(), distributed.rank()
    return DataLoader(
        dataset,
        batch_size=task.batch_size,
        sampler=DistributedSampler(dataset, *ranks, seed=training.seed),
        num_workers=task.workers,
        collate_fn=collate,
        pin_memory=training.device.type == "cuda",
    )


def _validation(training: Training, task: MapTask) -> ValidationHook:
    dataset = task.build_dataset("val")
    loader = evaluation_loader(dataset, task.workers, training.device)

    def score(runner: BaseRunner, metric: object = None) -> dict[str, float] | None:
        model = unwrapped(runner.model)
        results = distributed.predict_all(model, loader, model.val_step)
        if runner.rank > 0:
            return None
        scores = task.score(results, model)
        runner.logger.info("Validation:\n%s", scores.table())
        return scores.as_dict()

    settings = evaluation_settings(training.run.raw_config)
    task.check_save_best("evaluation", settings.get("save_best"))
    hook = ValidationHook(loader, score, **settings)
    check_names(
        "evaluation", hook.eval_kwargs, ("interval", "metric", "rule", "save_best", "start")
    )
    if hook.eval_kwargs.get("metric", "chamfer") not in ("chamfer", "mAP", ["chamfer"], ["mAP"]):
        raise InputError("evaluation.metric must be 'chamfer', a map model's only metric")
    return hook


def train(training: Training, task: MapTask) -> None:
    run, config, device = training.run, training.run.raw_config, training.device
    if [step[0] for step in config.get("workflow") or [("train", 1)]] != ["train"]:
        raise InputError(f"workflow is {config.workflow}; a map model validates by `evaluation`")
    log = start(training, "mmvoxel.train")
    torch.manual_seed(training.seed)
    scales_loss = task.model.get("mixed_precision") and device.type == "cuda"
    fit(
        training,
        run.parallel.wrap(task.build_model().to(device), ParallelModel),
        [_training_loader(training, task)],
        batch_size=task.batch_size,
        log=log,
        validation=None if run.flags.no_validate else _validation(training, task),
        fp16={"loss_scale": "dynamic", **(config.get("fp16") or {})} if scales_loss else None,
    )

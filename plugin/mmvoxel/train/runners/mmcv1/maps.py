"""Trains a map model with the runner of mmcv 1.x. It needs neither mmcv's ops nor mmdet3d."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils.data import DataLoader, DistributedSampler

from .... import distributed
from ....data.dataset import collate
from ....errors import InputError
from ....maps import evaluation
from ....maps.task import build_dataset, build_model, loader_sizes
from ....settings import check_names
from ...parallel import ParallelMapModel, parallelize
from ...train import Training
from ...training import TrainFlags
from ...weights import unwrapped
from .runner import ValidationHook, evaluation_settings, fit, set_up_process, start_log


def _training_loader(training: Training, config: Any) -> DataLoader:
    dataset, (batch_size, workers) = build_dataset(config, "train"), loader_sizes(config)
    ranks = distributed.world_size(), distributed.rank()
    return DataLoader(
        dataset,
        batch_size=batch_size,
        sampler=DistributedSampler(dataset, *ranks, seed=training.seed),
        num_workers=workers,
        collate_fn=collate,
        pin_memory=training.device.type == "cuda",
    )


def _validation(training: Training, config: Any) -> ValidationHook:
    dataset, (_, workers) = build_dataset(config, "val"), loader_sizes(config)
    loader = evaluation.evaluation_loader(dataset, workers, training.device)

    def score(runner: Any, metric: Any = None) -> dict[str, float] | None:
        model = unwrapped(runner.model)
        results = evaluation.predict_dataset(model, loader)
        if runner.rank > 0:
            return None
        scores = evaluation.score(results, model.classes, model.dims)
        runner.logger.info("Validation:\n%s", scores.table())
        return scores.as_dict()

    settings = evaluation_settings(config)
    evaluation.check_save_best("evaluation", settings.get("save_best"), dataset.classes)
    hook = ValidationHook(loader, score, **settings)
    check_names(
        "evaluation", hook.eval_kwargs, ("interval", "metric", "rule", "save_best", "start")
    )
    if hook.eval_kwargs.get("metric", "chamfer") not in ("chamfer", "mAP", ["chamfer"], ["mAP"]):
        raise InputError("evaluation.metric must be 'chamfer', a map model's only metric")
    return hook


def train(training: Training, config: Any, flags: TrainFlags) -> None:
    device = training.device
    if [step[0] for step in config.get("workflow") or [("train", 1)]] != ["train"]:
        raise InputError(f"workflow is {config.workflow}; a map model validates by `evaluation`")
    set_up_process(config)
    torch.manual_seed(training.seed)
    model = parallelize(build_model(config).to(device), config, ParallelMapModel)
    scales_loss = config.model.get("mixed_precision") and device.type == "cuda"
    fit(
        training,
        config,
        model,
        [_training_loader(training, config)],
        batch_size=loader_sizes(config)[0],
        log=start_log(training, config, "mmvoxel.train"),
        validation=_validation(training, config) if training.validates else None,
        fp16={"loss_scale": "dynamic", **(config.get("fp16") or {})} if scales_loss else None,
    )

"""Trains and tests a config of mmdet3d 1.0, whose own functions always call `.cuda()`."""

from __future__ import annotations

import copy
import functools
import os
import pickle
from typing import Any, Callable

import mmdet3d
import torch
from mmcv.cnn import fuse_conv_bn
from mmcv.parallel import collate
from mmcv.runner import wrap_fp16_model
from mmdet.datasets import build_dataloader, replace_ImageToTensor
from mmdet.utils import compat_cfg
from mmdet3d.datasets import build_dataset
from mmdet3d.models import build_model
from torch.utils.data import DataLoader

from .... import distributed
from ....errors import InputError, MissingFileError
from ....io.files import replacing
from ....progress import progress
from ....settings import first_with
from ...checkpoints import Checkpoint
from ...config_meaning import meaning_of
from ...parallel import parallelize
from ...result_files import result_prefixes
from ...test import SHOWN_SCORE, TestFlags
from ...train import Training, seed_everything
from ...training import TrainFlags
from ...weights import load_all_weights, unwrapped
from .batches import ManyProcesses, OneProcess, unpack
from .runner import ValidationHook, evaluation_settings, fit, set_up_process, start_log

_HOOK_SETTINGS = ("interval", "start", "save_best", "rule", "by_epoch", "tmpdir", "gpu_collect")


def _dataset(settings: Any) -> Any:
    try:
        return build_dataset(settings)
    except FileNotFoundError as error:
        raise MissingFileError(f"{error}; pass the dataset's folder as --data-root") from error


def _evaluation_loader(settings: Any, split: str) -> DataLoader:
    options = settings.data.get(f"{split}_dataloader", {})
    batch_size, described = options.get("samples_per_gpu", 1), settings.data[split]
    for each in described if isinstance(described, (list, tuple)) else [described]:
        each["test_mode"] = True
        if batch_size > 1:
            each["pipeline"] = replace_ImageToTensor(each["pipeline"])
    dataset = _dataset(described)
    return DataLoader(
        dataset,
        batch_size,
        sampler=distributed.own_share(len(dataset)),
        num_workers=options.get("workers_per_gpu", 2),
        collate_fn=functools.partial(collate, samples_per_gpu=batch_size),
    )


@torch.no_grad()
def _predict(model: Any, loader: DataLoader, show: Callable[..., None] | None = None) -> list[Any]:
    """Every rank's results, in dataset order."""
    distributed.share_buffers(model)
    device, results = next(model.eval().parameters()).device, []
    for batch in progress(loader, "Predicting", shown=distributed.rank() == 0):
        found = model(return_loss=False, rescale=True, **unpack(batch, device))
        if show:
            show(batch, found)
        results += found
    by_position = dict(distributed.gather(list(zip(loader.sampler, results))))
    return [by_position[position] for position in sorted(by_position)]


def _validation(config: Any, settings: Any) -> ValidationHook:
    loader = _evaluation_loader(settings, "val")

    def score(runner: Any, **options: Any) -> Any:
        results = _predict(unwrapped(runner.model), loader)
        options = {key: each for key, each in options.items() if key not in _HOOK_SETTINGS}
        dataset: Any = loader.dataset
        return (
            dataset.evaluate(results, logger=runner.logger, **options) if runner.rank == 0 else None
        )

    return ValidationHook(loader, score, **evaluation_settings(config))


def _workflow_datasets(settings: Any) -> list[Any]:
    """A "val" step of the workflow gives losses, so it takes the training pipeline."""
    pipeline = first_with(settings.data.train, "pipeline").get("pipeline")
    for_losses = {"pipeline": pipeline, "test_mode": False}
    return [
        _dataset(settings.data.train if mode == "train" else {**settings.data.val, **for_losses})
        for mode, _ in settings.get("workflow") or [("train", 1)]
    ]


def _check_fp16(config: Any, device: torch.device) -> None:
    if config.get("fp16") is not None and device.type != "cuda":
        raise InputError(
            "float16 needs a GPU for mmdet3d's models; leave --amp out, and set fp16=None"
        )


def train(training: Training, config: Any, flags: TrainFlags) -> None:
    device = training.device
    if flags.amp and config.get("fp16") is None:
        config.fp16 = {"loss_scale": "dynamic"}
    _check_fp16(config, device)
    settings = compat_cfg(copy.deepcopy(config))
    set_up_process(config)
    log = start_log(training, config, "mmdet")
    seed_everything(training.seed)
    model = build_model(settings.model, settings.get("train_cfg"), settings.get("test_cfg"))
    model.init_weights()
    datasets = _workflow_datasets(settings)
    model.CLASSES = datasets[0].CLASSES
    model = parallelize(model.to(device), config, ManyProcesses)
    options = {
        "samples_per_gpu": 2,
        "workers_per_gpu": 2,
        "dist": distributed.is_distributed(),
        "seed": training.seed,
        "runner_type": settings.runner.type,
        **settings.data.get("train_dataloader", {}),
    }
    fit(
        training,
        config,
        model if distributed.is_distributed() else OneProcess(model, [device.index]),
        [build_dataloader(dataset, **options) for dataset in datasets],
        batch_size=options["samples_per_gpu"],
        log=log,
        validation=_validation(config, settings) if training.validates else None,
        fp16=config.get("fp16"),
        meta={
            "mmdet3d_version": mmdet3d.__version__,
            "PALETTE": getattr(datasets[0], "PALETTE", None),
        },
    )


def _trained_model(config: Any, checkpoint: Checkpoint, flags: TestFlags) -> Any:
    settings = {**copy.deepcopy(config.model), "train_cfg": None, "pretrained": None}
    model = build_model(type(config.model)(settings), test_cfg=config.get("test_cfg"))
    if config.get("fp16") is not None:
        wrap_fp16_model(model)
    load_all_weights(model, checkpoint, meaning_of(config))
    return fuse_conv_bn(model) if flags.fuse_conv_bn else model


def test(config: Any, checkpoint: Checkpoint, flags: TestFlags, device: torch.device) -> None:
    flags.refuse("show_count task wait_time tta ceph", "a config of mmdet3d 1.0")
    flags.check_out(".pkl", ".pickle")
    if not flags.show_dir:
        flags.refuse("show score_thr", "a run without --show-dir")
    _check_fp16(config, device)
    set_up_process(config)
    loader = _evaluation_loader(compat_cfg(copy.deepcopy(config)), "test")
    dataset: Any = loader.dataset
    model = _trained_model(config, checkpoint, flags).to(device)
    model.CLASSES, model.PALETTE = dataset.CLASSES, getattr(dataset, "PALETTE", None)
    score_thr = SHOWN_SCORE if flags.score_thr is None else flags.score_thr
    show = functools.partial(
        model.show_results, out_dir=flags.show_dir, show=flags.show, score_thr=score_thr
    )
    results = _predict(model, loader, show if flags.show_dir else None)
    is_first = distributed.rank() == 0
    distributed.stop()
    if not is_first:
        return
    if flags.out:
        with replacing(flags.out) as partial:
            partial.write_bytes(pickle.dumps(results))
        print(f"Wrote {flags.out}")
    if flags.format_only:
        prefixes = result_prefixes(
            dataset.format_results, flags.folder(checkpoint), flags.eval_options
        )
        if "pklfile_prefix" in prefixes:  # here it starts a file's name, and --out may have that
            os.makedirs(prefixes["pklfile_prefix"], exist_ok=True)
            prefixes["pklfile_prefix"] += "/results"
        dataset.format_results(results, **{**prefixes, **flags.eval_options})
    elif flags.eval or flags.eval_options or not (flags.out or flags.show_dir):
        options = {k: v for k, v in evaluation_settings(config).items() if k not in _HOOK_SETTINGS}
        metric = {"metric": list(flags.eval)} if flags.eval else {}
        print(dataset.evaluate(results, **{**options, **metric, **flags.eval_options}))

"""Trains and tests a config of mmdet3d 1.0, whose own functions always call `.cuda()`."""

from __future__ import annotations

import copy
import functools
import os
import pickle
from typing import Any, Callable, Mapping

import mmdet3d
import torch
from mmcv.cnn import fuse_conv_bn
from mmcv.parallel import DataContainer, MMDataParallel, MMDistributedDataParallel, collate
from mmcv.runner import BaseRunner, wrap_fp16_model
from mmdet.datasets import build_dataloader, replace_ImageToTensor
from mmdet.utils import compat_cfg
from mmdet3d.datasets import build_dataset
from mmdet3d.models import build_model
from torch import Tensor, nn
from torch.utils.data import DataLoader

from .... import distributed
from ....detection.task import DetectionTask, result_prefixes
from ....errors import InputError, MissingFileError
from ....io.files import replacing
from ....settings import first_with
from ....task import SHOWN_SCORE, TestFlags
from ...checkpoints import Checkpoint
from ...run import RawConfig, Run
from ...training import Training, seed_everything
from ...weights import load_all_weights, unwrapped
from .runner import ValidationHook, evaluation_settings, fit, set_up_process, start

_HOOK_SETTINGS = ("interval", "start", "save_best", "rule", "by_epoch", "tmpdir", "gpu_collect")


def _unpack(value: object, device: torch.device) -> Any:
    """One rank's batch, out of its `DataContainer`s and with its tensors on the device."""
    if isinstance(value, DataContainer):
        return value.data[0] if value.cpu_only else _unpack(value.data[0], device)
    if isinstance(value, Tensor):
        return value.to(device, non_blocking=True)
    if isinstance(value, dict):
        return {key: _unpack(each, device) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(_unpack(each, device) for each in value)
    return value


class _OneProcess(MMDataParallel):
    """mmcv's own wrappers unpack a batch only for CUDA, and only on older torch."""

    def scatter(self, inputs: object, options: object, device_ids: object) -> tuple[Any, Any]:
        device = next(self.parameters()).device
        return (_unpack(inputs, device),), (_unpack(options, device),)


class _ManyProcesses(MMDistributedDataParallel):
    def __init__(self, module: nn.Module, device_ids: object, **options: Any) -> None:
        super().__init__(module, **options)  # with no device_ids, it leaves the batch to us

    def train_step(self, batch: object, *args: Any, **options: Any) -> Any:
        return super().train_step(_unpack(batch, next(self.parameters()).device), *args, **options)

    def val_step(self, batch: object, *args: Any, **options: Any) -> Any:
        return super().val_step(_unpack(batch, next(self.parameters()).device), *args, **options)


def _dataset(settings: Mapping[str, Any]) -> Any:
    try:
        return build_dataset(settings)
    except FileNotFoundError as error:
        raise MissingFileError(f"{error}; pass the dataset's folder as --data-root") from error


def _evaluation_loader(settings: RawConfig, split: str) -> DataLoader:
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


def _predict(
    model: nn.Module, loader: DataLoader, show: Callable[..., None] | None = None
) -> list[Any]:
    device = next(model.parameters()).device

    def predict(batch: dict[str, Any]) -> list[Any]:
        found = model(return_loss=False, rescale=True, **_unpack(batch, device))
        if show:
            show(batch, found)
        return found

    return distributed.predict_all(model, loader, predict)


def _validation(config: RawConfig, settings: RawConfig) -> ValidationHook:
    loader = _evaluation_loader(settings, "val")

    def score(runner: BaseRunner, **options: Any) -> Any:
        results = _predict(unwrapped(runner.model), loader)
        options = {key: each for key, each in options.items() if key not in _HOOK_SETTINGS}
        dataset: Any = loader.dataset
        return (
            dataset.evaluate(results, logger=runner.logger, **options) if runner.rank == 0 else None
        )

    return ValidationHook(loader, score, **evaluation_settings(config))


def _workflow_datasets(settings: RawConfig) -> list[Any]:
    """A "val" step of the workflow gives losses, so it takes the training pipeline."""
    pipeline = first_with(settings.data.train, "pipeline").get("pipeline")
    for_losses = {"pipeline": pipeline, "test_mode": False}
    return [
        _dataset(settings.data.train if mode == "train" else {**settings.data.val, **for_losses})
        for mode, _ in settings.get("workflow") or [("train", 1)]
    ]


def _check_fp16(config: RawConfig, device: torch.device) -> None:
    if config.get("fp16") is not None and device.type != "cuda":
        raise InputError(
            "float16 needs a GPU for mmdet3d's models; leave --amp out, and set fp16=None"
        )


def train(training: Training, task: DetectionTask) -> None:
    run, config, device = training.run, training.run.raw_config, training.device
    if run.flags.amp and config.get("fp16") is None:
        config.fp16 = {"loss_scale": "dynamic"}
    _check_fp16(config, device)
    settings = compat_cfg(copy.deepcopy(config))
    log = start(training, "mmdet")
    seed_everything(training.seed)
    model = build_model(settings.model, settings.get("train_cfg"), settings.get("test_cfg"))
    model.init_weights()
    datasets = _workflow_datasets(settings)
    model.CLASSES = datasets[0].CLASSES
    model = run.parallel.wrap(model.to(device), _ManyProcesses)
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
        model if distributed.is_distributed() else _OneProcess(model, [device.index]),
        [build_dataloader(dataset, **options) for dataset in datasets],
        batch_size=options["samples_per_gpu"],
        log=log,
        validation=None if run.flags.no_validate else _validation(config, settings),
        fp16=config.get("fp16"),
        meta={
            "mmdet3d_version": mmdet3d.__version__,
            "PALETTE": getattr(datasets[0], "PALETTE", None),
        },
    )


def _trained_model(run: Run, checkpoint: Checkpoint, flags: TestFlags) -> Any:
    config = run.raw_config
    settings = {**copy.deepcopy(config.model), "train_cfg": None, "pretrained": None}
    model = build_model(type(config.model)(settings), test_cfg=config.get("test_cfg"))
    if config.get("fp16") is not None:
        wrap_fp16_model(model)
    load_all_weights(model, checkpoint, run.task)
    return fuse_conv_bn(model) if flags.fuse_conv_bn else model


def test(run: Run, checkpoint: Checkpoint, flags: TestFlags, device: torch.device) -> None:
    config = run.raw_config
    flags.refuse("show_count task wait_time tta ceph", "a config of mmdet3d 1.0")
    if not flags.show_dir:
        flags.refuse("show score_thr", "a run without --show-dir")
    _check_fp16(config, device)
    set_up_process(config)
    loader = _evaluation_loader(compat_cfg(copy.deepcopy(config)), "test")
    dataset: Any = loader.dataset
    model = _trained_model(run, checkpoint, flags).to(device)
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
        prefixes = result_prefixes(dataset.format_results, flags.work_dir, flags.eval_options)
        if "pklfile_prefix" in prefixes:  # here it starts a file's name, and --out may have that
            os.makedirs(prefixes["pklfile_prefix"], exist_ok=True)
            prefixes["pklfile_prefix"] += "/results"
        dataset.format_results(results, **{**prefixes, **flags.eval_options})
    elif flags.eval or flags.eval_options or not (flags.out or flags.show_dir):
        options = {k: v for k, v in evaluation_settings(config).items() if k not in _HOOK_SETTINGS}
        metric = {"metric": list(flags.eval)} if flags.eval else {}
        print(dataset.evaluate(results, **{**options, **metric, **flags.eval_options}))

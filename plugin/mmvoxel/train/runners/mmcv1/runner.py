"""The runner of mmcv 1.x, on CPUs as on GPUs, with the safeguards of `Training`."""

from __future__ import annotations

import itertools
import logging
import multiprocessing
import time
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence

import cv2
import torch
from mmcv.runner import (
    OPTIMIZERS,
    RUNNERS,
    BaseRunner,
    CheckpointHook,
    EMAHook,
    EpochBasedRunner,
    EvalHook,
    Fp16OptimizerHook,
    Hook,
    build_optimizer,
)
from mmcv.utils import get_logger
from torch import nn
from torch.utils.data import DataLoader

from .... import distributed
from ....errors import InputError
from ....io.files import replacing
from ....other_packages import as_dict
from ....settings import check_arguments
from ...checkpoints import Checkpoint
from ...resume import position, restore_optimizer
from ...run import RawConfig
from ...training import Training, unknown_optimizer
from ...weights import load_all_weights

BETWEEN_OPTIMIZER_AND_CHECKPOINT = 45  # a priority


class _SavingWhole:
    def save_checkpoint(
        self: Any,
        out_dir: str,
        filename_tmpl: str | None = None,
        create_symlink: bool = True,
        **options: Any,
    ) -> None:
        """As mmcv's, but a file has its name only once it is whole."""
        self.before_saving(self.model)
        unit, done = (
            ("epoch", self.epoch) if isinstance(self, EpochBasedRunner) else ("iter", self.iter)
        )
        path = Path(out_dir, (filename_tmpl or f"{unit}_{{}}.pth").format(done + 1))
        with replacing(path) as partial:
            super().save_checkpoint(str(path.parent), partial.name, create_symlink=False, **options)  # type: ignore[misc]
        if create_symlink:
            with replacing(path.with_name("latest.pth")) as link:
                try:
                    link.symlink_to(path.name)
                except OSError:  # some network file systems have no links
                    link.write_bytes(path.read_bytes())


class ValidationHook(EvalHook):
    """`score` takes the runner and the metric's options. It gives the scores on rank 0."""

    def __init__(
        self, loader: DataLoader, score: Callable[..., Mapping[str, float] | None], **settings: Any
    ) -> None:
        super().__init__(loader, **settings)
        self._score = score

    def _should_evaluate(self, runner: BaseRunner) -> bool:
        is_last = self.is_last_epoch(runner) if self.by_epoch else self.is_last_iter(runner)
        return super()._should_evaluate(runner) or is_last

    def _do_evaluate(self, runner: BaseRunner) -> None:
        scores = self._score(runner, **self.eval_kwargs)
        if not scores:
            return
        runner.log_buffer.clear()
        runner.log_buffer.output.update(scores, eval_iter_num=len(self.dataloader))
        runner.log_buffer.ready = True
        if self.save_best:
            if self.key_indicator == "auto":
                self._init_rule(self.rule, next(iter(scores)))
            self._save_best(runner, float(scores[self.key_indicator]))

    def _save_best(self, runner: BaseRunner, score: float) -> None:
        """mmcv removes the beaten file before it saves the new one."""
        beaten, self.best_ckpt_path = self.best_ckpt_path, None  # type: ignore[has-type]
        self._save_ckpt(runner, score)
        self.best_ckpt_path = self.best_ckpt_path or beaten
        if beaten and beaten != self.best_ckpt_path:
            Path(beaten).unlink(missing_ok=True)


def _catch_up_on_averaging(runner: BaseRunner) -> None:
    """An `EMAHook` swaps the weights after each epoch, by default only once they are saved."""
    after_saving = itertools.dropwhile(lambda x: not isinstance(x, CheckpointHook), runner.hooks)
    for hook in (each for each in after_saving if isinstance(each, EMAHook)):
        hook.after_train_epoch(runner)


class _StateHook(Hook):
    """It runs last, so that the other hooks have made their own state before it is filled."""

    def __init__(
        self, training: Training, validation: ValidationHook | None, best_step: int
    ) -> None:
        self._training, self._validation, self._best_step = training, validation, best_step

    def before_run(self, runner: BaseRunner) -> None:
        training, validation = self._training, self._validation
        if training.resumed:
            load_all_weights(runner.model, training.resumed, training.run.task)  # with an EMAHook's
            _catch_up_on_averaging(runner)
            # A checkpoint is saved before its epoch is validated, and a kill may fall in between.
            if validation and validation.by_epoch and runner.epoch > self._best_step:
                runner._epoch -= 1
                validation.after_train_epoch(runner)
                runner._epoch += 1
        training.seed_epoch(runner.epoch)

    def before_train_epoch(self, runner: BaseRunner) -> None:
        self._training.seed_epoch(runner.epoch)
        loader = runner.data_loader
        for sampler in (loader.sampler, getattr(loader.batch_sampler, "sampler", None)):
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(runner.epoch)  # type: ignore[union-attr]


class _GuardHook(Hook):
    def __init__(self, training: Training) -> None:
        self._training = training

    def before_run(self, runner: BaseRunner) -> None:
        self._training.start_guard(runner.model, runner.optimizer, runner.logger)
        self._interval = max(getattr(hook, "cumulative_iters", 1) for hook in runner.hooks)

    def after_train_iter(self, runner: BaseRunner) -> None:
        if self.every_n_iters(runner, self._interval) or self.is_last_iter(runner):
            self._training.end_step(runner.iter + 1)

    def after_run(self, runner: BaseRunner) -> None:
        self._training.guard.end_run()


def set_up_process(config: RawConfig) -> None:
    if config.get("mp_start_method"):
        multiprocessing.set_start_method(config.mp_start_method, force=True)
    if "opencv_num_threads" in config:
        cv2.setNumThreads(config.opencv_num_threads)
    if config.get("cudnn_benchmark") and not torch.are_deterministic_algorithms_enabled():
        torch.backends.cudnn.benchmark = True


def start(training: Training, name: str) -> tuple[logging.Logger, str]:
    """Sets the process up. Returns the logger, and the time stamp that names its files."""
    config = training.run.raw_config
    set_up_process(config)
    timestamp = time.strftime("%Y%m%d_%H%M%S")
    level = logging.getLevelName(config.get("log_level", "INFO"))
    logger = get_logger(name, str(training.run.work_dir.path / f"{timestamp}.log"), level)
    logger.propagate = False
    return logger, timestamp


def _optimizer(config: dict[str, Any], model: nn.Module, batch_size: int) -> torch.optim.Optimizer:
    settings, scaling = config["optimizer"], config.get("auto_scale_lr") or {}
    if "type" not in settings:
        raise InputError("optimizer has no type, but mmvoxel trains with one optimizer")
    if isinstance(settings["type"], str) and OPTIMIZERS.get(settings["type"]) is None:
        raise unknown_optimizer(settings["type"], OPTIMIZERS.module_dict)
    if scaling.get("enable"):
        # mmdet3d 1.0's configs name no total batch, and are written for 8 GPUs.
        base = scaling.get("base_batch_size") or 8 * batch_size
        settings["lr"] *= batch_size * distributed.world_size() / base
    return build_optimizer(model, settings)


def _optimizer_hook(hook: Mapping[str, Any], fp16: Mapping[str, Any] | None) -> Any:
    if fp16 is None:
        return hook
    if "type" in hook:
        raise InputError(f"mixed precision needs mmcv's own optimizer hook, and not {hook['type']}")
    return Fp16OptimizerHook(**hook, **fp16, distributed=distributed.is_distributed())


def _resume(runner: BaseRunner, checkpoint: Checkpoint, loader: DataLoader) -> None:
    """mmcv's own would keep the old rates, and execute the config that the checkpoint holds."""
    epoch_steps = len(loader) if isinstance(runner, EpochBasedRunner) else None
    if epoch_steps is None:  # such a runner saves before it counts the step
        checkpoint.meta["iter"] += 1
    runner._epoch, runner._iter = position(checkpoint, epoch_steps, runner.logger)
    restore_optimizer(checkpoint, runner.optimizer, runner.logger)
    if "fp16" in checkpoint.meta:
        runner.meta["fp16"] = checkpoint.meta["fp16"]


def fit(
    training: Training,
    model: Any,
    loaders: Sequence[DataLoader],
    *,
    batch_size: int,
    log: tuple[logging.Logger, str],
    validation: ValidationHook | None,
    fp16: Mapping[str, Any] | None,
    meta: Mapping[str, Any] | None = None,
) -> None:
    """Trains a model that is already on its device and wrapped. A loader is a workflow's step."""
    logger, timestamp = log
    settings = as_dict(training.run.raw_config)  # a copy, as mmcv changes the hooks' settings
    options = settings.get("runner") or {"max_epochs": settings["total_epochs"]}
    name = options.pop("type", "EpochBasedRunner")
    if name not in RUNNERS:
        raise InputError(f"runner.type is {name!r}; use one of {', '.join(RUNNERS.module_dict)}")
    check_arguments("runner", options, BaseRunner, RUNNERS.get(name))
    saving = settings.get("checkpoint_config") or {}
    if saving.get("type", "CheckpointHook") == "CheckpointHook":
        readers = CheckpointHook, RUNNERS.get(name).save_checkpoint
        check_arguments("checkpoint_config", saving, *readers)
    model.output_device = training.device  # where the text logger reads GPU memory
    runner = type(name, (_SavingWhole, RUNNERS.get(name)), {})(
        model,
        optimizer=_optimizer(settings, model, batch_size),
        work_dir=str(training.run.work_dir.path),
        logger=logger,
        meta={**(meta or {}), **training.meta, "config": training.config_text()},
        **options,
    )
    runner.timestamp, runner.before_saving = timestamp, training.before_saving
    runner.register_training_hooks(
        settings.get("lr_config"),
        _optimizer_hook(settings.get("optimizer_config") or {}, fp16),
        settings.get("checkpoint_config"),
        settings.get("log_config"),
        settings.get("momentum_config"),
        custom_hooks_config=settings.get("custom_hooks"),
    )
    training.load_first_weights(model, logger)
    if training.resumed:
        load_all_weights(model, training.resumed, training.run.task)
        _resume(runner, training.resumed, loaders[0])
    runner.meta["hook_msgs"], best_step = training.claim_work_dir(logger)
    runner.register_hook(_GuardHook(training), priority=BETWEEN_OPTIMIZER_AND_CHECKPOINT)
    if validation:
        runner.register_hook(validation, priority="LOW")
    runner.register_hook(_StateHook(training, validation, best_step), priority="LOWEST")
    runner.run(list(loaders), list(map(tuple, settings.get("workflow") or [("train", 1)])))


def evaluation_settings(config: RawConfig) -> dict[str, Any]:
    by_epoch = config.get("runner", {}).get("type") != "IterBasedRunner"
    return {"by_epoch": by_epoch, **(as_dict(config).get("evaluation") or {})}

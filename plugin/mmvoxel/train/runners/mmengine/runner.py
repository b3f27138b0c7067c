"""mmengine's runner, on CPUs as on GPUs, with the safeguards of `Training`."""

from __future__ import annotations

import logging
import warnings
from pathlib import Path
from typing import Any, Callable

import numpy as np
from mmengine.hooks import CheckpointHook, Hook
from mmengine.optim import OptimWrapperDict
from mmengine.registry import LOOPS, OPTIMIZERS, RUNNERS
from mmengine.runner import EpochBasedTrainLoop, Runner
from torch import nn

from .... import distributed
from ....errors import InputError, MissingFileError
from ....io.files import replacing
from ....settings import check_arguments, type_name
from ...checkpoints import Checkpoint, as_checkpoint
from ...resume import position, restore_optimizer
from ...run import RawConfig
from ...saved_config import parse_saved
from ...training import Training, unknown_optimizer
from ...weights import load_all_weights


class DeviceRunner(Runner):
    """The caller places and wraps the model, and loads its weights."""

    wrap: Callable[[nn.Module], nn.Module]
    load: Callable[[Runner], None]
    before_saving: Callable[[nn.Module], None]

    def wrap_model(self, model_wrapper_cfg: object, model: nn.Module) -> nn.Module:
        return self.wrap(model)

    def load_or_resume(self) -> None:
        self.load(self)

    def build_optim_wrapper(self, optim_wrapper: object) -> object:
        """Without mmengine's warning for each weight that is frozen on purpose."""

        def is_news(record: logging.LogRecord) -> bool:
            return "is skipped since its requires_grad" not in record.getMessage()

        self.logger.addFilter(is_news)
        return super().build_optim_wrapper(optim_wrapper)

    def dump_config(self) -> None:
        """The work folder saves the config as the user wrote it."""

    @staticmethod
    def build_dataloader(*args: Any, **options: Any) -> Any:
        try:
            return Runner.build_dataloader(*args, **options)
        except FileNotFoundError as error:
            raise MissingFileError(f"{error}; pass the dataset's folder as --data-root") from error

    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **options: Any) -> None:
        """A file has its name only once it is whole, and only then are older ones removed."""
        if self.rank > 0:
            return
        self.before_saving(self.model)
        path = Path(out_dir, filename)
        with replacing(path) as partial:
            super().save_checkpoint(out_dir, partial.name, *args, **options)
        for hook in self.hooks:
            if isinstance(getattr(hook, "file_backend", None), _RemovingLater):
                hook.file_backend.remove_now(keep=path)


def after_hooks(runner: Runner, checkpoint: Checkpoint) -> Checkpoint:
    runner.call_hook("after_load_checkpoint", checkpoint=checkpoint.content)
    return as_checkpoint(checkpoint.name, checkpoint.content)  # a hook may replace the weights


def build_runner(settings: RawConfig, **methods: Callable[..., Any]) -> Any:
    """Of the config's `runner_type`, with `wrap`, `load` and any other methods put in."""
    name = settings.get("runner_type", Runner)
    base = RUNNERS.get(name) if isinstance(name, str) else name
    if not (isinstance(base, type) and issubclass(base, Runner)):
        raise InputError(f"runner_type is {name!r}, but it must be a subclass of mmengine's Runner")
    settings.launcher = "pytorch" if distributed.is_distributed() else "none"
    members = {key: staticmethod(method) for key, method in methods.items()}
    bases = (DeviceRunner,) if base is Runner else (DeviceRunner, base)
    return type(base.__name__, bases, members).from_cfg(settings)  # type: ignore[attr-defined]


class _RemovingLater:
    """`CheckpointHook` removes before it saves, so a kill in between could leave no checkpoint."""

    def __init__(self, backend: Any) -> None:
        self._backend = backend
        self._pending: list[Path] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def remove(self, path: str) -> None:
        self._pending.append(Path(path))

    def remove_now(self, keep: Path) -> None:
        for path in set(self._pending) - {keep}:
            path.unlink(missing_ok=True)
        self._pending.clear()


def _replay(schedulers: list[Any], epochs: int, epoch_steps: int) -> None:
    """The config's schedulers take the steps that are done, so they follow a changed config."""
    by_step = [each for each in schedulers if not each.by_epoch]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # that the optimizer has not stepped
        for _ in range(epochs):
            for scheduler in by_step * epoch_steps:
                scheduler.step()
            for scheduler in (each for each in schedulers if each.by_epoch):
                scheduler.step()


def _load_schedule(runner: Runner, checkpoint: Checkpoint) -> None:
    """A schedule that reacts to scores cannot be replayed, so it must be the checkpoint's."""
    before, now = checkpoint.saved_config, parse_saved(runner.cfg.pretty_text)
    for name in ("optim_wrapper", "param_scheduler"):
        if before.get(name) != now.get(name) or "param_schedulers" not in checkpoint.content:
            raise InputError(
                f"cannot resume from {checkpoint.name} with another {name}, as its schedule "
                "depends on past scores; set it as it was, or use --load-from"
            )
    runner.optim_wrapper.load_state_dict(checkpoint.content["optimizer"])
    for scheduler, state in zip(runner.param_schedulers, checkpoint.content["param_schedulers"]):
        scheduler.load_state_dict({**state, "end": scheduler.end})


def _restore(runner: Runner, checkpoint: Checkpoint) -> None:
    """mmengine's own `resume` would keep the old schedule, and execute the stored config."""
    loop, schedulers = runner.train_loop, runner.param_schedulers or []
    epoch_steps = len(loop.dataloader) if isinstance(loop, EpochBasedTrainLoop) else None
    loop._epoch, loop._iter = position(checkpoint, epoch_steps, runner.logger)
    if any(getattr(each, "need_val_args", False) for each in schedulers):
        _load_schedule(runner, checkpoint)
        return
    if epoch_steps is None:
        _replay([each for each in schedulers if not each.by_epoch], 1, loop.iter)
    else:
        _replay(schedulers, loop.epoch, epoch_steps)
    restore_optimizer(checkpoint, runner.optim_wrapper, runner.logger)


class _GuardHook(Hook):
    priority = "HIGHEST"

    def __init__(self, training: Training) -> None:
        self._training = training

    def before_train(self, runner: Runner) -> None:
        self._training.start_guard(runner.model, runner.optim_wrapper.optimizer, runner.logger)

    def after_train_iter(self, runner: Runner, **unused: object) -> None:
        if runner.optim_wrapper.should_update():
            self._training.end_step(runner.iter + 1)

    def after_train(self, runner: Runner) -> None:
        self._training.guard.end_run()


class _StateHook(Hook):
    priority = "LOWEST"

    def __init__(self, training: Training) -> None:
        self._training, self._best_step = training, -1

    def load(self, runner: Runner) -> None:
        training, resumed = self._training, self._training.resumed
        if isinstance(runner.optim_wrapper, OptimWrapperDict):
            raise InputError("optim_wrapper has several optimizers, but mmvoxel trains with one")
        training.load_first_weights(runner.model, runner.logger)
        if resumed:
            load_all_weights(runner.model, after_hooks(runner, resumed), training.run.task)
            _restore(runner, resumed)
        notes, self._best_step = training.claim_work_dir(runner.logger)
        hub = runner.message_hub
        hub.update_info_dict({key: x for key, x in notes.items() if key not in hub.runtime_info})

    def before_train(self, runner: Runner) -> None:
        for hook in runner.hooks:
            if isinstance(hook, CheckpointHook):
                hook.file_backend = _RemovingLater(hook.file_backend)
        if self._training.resumed and self._lacks_validation(runner):
            runner.val_loop.run()

    def _lacks_validation(self, runner: Runner) -> bool:
        """A checkpoint is saved before its epoch is validated, and a kill may fall in between."""
        loop, epoch = runner.train_loop, runner.epoch
        if runner.val_loop is None or not isinstance(loop, EpochBasedTrainLoop):
            return False
        is_due = epoch % loop.val_interval == 0 or epoch == loop.max_epochs
        return is_due and epoch >= loop.val_begin and epoch > self._best_step

    def before_train_epoch(self, runner: Runner) -> None:
        self._training.seed_epoch(runner.epoch)

    def before_val_epoch(self, runner: Runner) -> None:
        distributed.share_buffers(runner.model)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint["meta"].update(self._training.meta)
        # torch.load(weights_only=True) refuses the log's history, and numpy's scalars.
        hub = checkpoint["message_hub"]
        hub["log_scalars"] = {}
        for name, value in hub["runtime_info"].items():
            if isinstance(value, np.generic):
                hub["runtime_info"][name] = value.item()


def _check_spelling(settings: RawConfig) -> None:
    """mmengine finds these out with a traceback, and some only after the first epoch."""
    loop = settings.get("train_cfg") or {}
    by_epoch = "EpochBasedTrainLoop" if loop.get("by_epoch") else "IterBasedTrainLoop"
    if loop.get("type", by_epoch) in ("EpochBasedTrainLoop", "IterBasedTrainLoop"):
        named = set(loop) - ({"by_epoch"} if "type" not in loop else set())
        check_arguments("train_cfg", named, LOOPS.get(loop.get("type", by_epoch)))
    saving = settings.get("default_hooks", {}).get("checkpoint") or {}
    if saving.get("type", "CheckpointHook") == "CheckpointHook":
        check_arguments("default_hooks.checkpoint", saving, CheckpointHook, Runner.save_checkpoint)
    name = (settings.optim_wrapper.get("optimizer") or {}).get("type")
    scope = settings.get("default_scope") or "mmengine"
    with OPTIMIZERS.switch_scope_and_registry(scope) as optimizers:
        if isinstance(name, str) and optimizers.get(name) is None:
            raise unknown_optimizer(name, OPTIMIZERS.module_dict)


def fit(training: Training, settings: RawConfig, **methods: Callable[..., Any]) -> None:
    """Trains. `settings` is the config as mmengine's runner takes it, and is changed."""
    _check_spelling(settings)
    scaling = settings.get("auto_scale_lr") or {}
    if scaling.get("enable") and not scaling.get("base_batch_size"):
        raise InputError("to scale the learning rate, set auto_scale_lr.base_batch_size")
    if training.run.flags.no_validate:
        settings.val_dataloader = settings.val_evaluator = settings.val_cfg = None
    settings.randomness = training.randomness
    settings.resume = bool(training.resumed)  # which EMAHook reads
    state = _StateHook(training)
    runner = build_runner(
        settings, load=state.load, before_saving=training.before_saving, **methods
    )
    runner.register_custom_hooks([_GuardHook(training), state])
    runner.train()


def use_amp(settings: RawConfig) -> None:
    name = type_name(settings.optim_wrapper) or "OptimWrapper"
    if name not in ("OptimWrapper", "AmpOptimWrapper"):
        raise InputError(f"mixed precision needs OptimWrapper, but optim_wrapper.type is {name}")
    settings.optim_wrapper.type = "AmpOptimWrapper"

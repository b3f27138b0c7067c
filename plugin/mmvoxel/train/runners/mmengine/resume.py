"""Puts mmengine's loop, optimizer and schedulers where a checkpoint left them.

Its own `resume` would keep the old schedule, and execute the config that the checkpoint holds.
"""

from __future__ import annotations

import warnings
from typing import Any

from mmengine.runner import EpochBasedTrainLoop

from ....errors import InputError
from ...checkpoints import Checkpoint
from ...resume import optimizer_state, position
from ...saved_config import parse_saved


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


def _load_schedule(runner: Any, checkpoint: Checkpoint) -> None:
    """A schedule that reacts to scores cannot be replayed, so it must be the checkpoint's."""
    before, now = checkpoint.config, parse_saved(runner.cfg.pretty_text)
    for name in ("optim_wrapper", "param_scheduler"):
        if before.get(name) != now.get(name) or "param_schedulers" not in checkpoint.content:
            raise InputError(
                f"cannot resume from {checkpoint.name} with another {name}, as its schedule "
                "depends on past scores; set it as it was, or use --load-from"
            )
    runner.optim_wrapper.load_state_dict(checkpoint.content["optimizer"])
    for scheduler, state in zip(runner.param_schedulers, checkpoint.content["param_schedulers"]):
        scheduler.load_state_dict({**state, "end": scheduler.end})


def restore(runner: Any, checkpoint: Checkpoint) -> None:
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
    fresh = runner.optim_wrapper.state_dict()
    runner.optim_wrapper.load_state_dict(optimizer_state(checkpoint, fresh, runner.logger))

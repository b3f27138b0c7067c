"""Takes a run up again. The state comes from its checkpoint, and the settings from the config."""

from __future__ import annotations

import logging

from torch.optim import Optimizer

from ..errors import InputError
from ..task import Task
from .checkpoints import Checkpoint
from .weights import first_not_finite

_FINE_TUNE = "To start from its weights, use --load-from."


def check_resumable(checkpoint: Checkpoint, runner: str, optimizer: str, task: Task) -> None:
    def refuse(cause: str) -> InputError:
        return InputError(f"cannot resume from {checkpoint.name}: {cause}. {_FINE_TUNE}")

    origin = task.other_origin(checkpoint.weights)
    if origin:
        raise refuse(f"it is from {origin}'s own code, whose optimizer holds other weights")
    if not {"epoch", "iter"} <= checkpoint.meta.keys():
        raise refuse("it does not say which epoch it is from")
    stored = checkpoint.content.get("optimizer")
    if not (isinstance(stored, dict) and {"state", "param_groups"} <= stored.keys()):
        raise refuse("it holds no optimizer state, as each epoch_N.pth does")
    if checkpoint.runner != runner:
        raise refuse(
            f"it is from the {checkpoint.runner} runner, and the config is for the {runner} one"
        )
    if checkpoint.optimizer not in ("", optimizer):
        raise refuse(f"its optimizer was {checkpoint.optimizer} and is now {optimizer}")
    states = (each.items() for each in stored["state"].values())
    if first_not_finite(item for each in states for item in each):
        raise refuse("its optimizer state is not finite")


def position(
    checkpoint: Checkpoint, epoch_steps: int | None, logger: logging.Logger
) -> tuple[int, int]:
    """The epochs and steps that are done. `epoch_steps` is None for a run by iterations."""
    epochs, stored = checkpoint.meta["epoch"], checkpoint.meta["iter"]
    steps = stored if epoch_steps is None else epochs * epoch_steps
    if steps != stored:
        logger.warning(
            "%d epochs of %d steps are not the checkpoint's %d steps, so the batch, the processes "
            "or the data have changed. The schedule goes on from step %d.",
            *(epochs, epoch_steps, stored, steps),
        )
    logger.info("Resuming from %s, after epoch %d and step %d", checkpoint.name, epochs, steps)
    return epochs, steps


def restore_optimizer(checkpoint: Checkpoint, optimizer: Optimizer, logger: logging.Logger) -> None:
    """Gives it the checkpoint's moments, and leaves it the config's rates."""
    stored, fresh = checkpoint.content["optimizer"], optimizer.state_dict()
    before, now = (each["param_groups"] for each in (stored, fresh))
    if [group["params"] for group in before] != [group["params"] for group in now]:
        raise InputError(
            f"cannot resume from {checkpoint.name}: its optimizer has other groups of weights than "
            f"the config's; set paramwise_cfg as it was. {_FINE_TUNE}"
        )
    for name in ("lr", "weight_decay"):
        old, new = (x[0].get(f"initial_{name}", x[0].get(name)) for x in (before, now))
        if old != new:
            logger.warning("The run had %s=%s, and goes on with the config's %s.", name, old, new)
    kept = {key: stored[key] for key in ("state", "loss_scaler") if key in stored and key in fresh}
    optimizer.load_state_dict({**fresh, **kept})

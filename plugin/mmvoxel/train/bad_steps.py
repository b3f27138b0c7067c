"""Skips a training step that is not finite, on every rank, and stops a run of such steps."""

from __future__ import annotations

import functools
import logging
from typing import Any, Iterable, Mapping

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..distributed import mean_over_ranks
from ..errors import UserError
from .loss_history import LossHistory
from .weights import first_not_finite, norm_statistics, unwrapped

MAX_BAD_STEPS = 25  # more than the 16 halvings that can bring a loss scale down to 1
_OVERFLOW = "the float16 gradients overflowed"


class DivergedError(UserError, FloatingPointError):
    """Training cannot go on."""


def _flat(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([each.detach().reshape(-1).float() for each in tensors])


class BadStepGuard:
    """Watches a model's losses, gradients and norm statistics, and holds its optimizer back.

    It works inside `optimizer.step`, which both runners call last, after any clipping. The runner
    calls `end_step` after each iteration on which it meant to update, and `end_run` at the end.
    """

    def __init__(
        self, model: nn.Module, optimizer: Optimizer, logger: logging.Logger, history: LossHistory
    ) -> None:
        self._model, self._optimizer, self._logger = unwrapped(model), optimizer, logger
        self._statistics: dict[str, Tensor] = {}
        self._saved_statistics: Tensor | None = None
        self._losses: list[tuple[str, Tensor]] = []
        self._has_updated = False
        self._history, self._batches = history, 0  # a step may accumulate several
        self._cause: str | None = None  # of this step's fault
        self._causes: list[str] = []  # of the bad steps since the last good one
        self._model.register_forward_pre_hook(self._save_statistics)
        self._model.register_forward_hook(self._keep_losses)
        update = optimizer.step

        @functools.wraps(update)
        def guarded(*args: Any, **options: Any) -> Any:
            self._has_updated = self._is_finite()
            return update(*args, **options) if self._has_updated else None

        optimizer.step = guarded  # type: ignore[method-assign]

    def _save_statistics(self, model: nn.Module, inputs: object) -> None:
        if model.training and self._saved_statistics is None:
            self._statistics = norm_statistics(model)
            if self._statistics:
                self._saved_statistics = _flat(self._statistics.values())

    def _restore_statistics(self) -> None:
        """A forward pass has already changed them."""
        if self._saved_statistics is not None:
            current = list(norm_statistics(self._model).values())
            saved = self._saved_statistics.split([each.numel() for each in current])
            for tensor, values in zip(current, saved):
                tensor.copy_(values.view_as(tensor))

    def _keep_losses(self, model: nn.Module, inputs: object, losses: object) -> None:
        if not (model.training and isinstance(losses, Mapping)):
            return
        self._batches += 1
        for name, value in losses.items():
            parts = value if isinstance(value, (list, tuple)) else [value]
            if "loss" in name:
                self._losses += [
                    (name, each.detach()) for each in parts if isinstance(each, Tensor)
                ]

    def _is_finite(self) -> bool:
        """On every rank. It waits for the device once."""
        weights = (each for group in self._optimizer.param_groups for each in group["params"])
        gradients = [each.grad for each in weights if each.grad is not None]
        values = _flat(
            [*(loss for _, loss in self._losses), *self._statistics.values(), *gradients]
        )
        total = values[: sum(loss.numel() for _, loss in self._losses)].abs().sum()
        has_odd_value = (values * 0).sum().isnan()  # ten times as fast as `isfinite` on a CPU
        is_bad, loss = mean_over_ranks(torch.stack([has_odd_value.float(), total])).tolist()
        if not is_bad:
            self._history.add(loss / max(self._batches, 1))
            if self._history.has_exploded:  # the step is taken, as a run may recover
                self._cause = self._history.describe()
            return True
        self._cause = self._find_cause() or "a value is not finite on another rank"
        return False

    def _find_cause(self) -> str | None:
        gradients = [
            (f"the gradient of {name}", each.grad) for name, each in self._model.named_parameters()
        ]
        name = first_not_finite([*self._losses, *self._statistics.items(), *gradients])
        return name and f"{name} is not finite"

    def end_step(self, step: int) -> bool:
        """Whether it showed its weights to be sound. `step` counts from 1."""
        if self._has_updated:
            self._causes = [*self._causes, self._cause] if self._cause else []
        else:
            # With no cause yet, it was the loss scaler that skipped the update.
            loss = first_not_finite(self._losses)
            cause = self._cause or (f"{loss} is not finite" if loss else _OVERFLOW)
            self._causes.append(cause)
            self._restore_statistics()
            if cause != _OVERFLOW:
                self._logger.warning("Step %d is skipped: %s", step, cause)
        self._has_updated, self._cause, self._saved_statistics, self._losses = False, None, None, []
        self._batches = 0
        if len(self._causes) >= MAX_BAD_STEPS:
            raise self._diverged(self._describe_bad_steps())
        return not self._causes and self._history.is_usual

    def end_run(self) -> None:
        """A short run can end before it reaches the limit, or before its loss comes back."""
        if sum(cause != _OVERFLOW for cause in self._causes) >= 2:
            raise self._diverged(self._describe_bad_steps())
        if self._history.stays_high:
            raise self._diverged(self._history.describe())

    def _describe_bad_steps(self) -> str:
        return f"the last {len(self._causes)} steps were bad, as {self._causes[-1]}"

    def _diverged(self, cause: str) -> DivergedError:
        rate = max(group["lr"] for group in self._optimizer.param_groups)
        return DivergedError(
            f"training diverged: {cause}. The learning rate is {rate:g}; lower it, or check the "
            "data with `mmvoxel inspect`."
        )

"""What training, testing and the runners need of a map model, whatever its sensors."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

import torch
from torch import nn

from ..data.polylines import Polylines
from .devices import mean_over_ranks

Samples = Sequence[Mapping[str, Any]]  # items of MapDataset


class SampleResult(NamedTuple):
    position: int  # in the dataset
    token: str
    predicted: Polylines
    truth: Polylines


class RunnerSteps:
    """The methods that mmcv's and mmengine's runners call, on a model or on its DDP wrapper."""

    def train_step(
        self: Any, samples: Samples, optimizer: Any = None, optim_wrapper: Any = None
    ) -> dict[str, Any]:
        """One step on `samples`.

        mmengine passes an `optim_wrapper`, which is updated, and gets the logged values. mmcv
        passes its `optimizer`, and gets the loss to update with.
        """
        wrapper = optim_wrapper or optimizer
        updates = hasattr(wrapper, "update_params")
        with wrapper.optim_context(self) if updates else contextlib.nullcontext():
            parts = self(samples)
            losses = {"loss": torch.stack(list(parts.values())).sum(), **parts}
        means = mean_over_ranks(torch.stack(list(losses.values())).detach())
        log_vars = dict(zip(losses, means.tolist()))
        if not updates:
            return {"loss": losses["loss"], "log_vars": log_vars, "num_samples": len(samples)}
        wrapper.update_params(losses["loss"])
        return log_vars

    def val_step(self: Any, samples: Samples) -> list[SampleResult]:
        """Predicts `samples` one at a time, so that no result depends on the batch."""
        predict = getattr(self, "module", self).predict_samples
        return [
            SampleResult(each["position"], each["token"], predict([each])[0], each["polylines"])
            for each in samples
        ]

    test_step = val_step


class MapModel(RunnerSteps, nn.Module):
    """Calling it on a batch of samples gives a dict of losses."""

    sensors: Sequence[str]  # "lidar", "camera" or both
    classes: list[str]
    point_cloud_range: list[float]
    ground_z: float | None = None  # where flat polylines lie in images; None goes by the points
    dims: int  # of a polyline's vertices

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.parameters()).device

    def predict_samples(self, samples: Samples) -> list[Polylines]:
        raise NotImplementedError

    def load_pretrained(self) -> str | None:
        """Gives published weights to the parts that no checkpoint filled. Returns what it did."""
        return None

    @classmethod
    def meaning(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Of these arguments, those that trained weights depend on. A checkpoint records them."""
        raise NotImplementedError

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Eval mode for the block. Afterwards each module has the mode that it had before."""
        training = [module for module in self.modules() if module.training]
        if training:
            self.eval()
        try:
            yield
        finally:
            for module in training:
                module.training = True

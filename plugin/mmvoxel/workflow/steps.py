"""The steps that the runners take with a model, and the samples that go in and out."""

from __future__ import annotations

import contextlib
from typing import Any, Mapping, NamedTuple, Sequence

import torch
from torch.nn.parallel import DistributedDataParallel

from ..distributed import mean_over_ranks

Samples = Sequence[Mapping[str, Any]]  # items of a FrameDataset


class SampleResult(NamedTuple):
    position: int  # in the dataset
    token: str
    predicted: Any  # Polylines or Boxes
    truth: Any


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
        truth = "polylines" if "polylines" in samples[0] else "boxes"
        return [
            SampleResult(each["position"], each["token"], predict([each])[0], each[truth])
            for each in samples
        ]

    test_step = val_step


class ParallelModel(RunnerSteps, DistributedDataParallel):
    """The wrappers of mmcv and mmengine assume CUDA, and a batch that is not a list."""

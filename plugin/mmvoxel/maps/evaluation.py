"""Runs a model over a dataset, on one process or many, and scores it."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
import torch
from torch.utils.data import DataLoader

from .. import distributed
from ..data.dataset import MapDataset, collate
from ..errors import InputError
from ..progress import progress
from .base import MapModel, SampleResult
from .metric import THRESHOLDS, MapScores, chamfer_ap


def collect(results: Sequence[SampleResult]) -> list[SampleResult]:
    """All ranks' results in dataset order, without the repeats that pad a distributed sampler."""
    by_position = {result.position: result for result in distributed.gather(results)}
    return [by_position[position] for position in sorted(by_position)]


def evaluation_loader(dataset: MapDataset, workers: int, device: torch.device) -> DataLoader:
    return DataLoader(
        dataset,
        sampler=distributed.own_share(len(dataset.positions)),
        num_workers=workers,
        collate_fn=collate,
        pin_memory=device.type == "cuda",
    )


def predict_dataset(model: MapModel, loader: Any) -> list[SampleResult]:
    distributed.share_buffers(model)
    model.eval()
    batches = progress(loader, "Predicting", shown=distributed.rank() == 0)
    return collect([result for batch in batches for result in model.val_step(batch)])


def score(results: Sequence[SampleResult], classes: Sequence[str], dims: int) -> MapScores:
    predictions = [result.predicted for result in results]
    return chamfer_ap(predictions, [result.truth for result in results], classes, dims)


def check_save_best(where: str, names: Any, classes: Sequence[str]) -> None:
    """Now, and not after the first validation."""
    zeros = np.zeros((len(classes), len(THRESHOLDS)))
    known = [*MapScores(classes, zeros, zeros[:, 0], zeros[:, 0]).as_dict(), "auto"]
    for name in [names] if isinstance(names, str) else names or ():
        if name not in known:
            raise InputError(f"{where}.save_best is {name!r}; use one of {', '.join(known)}")

"""Runs a model over a dataset, on one process or many, and scores it."""

from __future__ import annotations

from typing import Any, Iterable, Mapping, NamedTuple, Sequence

import torch
from torch.utils.data import DataLoader

from ..data.dataset import MapDataset, collate
from ..data.polylines import Polylines
from . import distributed
from .metric import MapScores, chamfer_ap
from .model import MapTRv2Lidar


class SampleResult(NamedTuple):
    position: int  # in the dataset
    token: str
    predicted: Polylines
    truth: Polylines


def predict_samples(
    model: MapTRv2Lidar, samples: Sequence[Mapping[str, Any]]
) -> list[SampleResult]:
    """One at a time, so that no result depends on how the samples were batched or shared out."""
    return [
        SampleResult(
            each["position"], each["token"], model.predict([each["points"]])[0], each["polylines"]
        )
        for each in samples
    ]


def collect(results: Sequence[SampleResult]) -> list[SampleResult]:
    """All ranks' results in dataset order, without the repeats that pad a distributed sampler."""
    by_position = {result.position: result for result in distributed.gather(results)}
    return [by_position[position] for position in sorted(by_position)]


def evaluation_loader(dataset: MapDataset, workers: int, device: torch.device) -> DataLoader:
    share = range(distributed.rank(), len(dataset.positions), distributed.world_size())
    return DataLoader(
        dataset,
        sampler=share,
        num_workers=workers,
        collate_fn=collate,
        pin_memory=device.type == "cuda",
    )


def predict_dataset(model: MapTRv2Lidar, batches: Iterable[Any]) -> list[SampleResult]:
    distributed.share_buffers(model)
    model.eval()
    return collect([result for batch in batches for result in predict_samples(model, batch)])


def score(results: Sequence[SampleResult], classes: Sequence[str], dims: int) -> MapScores:
    predictions = [result.predicted for result in results]
    return chamfer_ap(predictions, [result.truth for result in results], classes, dims)

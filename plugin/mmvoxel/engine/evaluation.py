"""Runs a model over a dataset, on one process or many."""

from __future__ import annotations

from typing import Any, Iterable, Sequence

import torch
from torch.utils.data import DataLoader

from ..data.dataset import MapDataset, collate
from ..maps.evaluation import SampleResult, predict_samples
from ..maps.model import MapTRv2Lidar
from . import distributed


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

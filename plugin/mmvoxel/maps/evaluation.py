"""Pairs predictions with their ground truth, and scores them."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple, Sequence

from ..data.polylines import Polylines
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


def score(results: Sequence[SampleResult], classes: Sequence[str], dims: int) -> MapScores:
    predictions = [result.predicted for result in results]
    return chamfer_ap(predictions, [result.truth for result in results], classes, dims)

"""What exporting needs to know of a kind of model, and the frames that it is tried on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple, Sequence

import numpy as np
from torch import nn

from ..data.index import Sample
from ..data.recordings.frames import Frames, frames_in
from ..data.views import Views
from ..layers import LidarBranch
from .pillars import PillarEncoder

MADE_UP_POINTS = (1000, 300_000, 1, 0)  # the first is the example to export with


class Case(NamedTuple):
    name: str
    points: np.ndarray  # as the file takes them
    views: Views | None = None
    remarks: Sequence[str] = ()  # to print under the result of the comparison


class Agreement(NamedTuple):
    holds: bool
    account: str


class Exportable(ABC):
    """If it is split, the module starts at the lidar's map, and all of its shapes are fixed."""

    module: nn.Module  # its results after those of `output_names` are only for the comparison
    output_names: Sequence[str]
    facts: dict[str, Any]  # for the file's metadata
    branch: LidarBranch | None
    intensity_scale: float | None = None  # if the file must prepare raw points
    map_name = "bev"  # of the input of a split module
    pillars: PillarEncoder | None = None  # the first part, if a pillar model is split

    @abstractmethod
    def made_up_cases(self) -> list[Case]:
        """The first is the example to export with."""

    def frames_in(self, path: Path, **given: Any) -> Frames:
        """The user's frames, to compare on."""
        return frames_in(path, **given)

    @abstractmethod
    def own_case(self, frames: Frames, sample: Sample) -> Case: ...

    @abstractmethod
    def inputs(self, case: Case) -> dict[str, np.ndarray]:
        """By name. If it is split, the caller puts the lidar's map in the place of `points`."""

    @abstractmethod
    def compare(self, case: Case, outputs: Sequence[np.ndarray]) -> Agreement:
        """With the eager model."""


def made_up_cloud(box: Sequence[float], count: int, columns: int) -> np.ndarray:
    """Ground that is densest near the sensor, with a crowded voxel and points to drop."""
    random, (low, high) = np.random.default_rng(count), np.reshape(box, (2, 3))
    shares = 0.5 + random.laplace(size=(count, 3)) * [0.12, 0.12, 0.02]
    shares[: count // 20] = shares[-1:] + random.normal(size=(count // 20, 3)) * 1e-3
    points = np.hstack([low + shares * (high - low), random.random((count, columns - 3)) / 2])
    points[5::97, :3], points[6::97, 0] = 0, np.nan
    points[8::97, -1] = np.nan
    return points.astype(np.float32)

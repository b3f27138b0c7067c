"""Finds a frame's earlier sweeps, reads their point files, and merges them into that frame."""

from __future__ import annotations

import dataclasses
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np

from ..io.points import read_like
from ..io.points.raw import KnownLayout
from .index import Sample, Sweep
from .preparation import INTENSITY_SHARES, Preparation

POINT_COLUMNS = ("x", "y", "z", "intensity", "time_lag")
LISTED_SWEEPS = 9
OLDEST_SWEEP = 2 * 10**9  # in nanoseconds; a longer gap is another recording


def has_no_return(points: np.ndarray) -> np.ndarray:
    """(N,): drivers write a beam that found nothing as a point at exactly (0, 0, 0)."""
    return (points[:, 0] == 0) & (points[:, 1] == 0) & (points[:, 2] == 0)


def within(points: np.ndarray, low: Sequence[float], high: Sequence[float]) -> np.ndarray:
    inside = np.ones(len(points), dtype=bool)
    for column, least, most in zip(points.T, low, high):
        inside &= (column >= least) & (column < most)
    return inside


def chosen_rows(points: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return points if chosen.all() else points.T.compress(chosen, axis=1).T


def as_features(points: np.ndarray, intensity_scale: float, merged: bool = False) -> np.ndarray:
    """(N, 5) float32 in POINT_COLUMNS, without rows that are not finite or have no return.

    Only a `merged` cloud's fifth column is its time lag. In any other it may be the ring.
    """
    return np.ascontiguousarray(_features_by_columns(points, intensity_scale, merged))


def _features_by_columns(
    points: np.ndarray, intensity_scale: float, merged: bool = False, remove_close: float = 0.0
) -> np.ndarray:
    features = np.zeros((len(points), len(POINT_COLUMNS)), dtype=np.float32, order="F")
    columns = min(5 if merged else 4, points.shape[1])
    with np.errstate(over="ignore", invalid="ignore"):
        features[:, :columns] = points[:, :columns]
        features[:, 3] *= intensity_scale
    kept = np.isfinite(features[:, :columns]).all(1) & ~has_no_return(features)
    if remove_close:
        kept &= (np.abs(features[:, :2]) >= remove_close).any(1)
    return chosen_rows(features, kept)


def move_points(points: np.ndarray, matrix: np.ndarray) -> None:
    # By columns, because numpy's BLAS would start threads that fight with torch's.
    x, y, z = points[:, :3].T.copy()
    for axis, (a, b, c, offset) in enumerate(matrix[:3].astype(np.float32)):
        points[:, axis] = a * x + b * y + c * z + offset


def sweeps_for(frame: Sweep, before: Sequence[Sweep]) -> list[Sweep]:
    """Of frames in the order of their times, those that can be merged, newest first."""
    newest = reversed(before[-LISTED_SWEEPS:])
    found = [each for each in newest if 0 < frame.timestamp - each.timestamp <= OLDEST_SWEEP]
    if frame.smooth_pose is None:
        return found
    # Or a localiser's step between two sweeps would pull them apart.
    to_world = frame.pose @ np.linalg.inv(frame.smooth_pose)
    return [dataclasses.replace(each, pose=to_world @ each.smooth_pose) for each in found]


def link_sweeps(samples: Sequence[Sample]) -> None:
    """Makes the frames just before each sample of one recording its earlier sweeps."""
    ordered = sorted(samples, key=lambda sample: sample.frame.timestamp)
    frames = [sample.frame for sample in ordered]
    for at, sample in enumerate(ordered):
        sample.sweeps = sweeps_for(sample.frame, frames[max(0, at - LISTED_SWEEPS) : at])


def spread(samples: Sequence[Sample], most: int = 16) -> list[Sample]:
    """Some of them, evenly spread."""
    positions = np.linspace(0, len(samples) - 1, min(most, len(samples))).round().astype(int)
    return [samples[at] for at in positions.tolist()]


def describe_no_sweeps(wanted: int, name: object) -> str:
    return (
        f"sweeps is {wanted}, but the frames of {name} have no earlier sweeps. Those need poses, "
        "and frames under 2 s apart: give the poses timestamps, or name the point files by their "
        "time. To do without, set dataset.sweeps=0."
    )


def warn_without_sweeps(samples: Sequence[Sample], wanted: int, name: object) -> None:
    if wanted and not any(each.sweeps for each in spread(samples)):
        warnings.warn(describe_no_sweeps(wanted, name), stacklevel=3)


@dataclass
class SweepReader:
    root: Path = Path()
    options: Mapping[str, Any] = field(default_factory=dict)  # for read_points
    sweeps: int = 0
    remove_close: float = 0.0
    intensity_scale: float = 1.0
    pad_empty_sweeps: bool = False
    use_lidar: bool = True
    _layout: KnownLayout = field(default_factory=KnownLayout, init=False, repr=False, compare=False)

    def name_of(self, sample: Sample) -> str:
        if sample.frame.points:
            return str(self.root / sample.frame.points)
        return f"{self.root}, frame {sample.token}"

    def read(self, sweep: Sweep) -> np.ndarray:
        if not (self.use_lidar and sweep.points):
            return np.zeros((0, 4), np.float32)
        if sweep.source:
            return sweep.source(**self.options)
        return read_like(self._layout, self.root / sweep.points, **self.options)

    def merge(self, sample: Sample, frame: np.ndarray) -> np.ndarray:
        """The features of the points read for the sample's frame, and of its earlier sweeps."""
        return np.ascontiguousarray(self.merge_by_columns(sample, frame))

    def merge_by_columns(self, sample: Sample, frame: np.ndarray) -> np.ndarray:
        """The same in Fortran order, in which numpy masks and moves points far faster."""
        clouds = [_features_by_columns(frame, self.intensity_scale)]
        earlier = sample.sweeps
        if self.pad_empty_sweeps and not earlier:
            earlier = [sample.frame] * self.sweeps
        for sweep in earlier[: self.sweeps]:
            cloud = frame if sweep is sample.frame else self.read(sweep)
            points = _features_by_columns(
                cloud, self.intensity_scale, remove_close=self.remove_close
            )
            move_points(points, np.linalg.inv(sample.frame.pose) @ sweep.pose)
            points[:, 4] = (sample.frame.timestamp - sweep.timestamp) * 1e-9
            clouds.append(points)
        return np.concatenate(clouds) if len(clouds) > 1 else clouds[0]


def intensity_levels(points: np.ndarray, least_points: int = 1) -> list[float] | None:
    """The quantiles at INTENSITY_SHARES. None if there are too few points."""
    values = np.sort(np.abs(_features_by_columns(points, 1.0)[:, 3]))  # which quickens the rest
    if len(values) < least_points:
        return None
    *lower, bright = np.quantile(values, INTENSITY_SHARES).tolist()
    return [*lower, bright or float(values.max())]  # so that only no intensity at all gives 0


def with_intensity(
    preparation: Preparation, samples: Sequence[Sample], reader: SweepReader
) -> Preparation:
    """Measures it on some of the samples."""
    found = list(filter(None, (intensity_levels(reader.read(x.frame)) for x in spread(samples))))
    found = [each for each in found if any(each)] or found
    levels = np.median(found, axis=0).tolist() if found else None
    return dataclasses.replace(preparation, intensity=levels)

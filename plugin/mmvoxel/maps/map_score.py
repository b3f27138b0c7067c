"""How well a whole map matches the true one. docs/fusing.md has the definitions."""

from __future__ import annotations

from pathlib import Path
from statistics import harmonic_mean

import numpy as np

from ..data.datasets.custom.class_choice import ClassChoice
from ..data.datasets.custom.world_map import open_map, read_map
from ..data.polylines import Segments, segments
from ..io.projection import Projection
from .drive import Drive, tree_of
from .metric import THRESHOLDS

COLUMNS = "truths", "lines", *(f"F1@{x}" for x in THRESHOLDS), "distance", "unfused"
STEP = 0.25  # in metres, between the points that are measured
SHORTEST = 2.0  # in metres: a shorter glimpse of a true line is not counted as one


def _distances(ours: Segments, theirs: Segments) -> np.ndarray:
    if not len(theirs.lines):
        return np.full(len(ours.lines), np.inf)
    _, at = tree_of(theirs.middles).query(np.column_stack([ours.middles.real, ours.middles.imag]))
    offsets, steps = ours.middles - theirs.middles[at], theirs.steps[at]
    return abs(offsets - steps * (offsets / steps).real.clip(-0.5, 0.5))


def _mean(values: np.ndarray) -> float | None:
    return round(float(values.mean()), 3) if len(values) and np.isfinite(values).all() else None


def score_map(
    paths: list[Path], class_map: list[str] | None, projection: Projection, folder: Path | None
) -> dict[str, dict[str, float | None]]:
    """The first against the second, by class. Only what `folder`'s frames saw counts."""
    drive, choice = folder and Drive(folder, projection), ClassChoice(None, class_map)
    in_degrees = not drive and all(open_map(x).in_degrees for x in paths)  # so any origin will do
    place = drive.projection if drive else projection, in_degrees
    true = read_map(paths[1], choice, *place).by_class
    choice.report()
    ours, scores = read_map(paths[0], ClassChoice(None, None), *place).by_class, {}
    for name in choice.classes or sorted({*true, *ours}):
        found, truth = (segments(each.get(name, []), STEP) for each in (ours, true))
        is_seen = drive.seen(truth.middles) > 0 if drive else np.ones(len(truth.lines), bool)
        pieces = np.bincount((truth.lines + np.cumsum(~is_seen))[is_seen]) * STEP >= SHORTEST
        to_truth, to_ours = _distances(found, truth), _distances(truth, found)[is_seen]
        f1 = [harmonic_mean([_mean(x <= y) or 0 for x in (to_truth, to_ours)]) for y in THRESHOLDS]
        own = segments([x for x, _, _ in drive.found.get(name, [])] if drive else [], 1.0)
        row = int(pieces.sum()), len(ours.get(name, [])), *(round(float(x), 3) for x in f1)
        scores[name] = dict(zip(COLUMNS, [*row, _mean(to_truth), _mean(_distances(own, truth))]))
    return scores

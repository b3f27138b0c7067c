"""MapTR's chamfer average precision. docs/maps.md has the definition."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np
from scipy.spatial.distance import cdist
from shapely.geometry import LineString

from ..data.polylines import Polylines, resample, with_dims
from ..errors import InputError
from ..progress import as_table, progress

THRESHOLDS = (0.5, 1.0, 1.5)
SAMPLED_POINTS = 100
BAND_HALF_WIDTH = 2.0
FAR = 100.0  # the distance of a pair that is not compared


class MapScores(NamedTuple):
    classes: Sequence[str]
    ap: np.ndarray  # (classes, thresholds)
    truths: np.ndarray  # (classes,) how many there are
    predictions: np.ndarray

    @property
    def mean_ap(self) -> float:
        """A class with no ground truth counts as 0, as in MapTR."""
        return float(self.ap.mean())

    def as_dict(self) -> dict[str, float]:
        values = {"mAP": self.mean_ap}
        for name, row in zip(self.classes, self.ap):
            values[f"{name}_AP"] = float(row.mean())
            values.update({f"{name}_AP_thr_{t}": float(ap) for t, ap in zip(THRESHOLDS, row)})
        return values

    def table(self) -> str:
        rows = [["class", "truths", "predicted", *(f"AP@{t}" for t in THRESHOLDS), "AP"]]
        for name, ap, truths, predicted in zip(*self):
            rows.append(
                [name, str(truths), str(predicted), *(f"{x:.4f}" for x in [*ap, ap.mean()])]
            )
        return f"{as_table(rows)}\nmAP: {self.mean_ap:.4f}"


def _bands_meet(a: np.ndarray, b: np.ndarray, nearest: np.ndarray, distances: np.ndarray) -> bool:
    """Whether the flat-capped bands around two lines intersect.

    For each point of `a`, `nearest` is its nearest vertex of `b` in xy, which is `distances` away.
    """
    # A point whose nearest vertex is close and not an end lies in that line's band. This settles
    # nearly every pair, at a fraction of the cost of buffering.
    beside = (nearest > 0) & (nearest < len(b) - 1) & (distances < 0.75 * BAND_HALF_WIDTH)
    if beside[1:-1].any():
        return True
    first, second = (
        LineString(line[:, :2]).buffer(BAND_HALF_WIDTH, cap_style=2, join_style=2)
        for line in (a, b)
    )
    return first.intersects(second)


def _nearest(squared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's least column and its root. numpy's argmin is much faster than its min."""
    columns = squared.argmin(1)
    return columns, np.sqrt(squared[np.arange(len(squared)), columns])


def _mean_distance_to_boxes(lines: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(lines, others): at most the mean distance from a line's points to the other's."""
    squared = 0
    for ours, theirs in zip(lines.T[:2], others.T[:2]):  # (points, lines) an axis
        spots = ours[:, :, None]
        squared = squared + (spots - np.clip(spots, theirs.min(0), theirs.max(0))) ** 2
    return np.sqrt(squared).mean(0)


def chamfer_distances(predicted: np.ndarray, truths: np.ndarray, limit: float) -> np.ndarray:
    """(predicted, truths) distances between resampled lines. Any above `limit` may read as FAR."""
    bounds = (
        _mean_distance_to_boxes(predicted, truths) + _mean_distance_to_boxes(truths, predicted).T
    ) / 2
    # A line of no length has an empty band.
    has_length = [np.ptp(lines[..., :2], axis=1).any(1) for lines in (predicted, truths)]
    distances = np.full(bounds.shape, FAR)
    for row, column in zip(*np.nonzero((bounds <= limit + 1e-9) & np.outer(*has_length))):
        a, b = predicted[row], truths[column]
        squared = cdist(a, b, "sqeuclidean")
        nearest, to_b = _nearest(squared)
        distance = (np.sqrt(squared.min(0)).sum() / len(b) + to_b.sum() / len(a)) / 2
        if distance > limit:
            continue
        if a.shape[1] == 3:
            nearest, to_b = _nearest(cdist(a[:, :2], b[:, :2], "sqeuclidean"))
        if _bands_meet(a, b, nearest, to_b):
            distances[row, column] = distance
    return distances


def _true_positives(distances: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(predicted, thresholds). A prediction competes for its nearest truth and no other."""
    hits = np.zeros((len(scores), len(THRESHOLDS)), dtype=bool)
    order = np.argsort(-scores, kind="stable")
    nearest, distance = distances.argmin(1), distances.min(1)
    for column, threshold in enumerate(THRESHOLDS):
        close = order[distance[order] <= threshold]
        hits[close[np.unique(nearest[close], return_index=True)[1]], column] = True
    return hits


def _average_precision(hits: np.ndarray, scores: np.ndarray, truths: int) -> np.ndarray:
    hits = hits[np.argsort(-scores, kind="stable")]
    precision = hits.cumsum(0) / np.arange(1, len(hits) + 1)[:, None]
    best_from_here = np.maximum.accumulate(precision[::-1], axis=0)[::-1]
    return (best_from_here * hits).sum(0) / max(truths, 1)


def _score_sample(predicted: Polylines, truth: Polylines, dims: int) -> tuple[np.ndarray, ...]:
    """The hits, scores and labels of the predictions that count."""
    usable = [at for at, line in enumerate(predicted.lines) if len(line) >= 2]
    labels, scores = np.asarray(predicted.labels)[usable], np.asarray(predicted.scores)[usable]
    hits = np.zeros((len(usable), len(THRESHOLDS)), dtype=bool)
    if usable and len(truth.lines):
        given = [with_dims(predicted.lines[at], dims) for at in usable]
        lines = resample(given, SAMPLED_POINTS)
        for at, line in enumerate(given):
            if len(line) == SAMPLED_POINTS:
                lines[at] = line
        truths = resample([with_dims(line, dims) for line in truth.lines], SAMPLED_POINTS)
        for label in np.intersect1d(labels, truth.labels):
            ours = labels == label
            distances = chamfer_distances(
                lines[ours], truths[truth.labels == label], THRESHOLDS[-1]
            )
            hits[ours] = _true_positives(distances, scores[ours])
    return hits, scores, labels


def chamfer_ap(
    predictions: Sequence[Polylines],
    truths: Sequence[Polylines],
    classes: Sequence[str],
    dims: int = 2,
) -> MapScores:
    """Scores each sample's predictions against its truth. With `dims` of 3, z counts too."""
    if len(predictions) != len(truths) or not truths:
        raise InputError(
            f"there are predictions for {len(predictions)} samples and truths for {len(truths)}, "
            "but scoring needs both for one sample or more"
        )
    pairs = progress(zip(predictions, truths), "Scoring", len(truths))
    scored = [_score_sample(*pair, dims) for pair in pairs]
    hits, scores, labels = (np.concatenate(column) for column in zip(*scored))
    true_labels = np.concatenate([truth.labels for truth in truths])
    ours = [labels == label for label in range(len(classes))]
    totals = np.array([(true_labels == label).sum() for label in range(len(classes))])
    ap = [_average_precision(hits[mine], scores[mine], total) for mine, total in zip(ours, totals)]
    return MapScores(list(classes), np.array(ap), totals, np.array([mine.sum() for mine in ours]))

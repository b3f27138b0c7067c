"""Average precision of 3D boxes, by IoU and by distance. docs/boxes.md has the definition."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np
import torch

from .. import ops
from ..data.boxes import Boxes
from ..errors import InputError
from ..progress import as_table, progress

IOUS, MAIN_IOU = (0.25, 0.5, 0.7), 0.5
DISTANCES = (0.5, 1.0, 2.0, 4.0)  # in metres, between the centres as seen from above
COLUMNS = [*(f"iou_{x}" for x in IOUS), *(f"distance_{x}" for x in DISTANCES)]
KITTI_RECALLS = np.arange(1, 41) / 40
NUSCENES_RECALLS, LEAST_PRECISION = np.linspace(0, 1, 101)[11:], 0.1


class BoxScores(NamedTuple):
    classes: Sequence[str]
    ap: np.ndarray  # (classes, COLUMNS). It is NaN for a class with no true box.
    truths: np.ndarray  # (classes,) how many there are
    predictions: np.ndarray

    def as_dict(self) -> dict[str, float]:
        main, by_distance = self.ap[:, IOUS.index(MAIN_IOU)], self.ap[:, len(IOUS) :]
        values = {"mAP": float(np.nanmean(main)), "mAP_distance": float(np.nanmean(by_distance))}
        for label in np.flatnonzero(self.truths).tolist():
            keys = (f"{self.classes[label]}_AP_{column}" for column in COLUMNS)
            values.update(zip(keys, self.ap[label].tolist()))
        return values

    def table(self) -> str:
        limits = [*(f"IoU {x}" for x in IOUS), *(f"{x:g} m" for x in DISTANCES)]
        rows = [["class", "truths", "predicted", *limits]]
        for name, ap, truths, predicted in zip(*self):
            cells = (f"{x:.4f}" if truths else "-" for x in ap)
            rows.append([name, str(truths), str(predicted), *cells])
        return f"{as_table(rows)}\nAt an IoU of {MAIN_IOU}:\nmAP: {self.as_dict()['mAP']:.4f}"


def _match(closeness: np.ndarray, least: float) -> np.ndarray:
    """(predicted,). In their order, each takes the closest truth that is still free."""
    hits, free = np.zeros(len(closeness), bool), closeness.copy()
    for row in np.flatnonzero((closeness > least).any(1)):
        column = free[row].argmax()
        if free[row, column] > least:
            hits[row], free[:, column] = True, -np.inf
    return hits


def _true_positives(predicted: Boxes, truth: Boxes) -> np.ndarray:
    """(predicted, COLUMNS), for predictions with the most confident first."""
    ours, theirs = (np.array(each.boxes[:, :7], np.float64) for each in (predicted, truth))
    ious = ops.boxes_iou3d(torch.from_numpy(ours), torch.from_numpy(theirs)).numpy()
    distances = np.linalg.norm(ours[:, None, :2] - theirs[:, :2], axis=2)
    is_same_class = predicted.labels[:, None] == truth.labels
    ious, nearness = np.where(is_same_class, [ious, -distances], -np.inf)
    return np.transpose([_match(ious, x) for x in IOUS] + [_match(nearness, -x) for x in DISTANCES])


def _average_precisions(hits: np.ndarray, scores: np.ndarray, truths: int) -> np.ndarray:
    """(COLUMNS,): by KITTI's rule for an IoU, and by nuScenes' for a distance."""
    if not (truths and len(hits)):
        return np.full(len(COLUMNS), 0.0 if truths else np.nan)
    # No threshold parts equal scores, so the order of the frames does not matter.
    kept = np.unique(-scores, return_counts=True)[1].cumsum()
    found = hits[np.argsort(-scores)].cumsum(0)[kept - 1].T
    ap = []
    for column, (recall, precision) in enumerate(zip(found / truths, found / kept)):
        if column < len(IOUS):
            sampled = np.append(precision, 0)[np.searchsorted(recall, KITTI_RECALLS)]
            ap.append(np.maximum.accumulate(sampled[::-1]).mean())
        else:
            above = np.interp(NUSCENES_RECALLS, recall, precision, right=0) - LEAST_PRECISION
            ap.append(above.clip(min=0).mean() / (1 - LEAST_PRECISION))
    return np.array(ap)


def box_ap(
    predictions: Sequence[Boxes], truths: Sequence[Boxes], classes: Sequence[str]
) -> BoxScores:
    """Scores each sample's predictions against its truth."""
    totals = np.array([sum((x.labels == at).sum() for x in truths) for at in range(len(classes))])
    if not totals.any():
        remedy = "check the classes and the range, or hold out other frames"
        raise InputError(f"no true box is in range, so there is nothing to score; {remedy}")
    scored = []
    for predicted, truth in progress(zip(predictions, truths), "Scoring", len(truths)):
        ranked = predicted.take(np.argsort(-np.asarray(predicted.scores), kind="stable"))
        scored.append((_true_positives(ranked, truth), ranked.scores, ranked.labels))
    hits, scores, labels = (np.concatenate(column) for column in zip(*scored))
    ours = [labels == label for label in range(len(classes))]
    ap = [_average_precisions(hits[mine], scores[mine], total) for mine, total in zip(ours, totals)]
    return BoxScores(list(classes), np.array(ap), totals, np.array([mine.sum() for mine in ours]))

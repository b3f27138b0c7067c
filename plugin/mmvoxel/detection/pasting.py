"""Pastes the labelled objects of one frame into another."""

from __future__ import annotations

import numpy as np
import torch

from .. import ops
from ..data.boxes import Boxes, holds

MIN_POINTS = 5
# In metres: the room around an object, how uneven its ground may be, and how far it may be lifted.
ROOM, ROUGHNESS, MAX_LIFT = 0.3, 0.3, 1.0


def paste_objects(
    points: np.ndarray, truth: Boxes, donor_points: np.ndarray, donors: Boxes
) -> tuple[np.ndarray, Boxes]:
    """Each keeps its x and y, and so its pattern of rays. It needs free ground to stand on."""
    spaces = donors.boxes + np.array([0, 0, 0, 2 * ROOM, 2 * ROOM, 2 * MAX_LIFT, 0])
    overlaps = ops.boxes_iou3d(torch.from_numpy(spaces), torch.from_numpy(truth.boxes)).numpy()
    is_free = ~overlaps.any(1)
    donors, spaces = donors.take(is_free), spaces[is_free]
    parts, boxes, labels = [], [truth.boxes], truth.labels.tolist()
    owned = holds(donor_points, donors.boxes, margin=0.1)
    for box, label, own, there in zip(donors.boxes, donors.labels, owned, holds(points, spaces)):
        ground = points[there, 2]
        is_flat = len(ground) and np.ptp(ground) <= ROUGHNESS
        lift = np.median(ground) - (box[2] - box[5] / 2) if is_flat else np.inf
        if own.sum() >= MIN_POINTS and abs(lift) <= MAX_LIFT:
            parts.append(donor_points[own] + np.array([0, 0, lift, 0, 0], np.float32))
            boxes.append(box[None] + np.array([0, 0, lift, 0, 0, 0, 0]))
            labels.append(label)
    pasted = Boxes(np.concatenate(boxes), np.array(labels, np.int64))
    is_covered = holds(points, pasted.boxes[len(truth.boxes) :], margin=0.1).any(0)
    return np.concatenate([points[~is_covered], *parts]), pasted

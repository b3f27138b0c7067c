"""The labelled frames of an index, with their boxes and with objects pasted from others."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from .. import ops
from ..checks import as_cap
from ..data.boxes import Boxes, box_poses, holds, label_boxes, upright
from ..data.dataset import FrameDataset, generator_for
from ..data.sweeps import move_points
from ..errors import InputError

MIN_POINTS = 5
# In metres: the room around an object, how uneven its ground may be, and how far it may be lifted.
ROOM, ROUGHNESS, MAX_LIFT = 0.3, 0.3, 1.0


def paste_objects(
    points: np.ndarray, truth: Boxes, donor_points: np.ndarray, donors: Boxes
) -> tuple[np.ndarray, Boxes]:
    """Each keeps its x and y, and so its pattern of rays. It needs free ground to stand on."""
    spaces = donors.boxes + np.array([0, 0, 0, 2 * ROOM, 2 * ROOM, 2 * MAX_LIFT, 0])
    overlaps = ops.boxes_iou3d(torch.from_numpy(spaces), torch.from_numpy(truth.boxes)).numpy()
    donors, spaces = donors.take(~overlaps.any(1)), spaces[~overlaps.any(1)]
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


class BoxDataset(FrameDataset):
    """An item is like `MapDataset`'s, with the `boxes` that hold a point. See docs/detectors.md."""

    def __init__(self, paste: int = 0, min_epoch_size: int = 1, **settings: Any) -> None:
        super().__init__(**settings)
        path, known = self.index.path, self.index.box_classes
        if self.view_reader:
            raise InputError("images is set, but a detector reads only lidar; leave it out")
        if len(set(self.classes) & set(known)) < len(self.classes):
            raise InputError(
                f"class_names is {self.classes}, but it must be some of the classes of {path}, "
                f"each once: {known or 'it has no boxes'}"
            )
        samples = ((at, self.index[at]) for at in self.positions)
        self.truths = {
            at: label_boxes(x.boxes, self.classes) for at, x in samples if x.boxes is not None
        }
        if not self.truths:
            raise InputError(f"{path} has no labelled frame; label more, or split them differently")
        self.positions = list(self.truths)
        wanted = as_cap("min_epoch_size", min_epoch_size, optional=False)
        self.repeat = max(self.repeat, math.ceil(wanted / len(self.positions)))
        self.paste = as_cap("paste", paste, optional=False) if paste else 0
        labels = sorted({label for each in self.truths.values() for label in each.labels})
        self._donors = [[at for at, x in self.truths.items() if y in x.labels] for y in labels]

    def _augmented(self, position: int, rng: np.random.Generator) -> tuple[np.ndarray, Boxes]:
        points, truth = self._checked_points(self.index[position]), self.truths[position]
        if self.augmentation:
            matrix = self.augmentation.draw(rng, self.point_cloud_range)
            move_points(points, matrix)
            poses, sizes = matrix @ box_poses(truth.boxes), truth.boxes[:, 3:6] * matrix[2, 2]
            truth = truth._replace(boxes=upright(poses, sizes))
        return points, truth.within(self.point_cloud_range)

    def __getitem__(self, item: int) -> dict[str, Any]:
        token, place, rng = self.sample(item).token, item % len(self.positions), generator_for(item)
        points, truth = self._augmented(self.positions[place], rng)
        for _ in range(self.paste if self._donors else 0):
            donor = int(rng.choice(self._donors[rng.integers(len(self._donors))]))
            points, truth = paste_objects(points, truth, *self._augmented(donor, rng))
        if self.reader.use_lidar:
            truth = truth.take(holds(points, truth.boxes, margin=0.1).any(1))
        cloud = torch.from_numpy(np.ascontiguousarray(points))
        return {"position": place, "token": token, "points": cloud, "boxes": truth}

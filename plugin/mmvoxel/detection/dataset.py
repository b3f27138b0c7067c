"""The labelled frames of an index, with their boxes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from ..checks import as_cap
from ..data.boxes import Boxes, holds, label_boxes, move_boxes
from ..data.dataset import FrameDataset, generator_for
from ..data.index import Sample
from ..data.sweeps import move_points
from ..errors import InputError
from .pasting import paste_objects


class BoxDataset(FrameDataset):
    """An item is like `MapDataset`'s, with `boxes`. A box that holds no point is left out.

    Args:
        paste: take objects from this many other frames. Each class is chosen equally often.
        min_epoch_size: go through the frames as often as it takes to give this many an epoch.
    """

    def __init__(self, paste: int = 0, min_epoch_size: int = 1, **settings: Any) -> None:
        super().__init__(**settings)
        path, known = self.index.path, self.index.box_classes
        if not known:
            raise InputError(
                f"{path} has no boxes; add labels, and run `mmvoxel create-data` again"
            )
        if len(set(self.classes) & set(known)) < len(self.classes):
            raise InputError(
                f"class_names is {self.classes}, but it must be some of the classes of {path}, "
                f"each once: {known}"
            )
        samples = ((at, self.index[at]) for at in self.positions)
        self.truths = {at: self._boxes_of(x) for at, x in samples if x.boxes is not None}
        if not self.truths:
            raise InputError(f"{path} has no labelled frame; label more, or split them differently")
        self.positions = list(self.truths)
        wanted = as_cap("min_epoch_size", min_epoch_size, optional=False)
        self.repeat = max(self.repeat, math.ceil(wanted / len(self.positions)))
        self.paste = as_cap("paste", paste, optional=False) if paste else 0
        labels = range(len(self.classes))
        by_class = ([at for at, x in self.truths.items() if label in x.labels] for label in labels)
        self._donors = list(filter(None, by_class))

    def _boxes_of(self, sample: Sample) -> Boxes:
        return label_boxes(sample.boxes or {}, self.classes)

    def _augmented(
        self, points: np.ndarray, truth: Boxes, rng: np.random.Generator
    ) -> tuple[np.ndarray, Boxes]:
        if self.augmentation:
            matrix = self.augmentation.draw(rng, self.point_cloud_range)
            move_points(points, matrix)
            truth = truth._replace(boxes=move_boxes(truth.boxes, matrix))
            truth.boxes[:, 3:6] *= matrix[2, 2]
        return points, truth.within(self.point_cloud_range)

    def __getitem__(self, item: int) -> dict[str, Any]:
        sample, rng = self.sample(item), generator_for(item)
        points, truth = self._augmented(self._checked_points(sample), self._boxes_of(sample), rng)
        for _ in range(self.paste if self._donors else 0):
            donor = self.index[int(rng.choice(self._donors[rng.integers(len(self._donors))]))]
            taken = self._augmented(self.points_of(donor), self._boxes_of(donor), rng)
            points, truth = paste_objects(points, truth, *taken)
        if self.reader.use_lidar:
            truth = truth.take(holds(points, truth.boxes, margin=0.1).any(1))
        place = {"position": item % len(self.positions), "token": sample.token}
        return {**place, "points": torch.from_numpy(points), "boxes": truth}

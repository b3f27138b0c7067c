"""Augments a scene by moving its points and polylines together."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

import numpy as np

from ..errors import InputError
from .polylines import Polylines, is_closed, transform


@dataclass
class Augmentation:
    flip_x: float = 0.0  # the chance that x is mirrored, about the middle of the range
    flip_y: float = 0.0
    rotate: Sequence[float] = (0.0, 0.0)  # the least and most, in radians about z
    scale: Sequence[float] = (1.0, 1.0)

    def __post_init__(self) -> None:
        chances_fit = all(0 <= chance <= 1 for chance in (self.flip_x, self.flip_y))
        spans_fit = all(np.shape(span) == (2,) for span in (self.rotate, self.scale))
        if not (chances_fit and spans_fit and min(self.scale) > 0):
            raise InputError(
                f"{self} needs flips between 0 and 1, and (least, most) pairs for rotate and a "
                "positive scale"
            )

    def draw(self, rng: np.random.Generator, box: Sequence[float]) -> np.ndarray:
        """A random 4 x 4 transform. Its flips map the range `box` onto itself."""
        signs = np.where(rng.random(2) < (self.flip_x, self.flip_y), -1, 1)
        angle = rng.uniform(min(self.rotate), max(self.rotate))
        cos, sin = np.cos(angle), np.sin(angle)
        matrix = np.eye(4)
        matrix[:2, :2] = np.array([[cos, -sin], [sin, cos]]) * signs
        matrix[:3, :3] *= rng.uniform(min(self.scale), max(self.scale))
        matrix[:2, 3] = -matrix[:2, :2] @ (np.add(box[:2], box[3:5]) * (signs < 0))
        return matrix


def move_polylines(polylines: Polylines, matrix: np.ndarray, directed: Sequence[int]) -> Polylines:
    """A ring's direction is part of its target, so a mirrored ring is turned back round."""
    mirrors = np.linalg.det(matrix) < 0
    moved = []
    for line, label in zip(polylines.lines, polylines.labels):
        new_line = transform(line, matrix)
        if mirrors and is_closed(line) and label not in directed:
            new_line = new_line[::-1].copy()
        moved.append(new_line)
    return Polylines(moved, polylines.labels)

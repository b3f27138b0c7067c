"""Augmentations: moving points and polylines together, and changing the colours of images."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

import numpy as np

from ..errors import InputError
from .polylines import Polylines, is_closed, transform

BRIGHTNESS, CONTRAST, SATURATION, HUE_DEGREES = (-32, 32), (0.5, 1.5), (0.5, 1.5), (-18, 18)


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


def jitter_colours(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As in MapTR. (H, W, 3) float32 RGB, which is not clipped. Each change has an even chance."""
    import cv2

    def draw(span: tuple[float, float], unchanged: float) -> float:
        return float(rng.uniform(*span)) if rng.random() < 0.5 else unchanged

    contrast = draw(CONTRAST, 1)
    before, after = (contrast, 1) if rng.random() < 0.5 else (1, contrast)
    hsv: np.ndarray = cv2.cvtColor((image + draw(BRIGHTNESS, 0)) * before, cv2.COLOR_RGB2HSV)
    hsv[..., 1] *= draw(SATURATION, 1)
    hsv[..., 0] = (hsv[..., 0] + draw(HUE_DEGREES, 0)) % 360
    image = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB) * after
    return image[..., rng.permutation(3)] if rng.random() < 0.5 else image

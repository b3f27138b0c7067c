"""Training targets from a sample's polylines."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor

from ..data.polylines import Polylines, is_closed, resample, with_dims
from ..extras import naming_extras


class Targets(NamedTuple):
    labels: Tensor  # (instances,)
    orderings: Tensor  # (instances, orderings, points, dims), from 0 to 1 across the range


def equivalent_lines(line: np.ndarray, directed: bool, max_starts: int) -> list[np.ndarray]:
    """The ways to walk a line: both directions if open, and from each vertex if closed."""
    if directed:
        return [line]
    if not is_closed(line):
        return [line, line[::-1]]
    corners = len(line) - 1
    starts = (
        range(corners) if corners <= max_starts else torch.randperm(corners)[:max_starts].tolist()
    )
    return [np.concatenate([line[start:-1], line[: start + 1]]) for start in starts]


def make_targets(
    polylines: Polylines, box: Sequence[float], points: int, dims: int, directed: Sequence[int]
) -> Targets:
    labels = torch.as_tensor(polylines.labels, dtype=torch.int64)
    if not len(labels):
        return Targets(labels, torch.zeros(0, 1, points, dims))
    walks = [
        equivalent_lines(with_dims(line, dims), label in directed, max(points - 1, 2))
        for line, label in zip(polylines.lines, polylines.labels)
    ]
    counts = np.array([len(each) for each in walks])
    sampled = resample([walk for each in walks for walk in each], points)  # (walks, points, dims)
    # An instance with fewer orderings than others repeats its own.
    rows = (counts.cumsum() - counts)[:, None] + np.arange(counts.max()) % counts[:, None]
    low, high = np.array(box[:dims]), np.array(box[3 : 3 + dims])
    normalized = ((sampled[rows] - low) / (high - low)).clip(0, 1)
    return Targets(labels, torch.from_numpy(normalized).float())


def draw_mask(
    polylines: Polylines, box: Sequence[float], size: Sequence[int], planes: int, thickness: int
) -> Tensor:
    """(planes, Y, X): the lines on the BEV grid, all in one plane or a class in each.

    They are drawn as in MapTR, by OpenCV, where a thickness of 3 is 5 cells wide.
    """
    with naming_extras():
        import cv2

    masks = np.zeros((planes, *size), np.uint8)
    scale = np.divide(size[::-1], np.subtract(box[3:5], box[:2]))
    for line, label in zip(polylines.lines, polylines.labels):
        cells = (line[:, :2] * scale - box[:2] * scale).astype(np.int32)
        cv2.polylines(masks[label % planes], [np.ascontiguousarray(cells)], False, (1,), thickness)
    return torch.from_numpy(masks).float()

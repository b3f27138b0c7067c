"""Objects as upright 3D boxes: x, y and z of the centre, length, width, height and yaw."""

from __future__ import annotations

from typing import Mapping, NamedTuple, Sequence

import numpy as np

from ..io.geometry import make_pose


class Boxes(NamedTuple):
    """One sample's objects."""

    boxes: np.ndarray  # (N, 7)
    labels: np.ndarray  # (N,) indices into the class list
    scores: np.ndarray | None = None  # for predictions

    def take(self, rows: np.ndarray | np.bool_) -> Boxes:
        scores = None if self.scores is None else self.scores[rows]
        return Boxes(self.boxes[rows], self.labels[rows], scores)

    def within(self, point_cloud_range: Sequence[float]) -> Boxes:
        """By the x and y of their centres."""
        xy = self.boxes[:, :2]
        return self.take(((xy >= point_cloud_range[:2]) & (xy < point_cloud_range[3:5])).all(1))


def label_boxes(by_class: Mapping[str, np.ndarray], classes: Sequence[str]) -> Boxes:
    by_label = [by_class.get(name, np.zeros((0, 7))) for name in classes]
    labels = np.repeat(np.arange(len(by_label)), np.array(list(map(len, by_label)), np.int64))
    return Boxes(np.concatenate([np.zeros((0, 7)), *by_label]), labels)


def wrap_angles(angles: np.ndarray) -> np.ndarray:
    """To between -pi and pi. Half a turn is pi, whichever way a file has rounded it."""
    return angles - 2 * np.pi * np.ceil((angles - np.pi - 1e-4) / (2 * np.pi))


def box_poses(boxes: np.ndarray) -> np.ndarray:
    """(N, 4, 4): from each box's own frame."""
    cos, sin, zero = np.cos(boxes[:, 6]), np.sin(boxes[:, 6]), np.zeros(len(boxes))
    turns = np.array([[cos, -sin, zero], [sin, cos, zero], [zero, zero, zero + 1]])
    return make_pose(turns.transpose(2, 0, 1), boxes[:, :3])


def upright(poses: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(N, 7), of boxes that may lean. The edge that is nearest to upright becomes the height."""
    order = np.array([[1, 2, 0], [0, 2, 1], [0, 1, 2]])[np.abs(poses[:, 2, :3]).argmax(1)]
    x, y = poses[np.arange(len(poses)), :2, order[:, 0]].T
    return np.column_stack([poses[:, :3, 3], np.take_along_axis(sizes, order, 1), np.arctan2(y, x)])


def holds(points: np.ndarray, boxes: np.ndarray, margin: float = 0.0) -> np.ndarray:
    """(boxes, points). In numpy, as converters and their workers do without torch."""
    inside = np.zeros((len(boxes), len(points)), bool)
    for row, box in zip(inside, boxes):
        half = box[3:6] / 2 + margin
        near = np.flatnonzero(np.abs(points[:, 0] - box[0]) <= np.hypot(*half[:2]))
        x, y, z = (points[near, :3] - box[:3]).T
        flat = (x + 1j * y) * np.exp(-1j * box[6])
        row[near] = (half >= np.abs([flat.real, flat.imag, z]).T).all(1)
    return inside

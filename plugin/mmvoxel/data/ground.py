"""The height of the road, at which polylines with no z are put into the images."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from .polylines import resample, with_dims

MAPTR_GROUND_Z = -1.6  # under nuScenes' lidar
MIN_GROUND_POINTS = 200
MAX_SLOPE = 0.05  # of the road around, against the sensor
LINE_STEPS = 200  # of a line that is projected into an image


def _around_the_middle(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The finite points, and how far each is from the middle, wherever a flip has put that."""
    xyz = points[np.isfinite(points[:, :3]).all(1), :3]
    middle = np.median(xyz[:, :2], axis=0) if len(xyz) else 0
    return xyz, np.hypot(*(xyz[:, :2] - middle).T)


def measure_ground(points: np.ndarray) -> float | None:
    """From 3 to 15 m around the middle. None if few points lie there."""
    xyz, distances = _around_the_middle(points)
    near = xyz[(distances > 3) & (distances < 15)]
    if len(near) < MIN_GROUND_POINTS:
        return None
    # Each square metre counts once, by its lowest point, so a bus or a wall has little say.
    near = near[near[:, 2].argsort()]
    _, lowest = np.unique(np.floor(near[:, :2]) @ [1, 1j], return_index=True)
    return float(np.quantile(near[lowest, 2], 0.4))


def _ground_under(xy: np.ndarray, points: np.ndarray) -> np.ndarray | float:
    """A road's camber alone moves a line off its paint in an image."""
    from scipy.spatial import cKDTree  # here, so that registering needs no extra

    level = measure_ground(points)
    if level is None:
        return MAPTR_GROUND_Z
    xyz, distances = _around_the_middle(points)
    low = xyz[np.abs(xyz[:, 2] - level) < 0.3 + MAX_SLOPE * distances]
    _, nearest = cKDTree(low[:, :2], balanced_tree=False).query(xy, 12)
    # The lower ones, as some may lie on a kerb or a wheel.
    return np.quantile(np.append(low[:, 2], level)[nearest], 0.25, axis=-1)


def lines_in_3d(
    lines: Sequence[np.ndarray], points: np.ndarray, ground_z: float | None
) -> np.ndarray:
    """(lines, LINE_STEPS, 3). A line with no z lies at `ground_z`, or else on the points."""
    if not len(lines):
        return np.zeros((0, LINE_STEPS, 3))
    steps = resample([with_dims(line, 3) for line in lines], LINE_STEPS)
    flat = [at for at, line in enumerate(lines) if line.shape[1] == 2]
    if flat:
        steps[flat, :, 2] = (
            _ground_under(steps[flat, :, :2], points) if ground_z is None else ground_z
        )
    return steps

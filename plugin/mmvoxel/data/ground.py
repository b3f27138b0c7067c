"""The height of the road, at which polylines with no z are put into the images."""

from __future__ import annotations

import numpy as np

MAPTR_GROUND_Z = -1.6  # under nuScenes' lidar
MIN_GROUND_POINTS = 200


def measure_ground(points: np.ndarray) -> float | None:
    """The commonest height from 3 to 15 m around the sensor. None if few points lie there."""
    distances = np.hypot(points[:, 0], points[:, 1])
    heights = points[(distances > 3) & (distances < 15) & np.isfinite(points[:, 2]), 2]
    if len(heights) < MIN_GROUND_POINTS:
        return None
    values, counts = np.unique(heights.round(1), return_counts=True)
    return float(np.median(heights[np.abs(heights - values[counts.argmax()]) < 0.2]))


def ground_of(points: np.ndarray, ground_z: float | None) -> float:
    """For one frame, by the model's `ground_z`. With None, the points decide if they can."""
    found = measure_ground(points) if ground_z is None else ground_z
    return MAPTR_GROUND_Z if found is None else found

"""Poses as 4 x 4 matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation


def make_pose(rotation: Any, translation: Any) -> np.ndarray:
    """The rotation is a 3 x 3 matrix, or a quaternion as w, x, y, z."""
    rotation = np.asarray(rotation, dtype=np.float64)
    pose = np.eye(4)
    if rotation.shape == (4,):
        rotation = Rotation.from_quat(np.roll(rotation, -1)).as_matrix()
    pose[:3, :3], pose[:3, 3] = rotation, translation
    return pose

"""Poses as 4 x 4 matrices, and the earlier sweeps that they let a frame use."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from ..index import Sample

LISTED_SWEEPS = 9
OLDEST_SWEEP = 2 * 10**9  # in nanoseconds; a longer gap is another recording


def make_pose(rotation: Any, translation: Any) -> np.ndarray:
    """The rotation is a 3 x 3 matrix, or a quaternion as w, x, y, z."""
    rotation = np.asarray(rotation, dtype=np.float64)
    pose = np.eye(4)
    if rotation.shape == (4,):
        rotation = Rotation.from_quat(np.roll(rotation, -1)).as_matrix()
    pose[:3, :3], pose[:3, 3] = rotation, translation
    return pose


def link_sweeps(samples: Sequence[Sample]) -> None:
    """Makes the frames just before each sample of one recording its earlier sweeps."""
    ordered = sorted(samples, key=lambda sample: sample.frame.timestamp)
    for at, sample in enumerate(ordered):
        earlier = [each.frame for each in reversed(ordered[max(0, at - LISTED_SWEEPS) : at])]
        now = sample.frame.timestamp
        sample.sweeps = [each for each in earlier if 0 < now - each.timestamp <= OLDEST_SWEEP]

"""Makes poses and polylines of the numbers that a file holds, and checks them."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InputError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def finite_matrix(values: Any) -> np.ndarray:
    """Empty unless the values are rows of finite numbers."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if len(set(map(len, values))) == 1:
            matrix = np.array(values, dtype=np.float64)
            if matrix.ndim == 2 and np.isfinite(matrix).all():
                return matrix
    return np.empty((0, 0))


def make_pose(rotation: ArrayLike, translation: ArrayLike) -> np.ndarray:
    """4 x 4, from a 3 x 3 matrix or a quaternion as w, x, y, z. N matrices give N poses."""
    turn = np.asarray(rotation, dtype=np.float64)
    if turn.shape == (4,):
        from scipy.spatial.transform import Rotation  # here, as indexes need no extra

        turn = Rotation.from_quat(np.roll(turn, -1)).as_matrix()
    pose = np.tile(np.eye(4), (*turn.shape[:-2], 1, 1))
    pose[..., :3, :3], pose[..., :3, 3] = turn, translation
    return pose


def as_pose(values: object) -> np.ndarray:
    matrix = finite_matrix(values)
    if matrix.shape not in ((3, 4), (4, 4)):
        raise InputError(f"the pose {values!r:.60} must be 3 or 4 rows of 4 finite numbers")
    return np.vstack([matrix[:3], [0, 0, 0, 1]])


def keeps_lengths(poses: np.ndarray) -> np.ndarray:
    turns = poses[..., :3, :3]
    return np.abs(turns @ turns.swapaxes(-1, -2) - np.eye(3)).max((-1, -2)) <= 0.01


def is_rigid(poses: np.ndarray) -> np.ndarray:
    return keeps_lengths(poses) & (np.linalg.det(poses[..., :3, :3]) > 0)


def as_mounting(values: object, name: str) -> np.ndarray:
    """A pose that only turns and moves."""
    pose = as_pose(values)
    if finite_matrix(values)[3:, :3].any():
        raise InputError(f"{name!r} is transposed; its last row must be 0 0 0 1")
    if not is_rigid(pose):
        raise InputError(f"{name!r} scales or mirrors, but it must be a rotation and a translation")
    return pose


def as_polyline(values: object, name: str) -> np.ndarray:
    line = finite_matrix(values)
    if len(line) < 2 or line.shape[1] not in (2, 3):
        raise InputError(
            f"the {name} {values!r:.60} must have 2 or more vertices of 2 or 3 finite numbers"
        )
    return line

"""Checks the poses, polylines and class names that a file holds."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from ..errors import InputError


def finite_matrix(values: Any) -> np.ndarray:
    """Empty unless the values are rows of finite numbers."""
    try:
        matrix = np.array(values, dtype=np.float64) if len(set(map(len, values))) == 1 else None
    except (TypeError, ValueError, OverflowError):
        matrix = None
    is_sound = matrix is not None and matrix.ndim == 2 and np.isfinite(matrix).all()
    return matrix if is_sound else np.empty((0, 0))  # type: ignore[return-value]


def as_pose(values: Any) -> np.ndarray:
    matrix = finite_matrix(values)
    if matrix.shape not in ((3, 4), (4, 4)):
        raise InputError(f"the pose {values!r:.60} must be 3 or 4 rows of 4 finite numbers")
    return np.vstack([matrix[:3], [0, 0, 0, 1]])


def keeps_lengths(poses: np.ndarray) -> np.ndarray:
    turns = poses[..., :3, :3]
    return np.abs(turns @ turns.swapaxes(-1, -2) - np.eye(3)).max((-1, -2)) <= 0.01


def is_rigid(poses: np.ndarray) -> np.ndarray:
    return keeps_lengths(poses) & (np.linalg.det(poses[..., :3, :3]) > 0)


def is_transposed(values: Any) -> bool:
    """Whether a pose that `as_pose` takes has its translation in the last row."""
    return bool(finite_matrix(values)[3:, :3].any())


def as_polyline(values: Any, name: str) -> np.ndarray:
    line = finite_matrix(values)
    if len(line) < 2 or line.shape[1] not in (2, 3):
        raise InputError(
            f"the {name} {values!r:.60} must have 2 or more vertices of 2 or 3 finite numbers"
        )
    return line


def check_class(name: str, classes: Sequence[str]) -> None:
    if name not in classes:
        raise InputError(f"the class {name!r} is unknown; the classes are {list(classes)}")

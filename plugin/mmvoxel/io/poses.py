"""Poses as 4 x 4 matrices, and the files that users give them in. See docs/own-data.md."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, Iterator, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from ..errors import InputError
from .files import read_json
from .geometry import as_pose
from .points.columns import find_column
from .tables import TextTable

NAME_COLUMNS = ("name", "file", "filename", "frame")
QUATERNION = ("qw", "qx", "qy", "qz")


class NamedPose(NamedTuple):
    name: str
    pose: np.ndarray
    timestamp: int = 0  # nanoseconds


def make_pose(rotation: Any, translation: Any) -> np.ndarray:
    """The rotation is a 3 x 3 matrix, or a quaternion as w, x, y, z."""
    rotation = np.asarray(rotation, dtype=np.float64)
    pose = np.eye(4)
    if rotation.shape == (4,):
        rotation = Rotation.from_quat(np.roll(rotation, -1)).as_matrix()
    pose[:3, :3], pose[:3, 3] = rotation, translation
    return pose


def _table_pose(values: dict[str, float]) -> np.ndarray:
    if not all(map(math.isfinite, values.values())):
        raise InputError(f"the pose {values} is not finite")
    half_yaw = values.get("yaw", 0) / 2
    quaternion = [values[name] for name in QUATERNION if name in values]
    quaternion = quaternion or [math.cos(half_yaw), 0, 0, math.sin(half_yaw)]
    if abs(np.linalg.norm(quaternion) - 1) > 0.01:
        raise InputError(f"the quaternion {quaternion} does not have length 1")
    if abs(half_yaw) > 2 * math.pi:
        raise InputError(f"the yaw is {values['yaw']:g}, but it must be in radians")
    return make_pose(quaternion, [values.get(axis, 0.0) for axis in "xyz"])


def _poses_of_table(path: Path) -> Iterator[NamedPose]:
    table = TextTable(path)
    wanted = (*NAME_COLUMNS, "x", "y", "z", "yaw", "timestamp", *QUATERNION)
    found = {name: find_column(name, table.names or []) for name in wanted}
    columns = {name: at for name, at in found.items() if at is not None}
    name_at = [columns.pop(name) for name in NAME_COLUMNS if name in columns]
    turn = {"yaw"} if columns.keys().isdisjoint(QUATERNION) else set(QUATERNION)
    if not name_at or not {"x", "y", *turn} <= columns.keys():
        raise InputError(
            f"the header is {table.names}, but it needs name, x, y, and yaw or qw, qx, qy, qz"
        )
    for line, cells in table.rows():
        values = {name: table.number(cells[at], line) for name, at in columns.items()}
        try:
            pose = _table_pose(values)
            seconds = values.get("timestamp", 0)
            if abs(seconds) > 1e10:
                raise InputError(f"the timestamp is {seconds:g}, but it must be in seconds")
        except ValueError as error:
            raise InputError(f"line {line}: {error}") from None
        yield NamedPose(cells[name_at[0]], pose, round(seconds * 1e9))


def _poses_of_json(document: Any) -> Iterator[NamedPose]:
    if not isinstance(document, dict):
        raise InputError("expected an object of frame names and 4 x 4 matrices")
    for name, matrix in document.items():
        pose = as_pose(matrix)
        if not np.allclose(pose[:3, :3] @ pose[:3, :3].T, np.eye(3), atol=0.01):
            raise InputError(f"the pose of {name!r} is not a rotation and a translation")
        if np.any(np.array(matrix)[3:, :3]):
            raise InputError(f"the pose of {name!r} is transposed; its last row must be 0 0 0 1")
        yield NamedPose(name, pose)


def read_poses(path: Path) -> dict[str, NamedPose]:
    """By the name that the file gives each frame."""
    poses: dict[str, NamedPose] = {}
    found = _poses_of_json(read_json(path)) if path.suffix == ".json" else _poses_of_table(path)
    try:
        for each in found:
            if poses.setdefault(each.name, each) is not each:
                raise InputError(f"{each.name!r} has two poses")
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    return poses

"""KITTI's calib.txt, of its odometry or its object benchmark."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InputError, blaming
from ..progress import warn
from .calibration import Camera, make_camera
from .files import read_text
from .geometry import as_mounting

CALIBRATION_FILE = "calib.txt"
_LIDAR_KEYS = ("Tr", "Tr_velo_to_cam", "Tr_velo_cam")
_TURN_KEYS = ("R0_rect", "R_rect")


class KittiCalibration(NamedTuple):
    lidar_to_camera: np.ndarray  # to camera 0, rectified, whose poses KITTI gives
    cameras: list[Camera]  # those that have a folder, by its name


def _matrix(entries: dict[str, str], key: str, columns: int) -> np.ndarray:
    try:
        matrix = np.array(entries[key].split(), float).reshape(-1, columns)
    except ValueError:
        matrix = np.zeros((0, 0))
    if len(matrix) not in (3, columns) or not np.isfinite(matrix).all():
        raise InputError(f"{key} is {entries[key]!r:.60}, but it must be {3 * columns} numbers")
    return matrix[:3]


def _parse(lines: list[tuple[str, str]], folder: Path) -> KittiCalibration:
    entries = dict(lines)
    for key, text in lines:
        if text.split() != entries[key].split():
            raise InputError(f"it has {key} twice; keep one")
    key = next(each for each in _LIDAR_KEYS if each in entries)
    lidar_to_camera, cameras = as_mounting(_matrix(entries, key, 4).tolist(), key), []
    for key in entries.keys() & _TURN_KEYS:
        lidar_to_camera[:3] = _matrix(entries, key, 3) @ lidar_to_camera[:3]
    for key in sorted(filter(re.compile(r"P\d").fullmatch, entries)):
        name = f"image_{key[1]}"
        if not (folder / name).is_dir():
            continue
        projection = _matrix(entries, key, 4)
        camera = make_camera(name, np.eye(4), {"intrinsics": projection[:, :3].tolist()})
        camera.camera_to_ego[:3, 3] = -np.linalg.solve(camera.intrinsics, projection[:, 3])
        camera.camera_to_ego = np.linalg.inv(lidar_to_camera) @ camera.camera_to_ego
        cameras.append(camera)
    return KittiCalibration(lidar_to_camera, cameras)


def read_kitti_calibration(folder: Path, name: str = CALIBRATION_FILE) -> KittiCalibration | None:
    """None if the folder has no such file, or one with no matrix from the lidar."""
    path = folder / name
    if not path.is_file():
        return None
    text = "\n".join(read_text(path).splitlines())
    lines = re.findall(r"^[ \t]*(\w+)[: \t]+(.*)", text, re.MULTILINE)
    if not any(key in _LIDAR_KEYS for key, _ in lines):
        warn(f"{path} is not used, as it has no Tr or Tr_velo_to_cam.")
        return None
    with blaming(path):
        return _parse(lines, folder)

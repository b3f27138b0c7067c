"""KITTI's calib.txt, of its odometry or its object benchmark."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from .calibration import Camera, as_mounting, make_camera
from .files import check_file, decode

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
    for key in (key for key, text in lines if text.split() != entries[key].split()):
        raise InputError(f"it has {key} twice; keep one")
    key = next(each for each in _LIDAR_KEYS if each in entries)
    lidar_to_camera, cameras = as_mounting(_matrix(entries, key, 4).tolist(), key), []
    for key in entries.keys() & _TURN_KEYS:
        lidar_to_camera[:3] = _matrix(entries, key, 3) @ lidar_to_camera[:3]
    for key in sorted(filter(re.compile(r"P\d").fullmatch, entries)):
        if not (folder / f"image_{key[1]}").is_dir():
            continue
        projection = _matrix(entries, key, 4)
        camera = make_camera(
            f"image_{key[1]}", np.eye(4), {"intrinsics": projection[:, :3].tolist()}
        )
        camera.camera_to_ego[:3, 3] = -np.linalg.solve(camera.intrinsics, projection[:, 3])
        camera.camera_to_ego = np.linalg.inv(lidar_to_camera) @ camera.camera_to_ego
        cameras.append(camera)
    return KittiCalibration(lidar_to_camera, cameras)


def read_kitti_calibration(path: Path) -> KittiCalibration | None:
    """None if the file has no matrix from the lidar, and so is not KITTI's."""
    check_file(path)
    lines = re.findall(
        r"^[ \t]*(\w+)[: \t]+(.*)", "\n".join(decode(path.read_bytes()).splitlines()), re.M
    )
    try:
        return _parse(lines, path.parent) if any(key in _LIDAR_KEYS for key, _ in lines) else None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

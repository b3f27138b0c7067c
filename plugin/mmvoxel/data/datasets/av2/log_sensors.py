"""The poses, sweeps and cameras of one Argoverse 2 log."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import feather

from ....errors import InputError
from ....io.calibration import Camera
from ....io.geometry import make_pose
from ...index import Sweep

CAMERAS = "front_center front_right front_left rear_right rear_left side_right side_left"
MAX_IMAGE_LAG = 50_000_000  # nanoseconds: one period of the cameras


def _rows_by(column: str, path: Path) -> dict[Any, dict[str, Any]]:
    return {row[column]: row for row in feather.read_table(path).to_pylist()}


def _pose(row: dict[str, Any]) -> np.ndarray:
    return make_pose([row[f"q{axis}"] for axis in "wxyz"], [row[f"t{axis}_m"] for axis in "xyz"])


def _rig(log: Path) -> list[Camera]:
    """Its images are already free of the distortion that the table lists."""
    if not ((log / "calibration").is_dir() and (log / "sensors/cameras").is_dir()):
        return []
    lenses, mountings = (
        _rows_by("sensor_name", log / f"calibration/{name}.feather")
        for name in ("intrinsics", "egovehicle_SE3_sensor")
    )
    cameras = []
    for name in (f"ring_{side}" for side in CAMERAS.split()):
        fx, fy, cx, cy, width, height = (
            lenses[name][f"{key}_px"] for key in ("fx", "fy", "cx", "cy", "width", "height")
        )
        intrinsics = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
        cameras.append(Camera(name, intrinsics, _pose(mountings[name]), (width, height)))
    return cameras


class LogSensors:
    def __init__(self, root: Path, log: Path) -> None:
        self._root, self._log, self._rig = root, log, _rig(log)
        self._poses = _rows_by("timestamp_ns", log / "city_SE3_egovehicle.feather")
        self._image_times = {}
        for camera in self._rig:
            images = log.glob(f"sensors/cameras/{camera.name}/[0-9]*.jpg")
            self._image_times[camera.name] = np.array([int(each.stem) for each in images])

    def sweeps(self) -> list[Sweep]:
        sweeps = []
        for path in self._log.glob("sensors/lidar/[0-9]*.feather"):
            time = int(path.stem)
            if time not in self._poses:
                raise InputError(f"city_SE3_egovehicle.feather has no pose for {path.name}")
            points = path.relative_to(self._root).as_posix()
            sweeps.append(Sweep(points, time, _pose(self._poses[time])))
        return sorted(sweeps, key=lambda sweep: sweep.timestamp)

    def _with_image(self, camera: Camera, sweep: Sweep) -> Camera:
        times = self._image_times[camera.name]
        near = times[np.abs(times - sweep.timestamp) <= MAX_IMAGE_LAG].astype(np.int64).tolist()
        time = min(sorted(near), key=lambda each: abs(each - sweep.timestamp), default=None)
        if time not in self._poses:
            return camera
        path = self._log / f"sensors/cameras/{camera.name}/{time}.jpg"
        to_lidar = np.linalg.inv(sweep.pose) @ _pose(self._poses[time]) @ camera.camera_to_ego
        image = path.relative_to(self._root).as_posix()
        return dataclasses.replace(camera, image=image, camera_to_lidar=to_lidar)

    def cameras_at(self, sweep: Sweep) -> list[Camera]:
        """Each with its nearest image, if it has one near enough."""
        return [self._with_image(camera, sweep) for camera in self._rig]

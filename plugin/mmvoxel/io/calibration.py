"""A camera's calibration, and the file that users give a rig in. See docs/cameras.md."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Mapping

import numpy as np

from ..errors import InputError, blaming
from .files import read_json
from .geometry import as_mounting, finite_matrix
from .ros_cameras import read_ros_camera

MAX_CAMERAS = 64
RIG_FILE, LIDARS_FILE = "cameras.json", "lidars.json"
_IF_FOREIGN = "If this file is not meant for mmvoxel, rename it."
LENS_KEYS = ("intrinsics", "size", "distortion", "lens")
# By lens, how many coefficients OpenCV's model of it takes.
_COEFFICIENTS = {"pinhole": (0, 4, 5, 8, 12, 14), "fisheye": (4,)}
_POSE_KEYS = ("camera_to_lidar", "lidar_to_camera")


@dataclass
class Camera:
    """Its own axes are OpenCV's: x to the right, y down and z ahead."""

    name: str
    intrinsics: np.ndarray  # 3 x 3, in pixels
    camera_to_ego: np.ndarray  # 4 x 4: how it is mounted
    size: tuple[int, ...] | None = None  # the width and height that the intrinsics are for
    distortion: tuple[float, ...] = ()
    lens: str = "pinhole"
    image: str | None = None  # a path, relative to the index's root unless absolute
    camera_to_lidar: np.ndarray | None = None  # with the vehicle's motion since the sweep
    pixels: np.ndarray | None = None  # (H, W, 3) uint8 RGB, in the place of the file


def _intrinsics(values: object) -> np.ndarray:
    matrix = finite_matrix(values)
    is_shaped = matrix.shape == (3, 3) and list(matrix[2]) == [0, 0, 1] and not matrix[1, 0]
    if not (is_shaped and (matrix.diagonal() > 0).all()):
        raise InputError(
            f"'intrinsics' is {values!r:.90}, but it must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]"
        )
    return matrix


def make_camera(name: str, camera_to_ego: np.ndarray, record: Mapping[str, Any]) -> Camera:
    """From the `LENS_KEYS` of a record."""
    lens, size, given = record.get("lens", "pinhole"), record.get("size"), record.get("distortion")
    if lens not in tuple(_COEFFICIENTS):
        raise InputError(f"'lens' is {lens!r:.60}, but it must be 'pinhole' or 'fisheye'")
    distortion = finite_matrix([given]).ravel()
    if len(distortion) not in _COEFFICIENTS[lens] or (given and not len(distortion)):
        counts = " or ".join(map(str, filter(None, _COEFFICIENTS[lens])))
        raise InputError(f"'distortion' is {given!r:.90}, but a {lens} lens has {counts} numbers")
    sides = finite_matrix([size]).ravel()
    if size is not None and (len(sides) != 2 or (sides < 1).any() or (sides % 1).any()):
        raise InputError(f"'size' is {size!r:.60}, but it must be [width, height] in pixels")
    intrinsics, size = _intrinsics(record.get("intrinsics")), tuple(map(int, sides)) or None
    return Camera(name, intrinsics, camera_to_ego, size, tuple(distortion.tolist()), lens)


def _camera_of_rig(name: str, record: object, folder: Path) -> Camera:
    known = (*LENS_KEYS, "camera_info", "rectified", *_POSE_KEYS)
    if not isinstance(record, dict):
        raise InputError(f"expected an object of {', '.join(known)}, but found {record!r:.60}")
    for key in record:
        if key not in known:
            raise InputError(f"{key!r} is unknown; a camera has {', '.join(known)}")
    keys = [key for key in _POSE_KEYS if key in record]
    if len(keys) != 1:
        raise InputError("it needs either 'camera_to_lidar' or 'lidar_to_camera'")
    pose = as_mounting(record[keys[0]], keys[0])
    pose = pose if keys == ["camera_to_lidar"] else np.linalg.inv(pose)
    if not record.keys() & {"camera_info", "rectified"}:
        return make_camera(name, pose, record)
    file, is_rectified = record.get("camera_info"), record.get("rectified", False)
    if not (isinstance(file, str) and isinstance(is_rectified, bool)) or record.keys() & LENS_KEYS:
        raise InputError(
            f"'camera_info' must name a YAML file, in the place of {', '.join(LENS_KEYS)}; and "
            "'rectified' is true or false beside it"
        )
    found = read_ros_camera(folder / file, is_rectified)
    return make_camera(name, as_mounting((pose @ found.turn).tolist(), keys[0]), found.lens)


def has_cameras(folder: Path) -> bool:
    return (folder / RIG_FILE).is_file() and (folder / "images").is_dir()


def read_rig(path: Path) -> list[Camera]:
    """The lidar's frame stands for the vehicle's."""
    document = read_json(path)
    if not (isinstance(document, dict) and 0 < len(document) <= MAX_CAMERAS):
        raise InputError(
            f"{path} must be an object of 1 to {MAX_CAMERAS} cameras by name. {_IF_FOREIGN}"
        )
    cameras = []
    for name, record in document.items():
        with blaming(f"{path}, camera {name!r}", f". {_IF_FOREIGN}"):
            cameras.append(_camera_of_rig(name, record, path.parent))
    return cameras


def read_lidars(path: Path) -> dict[str, np.ndarray]:
    """Each one's pose by its name, in an order that does not depend on the file's."""
    document = read_json(path)
    if not (isinstance(document, dict) and document):
        raise InputError(f"{path} must be an object of lidars' names and 4 x 4 matrices")
    with blaming(path):
        poses = {name: as_mounting(matrix, name) for name, matrix in document.items()}
    order = sorted(poses, key=lambda name: (not np.allclose(poses[name], np.eye(4)), name))
    return {name: poses[name] for name in order}

"""A camera as ROS describes it: in a CameraInfo message, or in a calibration's YAML file."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Mapping, NamedTuple, Sequence

import numpy as np

from ..errors import InputError
from .files import read_text

_LENSES = {"plumb_bob": "pinhole", "rational_polynomial": "pinhole", "": "pinhole"}
_LENSES.update(equidistant="fisheye", fisheye="fisheye")
_MESSAGE_NAMES = {
    "camera_matrix": "k",
    "distortion_coefficients": "d",
    "rectification_matrix": "r",
    "projection_matrix": "p",
    "image_width": "width",
    "image_height": "height",
}
_REGION = ("x_offset", "y_offset", "width", "height")


class RosCamera(NamedTuple):
    lens: dict[str, Any]  # by calibration.LENS_KEYS
    turn: np.ndarray  # 4 x 4, from the image's camera to the one that the calibration is of
    baseline: float  # along x, from the first camera of a stereo pair


def _numbers(fields: Mapping[str, Any], name: str, count: int | None) -> np.ndarray:
    given = fields.get(name)
    try:
        values = np.array(given["data"] if isinstance(given, dict) else given, float).ravel()
    except (KeyError, TypeError, ValueError):
        values = np.full(1, np.nan)
    if count not in (None, len(values)) or not np.isfinite(values).all():
        long_name = next((key for key, short in _MESSAGE_NAMES.items() if short == name), name)
        raise InputError(f"{long_name} is {given!r:.60}, but it must be {count or 'some'} numbers")
    return values


def _window(
    fields: Mapping[str, Any], image_size: Sequence[int] | None
) -> tuple[list[float], np.ndarray]:
    """The images' size, and the matrix from the whole sensor's pixels to theirs.

    A calibration is of the whole sensor, of which a camera may send a region, and bin it.
    """
    whole = np.array([_numbers(fields, side, 1)[0] for side in ("width", "height")])
    binning = np.array(
        [_numbers({x: 1, **fields}, x, 1)[0] or 1 for x in ("binning_x", "binning_y")]
    )
    region = fields["roi"] if isinstance(fields.get("roi"), dict) else dict.fromkeys(_REGION, 0)
    corner, sides = np.reshape([_numbers(region, name, 1) for name in _REGION], (2, 2))
    size = (np.where(sides > 0, sides, whole) // binning).tolist()
    if image_size and list(image_size) == whole.tolist() != size:  # the driver allowed for both
        return whole.tolist(), np.eye(3)
    return size, np.vstack([np.column_stack([np.eye(2), -corner]) / binning[:, None], [0, 0, 1]])


def ros_camera(
    given: Mapping[str, Any], is_rectified: bool, image_size: Sequence[int] | None = None
) -> RosCamera:
    """From a message's fields, or a file's."""
    fields = {_MESSAGE_NAMES.get(key, str(key).lower()): each for key, each in given.items()}
    (size, to_image), turn = _window(fields, image_size), np.eye(4)
    lens: dict[str, Any] = {"size": size}
    if is_rectified:
        projection, rotation = _numbers(fields, "p", 12).reshape(3, 4), _numbers(fields, "r", 9)
        if rotation.any():  # converters of rectified datasets leave it unset
            turn[:3, :3] = rotation.reshape(3, 3).T
        lens["intrinsics"] = (to_image @ projection[:, :3]).tolist()
        return RosCamera(lens, turn, -projection[0, 3] / (projection[0, 0] or 1))
    is_fisheye = fields.get("fisheye_model") == "1"  # as OpenCV's calibration saves it
    model = str(fields.get("distortion_model", "fisheye" if is_fisheye else ""))
    if model not in _LENSES:
        known = ", ".join(filter(None, _LENSES))
        raise InputError(f"distortion_model is {model!r:.60}, but it must be one of {known}")
    intrinsics = to_image @ _numbers(fields, "k", 9).reshape(3, 3)
    lens.update(intrinsics=intrinsics.tolist(), lens=_LENSES[model])
    distortion = _numbers(fields, "d", None).tolist()
    if _LENSES[model] == "fisheye" and not any(distortion[4:]):  # some drivers always give five
        distortion = distortion[:4]
    if any(distortion) or _LENSES[model] == "fisheye":
        lens["distortion"] = distortion
    return RosCamera(lens, turn, 0.0)


def read_ros_camera(path: Path, is_rectified: bool) -> RosCamera:
    """As camera_calibration saves it, or as `rostopic echo` prints it."""
    import yaml

    text = re.sub(r"^%YAML:.*", "", read_text(path))  # OpenCV's, which is not YAML
    try:
        fields = next(yaml.load_all(text, yaml.BaseLoader), None)
        if not isinstance(fields, dict):
            raise InputError("it is not a camera's calibration")
        if len(next(yaml.compose_all(text, yaml.BaseLoader)).value) > len(fields):
            raise InputError("it has a key twice; give each camera a file of its own")
        return ros_camera(fields, is_rectified)
    except (yaml.YAMLError, InputError, RecursionError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from None

"""Names the usual faults of a rig's calibration. It takes the cameras to be roughly upright."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Callable

import numpy as np

from ..data.index import Sample
from ..data.views import describe_missing, image_of, mounted_pose
from ..errors import InputError
from ..io.calibration import Camera
from ..io.images import DarkImageWarning
from .diagnosis import Problem

MIN_UPRIGHT = 0.5  # the cosine between an image's up and the lidar's z
MAX_OFFSET = 30.0  # metres from the lidar
CENTRE_TOLERANCE = 0.12
NEW_RIG = (
    "A camera's intrinsics, mounting or image scale is far from any that the model trained on, so "
    "its depths would be wrong; fine-tune on this rig with --load-from."
)
_BODY_TO_OPENCV = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
# By its description, how a fault's rotation from the camera to the lidar is put right.
_REPAIRS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "the pose is inverted, so swap camera_to_lidar and lidar_to_camera": np.transpose,
    "the camera's axes are x ahead, y left and z up, as in ROS": lambda x: x @ _BODY_TO_OPENCV,
    "the camera's axes are y up and z back, as in OpenGL": lambda x: x * [1, -1, -1],
}


def _is_upright(rotation: np.ndarray) -> bool:
    return bool(-rotation[2, 1] > MIN_UPRIGHT)


def _wrong_poses(sample: Sample) -> str | None:
    poses = {camera.name: mounted_pose(camera, sample) for camera in sample.cameras}
    for name, pose in poses.items():
        offset = np.linalg.norm(pose[:3, 3])
        if offset > MAX_OFFSET:
            return (
                f"The camera {name!r} is {offset:,.0f} from the lidar; give its position in metres."
            )
    tilted = {name: x[:3, :3] for name, x in poses.items() if not _is_upright(x[:3, :3])}
    causes = [
        cause
        for cause, repair in _REPAIRS.items()
        if tilted and all(_is_upright(repair(each)) for each in tilted.values())
    ]
    if not causes:  # a camera may really look down, or lie on its side
        return None
    return (
        f"The images of {', '.join(tilted)} would not be upright. It looks as if "
        f"{'; or '.join(causes)}. A camera's axes must be x right, y down and z ahead."
    )


def _wrong_intrinsics(camera: Camera, height: int, width: int) -> str | None:
    """The principal point lies near the middle. A crop moves it along one axis, as a rule."""
    centre = camera.intrinsics[:2, 2]
    change = 2 * centre / (width, height) - 1
    if np.abs(change).min() < CENTRE_TOLERANCE and np.abs(change).max() < 1:
        return None
    return (
        f"The image of {camera.name!r} is {width} x {height}, but its principal point is at "
        f"{centre[0]:.4g}, {centre[1]:.4g}. The intrinsics look like those for another image size, "
        f"about {2 * centre[0]:.0f} x {2 * centre[1]:.0f}; scale fx and cx to the width, and fy "
        "and cy to the height."
    )


def diagnose_cameras(sample: Sample, root: Path) -> Problem | None:
    faults, missing = [_wrong_poses(sample)], []
    for camera in sample.cameras:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", DarkImageWarning)
                image = image_of(camera, root)
        except DarkImageWarning as warning:
            return Problem("camera", str(warning))
        except InputError as error:
            return Problem("file", str(error))
        if image is None:
            missing.append(Problem("image", f"{describe_missing(camera, sample, root)}."))
        else:
            faults.append(_wrong_intrinsics(camera, *image.shape[:2]))
    problems = [Problem("camera", each) for each in faults if each] + missing
    return problems[0] if problems else None

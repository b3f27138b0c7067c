"""Finds which way is up for a lidar, and whether its poses agree with its clouds about that."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from typing import Any, Mapping, NamedTuple, Sequence

import numpy as np

from ...errors import InputError
from ...io.geometry import make_pose
from ...io.points import read_points
from ..ground import ground_plane
from ..index import Sample
from ..polylines import transform, with_dims
from ..trajectory import GIVE_THE_LIDARS, travel_direction
from .streams import Lidar

UP = np.array([0.0, 0.0, 1.0])
MEASURED_FRAMES = 9
# All in degrees.
LEVEL = 2  # a lidar that is tilted less keeps its own frame
MEASURABLE = 3  # a few clouds give the tilt only this well, as roads are not flat
CONTRADICTION = 8
STEEPEST_ROAD = 19


class Level(NamedTuple):
    turn: np.ndarray  # 4 x 4, from the lidar's frame to the level one
    ground_z: float | None = None  # in the level frame
    poses_are_level: bool = False  # they have only a yaw, so they are the level frame's already
    fault: str | None = None  # why the poses would put the clouds in the wrong place
    spoils_motion: bool = False  # by that fault, they even move the clouds the wrong way

    @property
    def degrees(self) -> float:
        return _degrees(self.turn[2, :3], UP)

    def line(self, line: np.ndarray) -> np.ndarray:
        """From the lidar's frame. A line with no z lies on the ground."""
        if line.shape[1] == 3 or not self.degrees:
            return transform(line, self.turn)
        up, lifted = self.turn[2, :3], with_dims(line, 3)
        if abs(up[2]) < 0.5:
            raise InputError(
                f"the lidar is tilted by {self.degrees:.0f} degrees, so lines need a z"
            )
        lifted[:, 2] = ((self.ground_z or 0) - line @ up[:2]) / up[2]
        return transform(lifted, self.turn)[:, :2]


def _degrees(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.degrees(np.arctan2(np.linalg.norm(np.cross(first, second)), first @ second)))


def _turn_to(up: np.ndarray) -> np.ndarray:
    """It keeps the heading of x, or of y if x is nearly upright."""
    if _degrees(up, UP) < LEVEL:
        return np.eye(4)
    up = up / np.linalg.norm(up)
    x = np.eye(3)[0] - up[0] * up if abs(up[0]) < 0.98 else np.cross([0, 1, 0], up)
    x /= np.linalg.norm(x)
    return make_pose([x, np.cross(up, x), up], np.zeros(3))


def _stated_up(poses: np.ndarray) -> np.ndarray:
    """The vehicle's, and not the world's: on a hill, that is square to the way that it drives."""
    up, ahead = np.median(poses[:, 2, :3], axis=0), travel_direction(poses)
    if not up.any():
        return UP
    up /= np.linalg.norm(up)
    if ahead is not None and abs(up @ ahead) < 0.5:
        up -= (up @ ahead) * ahead
    return up / np.linalg.norm(up)


def _have_only_a_yaw(poses: np.ndarray) -> bool:
    return bool((poses[:, 2, 2] > 1 - 1e-9).all() and np.ptp(poses[:, 2, 3]) < 1e-6)


def _grounds(
    lidar: Lidar, names: Sequence[str], guess: np.ndarray, options: Mapping[str, Any]
) -> dict[int, np.ndarray]:
    """The ground's plane in some of the frames, by position. Empty unless most of those show it."""
    positions = np.unique(np.linspace(0, len(names) - 1, MEASURED_FRAMES).round().astype(int))
    found = {}
    for at in positions.tolist():
        # A faulty file is reported when its frame is read.
        with contextlib.suppress(InputError, OSError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            xyz = read_points(lidar.files[names[at]], **options)[:, :3]
            xyz = xyz[np.isfinite(xyz).all(1) & xyz.any(1)]
            plane = ground_plane(xyz @ lidar.mounting[:3, :3].T + lidar.mounting[:3, 3], guess)
            if plane is not None:
                found[at] = plane
    return found if len(found) > len(positions) / 2 else {}


def _world_fault(poses: np.ndarray, grounds: dict[int, np.ndarray], up: np.ndarray) -> str | None:
    normals = [poses[at, :3, :3] @ plane[:3] for at, plane in grounds.items()]
    slope = float(np.median([_degrees(each, UP) for each in normals]))
    starts_upright = _degrees(poses[0, 2, :3], UP) < 0.5
    if starts_upright and min(slope, _degrees(up, UP)) > 2 * MEASURABLE:
        return (
            f"the lidar is tilted by {_degrees(up, UP):.0f} degrees, but its first pose is level, "
            "so the poses do not keep z up. Either they lack the lidar's mounting, or their world "
            "is the lidar's first frame. Give the mounting in tf or as sensor_to_vehicle.json, or "
            "turn the world level"
        )
    if slope > STEEPEST_ROAD or _degrees(_stated_up(poses), up) > CONTRADICTION:
        return (
            f"the poses do not keep z up: they tilt the road in the clouds by {slope:.0f} degrees, "
            "as with a quaternion in another order, a wrong mounting, or a world whose z is down "
            f"or ahead. {GIVE_THE_LIDARS}, in a world whose z is up"
        )
    return None


def find_level(
    lidar: Lidar | None,
    names: Sequence[str],
    poses: np.ndarray | None,
    is_mounted: bool,
    options: Mapping[str, Any],
) -> Level:
    """By the named frames' poses, unless the ground in their clouds says otherwise.

    `is_mounted` says that tf, or a mounting on an upright vehicle, vouches for the poses' tilt.
    """
    stated = UP if poses is None else _stated_up(poses)
    is_flat = poses is None or _have_only_a_yaw(poses)
    guesses = [stated, *(each for each in (UP, -UP) if each @ stated < 0.9)]
    tries = (_grounds(lidar, names, guess, options) for guess in guesses) if lidar else ()
    grounds = next(filter(None, tries), {})
    if not grounds:
        if stated[2] >= 0.5 or is_mounted:
            return Level(_turn_to(stated))
        fault = (
            "the poses do not keep z up, as with a quaternion in another order, or a world whose z "
            f"is down or ahead. {GIVE_THE_LIDARS}, in a world whose z is up"
        )
        return Level(np.eye(4), fault=fault)
    plane = np.median(list(grounds.values()), axis=0)
    if is_mounted and plane[:3] @ stated < -0.5:
        fault = (
            "by its mounting the lidar is the other way up than its clouds show, with the ground "
            "above it; mend the mounting"
        )
        return Level(_turn_to(stated), fault=fault, spoils_motion=True)
    # The stated mounting is the same in every recording of a vehicle, and a measured one is not.
    up = stated if _degrees(_turn_to(stated)[2, :3], plane[:3]) < MEASURABLE else plane[:3]
    world_fault = None if poses is None or is_flat else _world_fault(poses, grounds, up)
    ahead = None if poses is None else travel_direction(poses)
    leaves_road = ahead is not None and abs(_degrees(ahead, up) - 90) > CONTRADICTION
    return Level(_turn_to(up), -float(plane[3]), is_flat, world_fault, leaves_road)


def level_cameras(sample: Sample, turn: np.ndarray) -> None:
    """For cameras whose mountings are in the lidar's frame."""
    sample.cameras = [
        dataclasses.replace(each, camera_to_ego=turn @ each.camera_to_ego)
        for each in sample.cameras
    ]

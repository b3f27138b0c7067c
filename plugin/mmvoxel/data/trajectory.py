"""What the poses of a lidar on a vehicle are like, and the poses between them."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from ..io.geometry import is_rigid
from .index import Sweep

MAX_SPEED = 150.0  # in metres a second
MAX_DRIFT, MAX_DRIFT_A_STEP = 3.0, 0.4  # in metres, of a parked vehicle's GNSS height
_GIVE_THE_LIDARS = "Give the poses of the lidar, or add its mounting as sensor_to_vehicle.json"


def move_along_z(poses: np.ndarray) -> bool:
    """Whether they travel along their own z, as a camera's do."""
    steps = np.einsum("nij,ni->nj", poses[:-1, :3, :3], np.diff(poses[:, :3, 3], axis=0))
    drift = min(MAX_DRIFT, MAX_DRIFT_A_STEP * len(steps))
    return bool(abs(steps[:, 2].sum()) > max(drift, np.hypot(steps[:, 0], steps[:, 1]).sum()))


def pose_fault(sweeps: Sequence[Sweep]) -> str | None:
    """Of one recording's sweeps, in order. It holds whichever way up the world's frame is."""
    poses = np.array([each.pose for each in sweeps])
    if not is_rigid(poses).all():
        return "a pose scales or mirrors, but it must be a rotation and a translation"
    if move_along_z(poses):
        return (
            "the poses move along their own z, and not along the ground, so they may be a "
            f"camera's, as KITTI's own are. {_GIVE_THE_LIDARS}"
        )
    seconds = np.abs(np.diff([each.timestamp for each in sweeps])) * 1e-9
    metres = np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1)
    speeds = metres[seconds > 0] / seconds[seconds > 0]
    if len(speeds) and np.median(speeds) > MAX_SPEED:
        return (
            f"the poses move at {np.median(speeds):,.0f} m/s; name the units of their positions "
            "and times in a header, as in 'x (mm)' and 'timestamp (s)'"
        )
    return None


def upright_fault(sweeps: Sequence[Sweep]) -> str | None:
    """A map needs this too. Merging sweeps does not, though it often shows a misread pose."""
    if np.median([each.pose[2, 2] for each in sweeps]) >= 0.5:
        return None
    return (
        "the poses do not keep z up, as with a quaternion in another order, or a world whose z is "
        f"down or ahead. {_GIVE_THE_LIDARS}, in a world whose z is up"
    )


def poses_at(times: np.ndarray, poses: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """At a steady speed and rate of turn between the rising `times`, and beyond their ends."""
    from scipy.spatial.transform import Rotation  # here, as only recordings need the extra

    if len(times) == 1:
        return np.tile(poses[0], (len(wanted), 1, 1))
    after = times.searchsorted(wanted).clip(1, len(times) - 1)
    shares = ((wanted - times[after - 1]) / (times[after] - times[after - 1]))[:, None]
    found, later = poses[after - 1], poses[after]
    start, end = (Rotation.from_matrix(each[:, :3, :3]) for each in (found, later))
    turns = Rotation.from_rotvec((start.inv() * end).as_rotvec() * shares)
    found[:, :3, :3] = (start * turns).as_matrix()
    found[:, :3, 3] += shares * (later[:, :3, 3] - found[:, :3, 3])
    return found

"""What the poses of a lidar on a vehicle are like, and the poses between them."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np

from ..io.geometry import is_rigid
from .index import Sweep

MAX_SPEED = 150.0  # in metres a second
MAX_DRIFT, MAX_DRIFT_A_STEP = 3.0, 0.4  # in metres, of a parked vehicle's GNSS height
SAME_TIME = 1_000_000  # in nanoseconds; tools round their timestamps
# A step between poses is a dropout if it is longer than both of these.
DROPOUT, DROPOUT_STEPS = 500_000_000, 3
SPARSE_STEP = 2 * 10**9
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


class Motion(NamedTuple):
    """Poses over time."""

    times: np.ndarray  # rising, in nanoseconds
    poses: np.ndarray

    @property
    def usual_step(self) -> float:
        return float(np.median(np.diff(self.times))) if len(self.times) > 1 else 0

    @property
    def is_dense(self) -> bool:
        """Whether the poses are close enough together to show the motion within a frame."""
        return len(self.times) > 1 and self.usual_step <= SPARSE_STEP

    def covers(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each wanted time, whether it can be given a pose, and whether it has one already."""
        times = self.times
        after = times.searchsorted(wanted).clip(max=len(times) - 1)
        before = (after - 1).clip(min=0)
        nearest = np.minimum(np.abs(times[after] - wanted), np.abs(times[before] - wanted))
        is_between = (times[0] <= wanted) & (wanted <= times[-1])
        is_bridged = times[after] - times[before] <= max(DROPOUT, DROPOUT_STEPS * self.usual_step)
        return (nearest <= SAME_TIME) | (is_between & is_bridged), nearest <= SAME_TIME

    def around(self, time: int) -> Motion:
        """The poses that a frame needs, so that a worker is not sent all of them."""
        first, end = self.times.searchsorted([time - 10**9, time + 10**9])
        near = slice(max(first - 2, 0), end + 2)
        return Motion(self.times[near], self.poses[near])

    def at(self, wanted: np.ndarray) -> np.ndarray:
        """At a steady speed and rate of turn between the poses, and beyond their ends."""
        from scipy.spatial.transform import Rotation  # here, as only recordings need the extra

        times, poses = self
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

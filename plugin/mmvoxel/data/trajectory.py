"""What the poses of a lidar on a vehicle are like, and the poses between them."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import numpy as np

from ..io.geometry import is_rigid
from .index import Sweep

MAX_SPEED = 150.0  # in metres a second
MAX_DRIFT, MAX_DRIFT_A_STEP = 3.0, 0.4  # in metres, of a parked vehicle's GNSS height
MIN_TRAVEL = 3.0  # in metres, to show a direction
SAME_TIME = 1_000_000  # in nanoseconds; tools round their timestamps
# A step between poses is a dropout if it is longer than both of these.
DROPOUT, DROPOUT_STEPS = 500_000_000, 3
SPARSE_STEP = 2 * 10**9
GIVE_THE_LIDARS = "Give the poses of the lidar, or add its mounting as sensor_to_vehicle.json"


def own_steps(poses: np.ndarray) -> np.ndarray:
    """(N - 1, 3): from each pose to the next, along the axes halfway between theirs."""
    turns = (poses[:-1, :3, :3] + poses[1:, :3, :3]) / 2
    return np.einsum("nij,ni->nj", turns, np.diff(poses[:, :3, 3], axis=0))


def distances_driven(poses: np.ndarray) -> np.ndarray:
    """Up to each pose. Summed a metre at a time, or a parked vehicle's jitter would add up."""
    found, mark, at_mark = [], poses[0, :3, 3].tolist(), 0.0
    for place in poses[:, :3, 3].tolist():
        found.append(at_mark + math.dist(place, mark))
        if found[-1] - at_mark >= 1:
            mark, at_mark = place, found[-1]
    return np.maximum.accumulate(found)


def travel_direction(poses: np.ndarray) -> np.ndarray | None:
    """In their own frame. None unless they travel some way, and mostly in one direction."""
    steps = own_steps(poses)
    metres = np.linalg.norm(steps.sum(0))
    is_clear = metres > max(MIN_TRAVEL, 0.5 * np.linalg.norm(steps, axis=1).sum())
    return steps.sum(0) / metres if is_clear else None


def move_along_z(poses: np.ndarray) -> bool:
    """Whether they travel along their own z, as a camera's do."""
    steps = own_steps(poses)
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
            f"camera's, as KITTI's own are. {GIVE_THE_LIDARS}"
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


def heading_fault(poses: np.ndarray) -> str | None:
    """However a lidar is mounted, it keeps its angle to the way that it travels."""
    steps = np.diff(poses[:, :3, 3], axis=0) @ [1, 1j, 0]
    axes = (poses[:-1, :3, 0] + poses[1:, :3, 0]) @ [1, 1j, 0]
    metres = np.abs(steps).sum()
    if metres < MIN_TRAVEL:
        return None

    def spread(yaws: np.ndarray) -> float:
        """The angles are doubled, so that reversing counts as going ahead."""
        return 1 - abs((np.abs(steps) * np.exp(2j * (np.angle(steps) - yaws))).sum()) / metres

    if spread(np.angle(axes)) < max(0.02, 10 * spread(-np.angle(axes))):
        return None
    return (
        "the poses turn left where the vehicle turns right, as a compass heading does, or a "
        "quaternion in another order. Yaw must grow from x towards y; name the columns in a header"
    )


class Motion(NamedTuple):
    """Poses over time."""

    times: np.ndarray  # rising, in nanoseconds
    poses: np.ndarray

    @property
    def usual_step(self) -> float:
        return float(np.median(np.diff(self.times))) if len(self.times) > 1 else 0

    @property
    def longest_step(self) -> float:
        """That poses are interpolated across."""
        return min(max(DROPOUT, DROPOUT_STEPS * self.usual_step), SPARSE_STEP)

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
        is_bridged = times[after] - times[before] <= self.longest_step
        return (nearest <= SAME_TIME) | (is_between & is_bridged), nearest <= SAME_TIME

    def around(self, time: int) -> Motion:
        """The poses that a frame needs, so that a worker is not sent all of them.

        They stop at a dropout, since the way to the pose beyond it is not the vehicle's.
        """
        first, end = self.times.searchsorted([time - 10**9, time + 10**9])
        rows = np.arange(max(first - 2, 0), min(end + 2, len(self.times)))
        times = self.times[rows]
        is_dropout = np.diff(times) > Motion(times, self.poses[rows]).longest_step
        runs = np.append(0, is_dropout.cumsum())
        is_own = runs == runs[np.abs(times - time).argmin()]
        near = rows[is_own] if is_own.sum() > 1 else rows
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

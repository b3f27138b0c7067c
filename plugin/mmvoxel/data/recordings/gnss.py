"""Places a drive on the earth, by fitting its poses to a receiver's fixes."""

from __future__ import annotations

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from ...errors import InputError
from ...io.geometry import make_pose
from ...io.projection import Projection
from ..trajectory import Motion, distances_driven
from .streams import Fixes, Poses

SMOOTHING = 100  # metres driven. Over less, the poses are better than the fixes; beyond, they drift
MIN_SPREAD, USUAL_MISS, MAX_MISS = 10, 2, 10  # in metres


def placed_on_earth(poses: Poses | None, fixes: Fixes, projection: Projection) -> Poses:
    """Each pose is turned about z and shifted, as fits the fixes around it."""
    if not poses or poses.trajectory.times is None:
        raise InputError("it gives no heading, so it needs timed poses, as those of --odometry")
    found, motion = poses.trajectory, Motion(poses.trajectory.times, poses.trajectory.poses)
    rows, driven = fixes.rows[motion.covers(fixes.rows[:, 0])[0]], distances_driven(found.poses)
    # One fix for each metre, however long the vehicle stood there.
    metres, kept = np.unique(np.interp(rows[:, 0], motion.times, driven) // 1, return_index=True)
    if len(kept) < 3 or np.ptp(metres) < MIN_SPREAD:
        raise InputError(f"it needs fixes along {MIN_SPREAD} m of the drive to show where north is")
    antenna = (motion.at(rows[kept, 0]) @ poses.mounting @ fixes.antenna)[:, :3, 3]
    own, earth = antenna[:, :2] @ [1, 1j], projection.to_metres(rows[kept, 1:3]) @ [1, 1j]
    width, misses = max(SMOOTHING / np.median(np.diff(metres)), 2), np.zeros(len(own))
    for _ in range(6):  # each time, a fix that buildings have thrown off counts for less
        terms = np.array([own**0, own, earth, own.conj() * earth]) / (USUAL_MISS**2 + misses**2)
        total, a, b, product = gaussian_filter1d(terms, width, mode="constant")
        yaws = np.unwrap(np.angle(product * total - a.conj() * b))
        shifts = (b - np.exp(1j * yaws) * a) / total
        misses = np.abs(np.exp(1j * yaws) * own + shifts - earth)
    if np.median(misses) > MAX_MISS:
        raise InputError(f"its fixes miss the path of the poses by {np.median(misses):,.0f} m")
    x, y, yaw = (np.interp(driven, metres, each) for each in (shifts.real, shifts.imag, yaws))
    z = np.full(len(x), np.nan_to_num(np.median(rows[kept, 3] - antenna[:, 2])))
    moves = make_pose(Rotation.from_rotvec(yaw[:, None] * [0, 0, 1]).as_matrix(), np.c_[x, y, z])
    placed = found._replace(poses=moves @ found.poses, is_geographic=True, world="earth")
    return poses._replace(trajectory=placed)

"""Finds where poses change as no vehicle can: a localiser's steps, jumps, and two senders."""

from __future__ import annotations

import numpy as np
from scipy.ndimage import median_filter, percentile_filter
from scipy.spatial.transform import Rotation

from ...io.geometry import make_pose
from ..trajectory import DROPOUT, Motion

# A step or a jump is a change of over so many metres, plus so many for each second squared.
STEP, JUMP = (0.02, 3.0), (2.0, 10.0)
# In metres for each radian of tilt, tilt and yaw. A bump tilts a vehicle far faster than it steers.
LEVERS = np.array([1.0, 1.0, 5.0])
OVER_NOISE = 8  # times the usual unevenness of the poses around
BURST = 5_000_000  # in nanoseconds; the times of poses that come closer together give no speed
STAMP_JITTER = 0.03  # in seconds


def without_holds(motion: Motion) -> Motion:
    """A sender that is faster than its source repeats each pose until it has the next."""
    is_new = np.append(True, (motion.poses[1:] != motion.poses[:-1]).any((1, 2)))
    lasting = np.diff(motion.times[is_new])
    if is_new.mean() > 0.9 or len(lasting) < 3:
        return motion
    is_parked = np.append(lasting > DROPOUT, motion.times[-1] - motion.times[is_new][-1] > DROPOUT)
    is_kept = is_new | is_parked[is_new.cumsum() - 1]
    return Motion(motion.times[is_kept], motion.poses[is_kept])


def _sudden_changes(motion: Motion, limit: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """The shift and the turn from each pose to the next, (N - 1, 2, 3), with any sudden one
    replaced by what its neighbours suggest; and which were replaced, (N - 1, 2)."""
    poses, seconds = motion.poses, np.diff(motion.times)[:, None] * 1e-9
    moves = np.linalg.inv(poses[:-1]) @ poses[1:]
    found = np.stack([moves[:, :3, 3], Rotation.from_matrix(moves[:, :3, :3]).as_rotvec()], 1)
    usual = median_filter(found / seconds[..., None], (5, 1, 1), mode="mirror") * seconds[..., None]
    misses = (found - usual) @ poses[:-1, :3, :3].swapaxes(1, 2)
    sizes = np.linalg.norm(misses * [np.ones(3), LEVERS], axis=2)
    # A median is often its own neighbours' too, and so misses by nothing: hence the upper quartile.
    share = 75 if len(sizes) >= 20 else 50
    noise = percentile_filter(sizes, share, (min(51, len(sizes)), 1), mode="mirror")
    is_sudden = sizes > np.maximum(limit[0] + limit[1] * seconds**2, OVER_NOISE * noise)
    return np.where(is_sudden[..., None], usual, found), is_sudden


def _bridged(motion: Motion, limit: tuple[float, float]) -> tuple[Motion, Motion, np.ndarray]:
    """The poses that were judged, those without sudden changes, and the row before each change."""
    is_last = np.append(np.diff(motion.times // BURST) > 0, True)
    judged = Motion(motion.times[is_last], motion.poses[is_last])
    if len(judged.times) < 4:
        return judged, motion, np.zeros(0, int)
    moves, is_sudden = _sudden_changes(judged, limit)
    rows, poses = np.flatnonzero(is_sudden.any(1)), judged.poses.copy()
    for row, end in zip(rows, [*rows[1:], len(poses)]):
        move = make_pose(Rotation.from_rotvec(moves[row, 1]).as_matrix(), moves[row, 0])
        later = judged.poses[row + 1 : end + 1]
        poses[row + 1 : end + 1] = poses[row] @ move @ np.linalg.inv(later[0]) @ later
    return judged, Motion(judged.times, poses) if len(rows) else motion, rows


def without_steps(motion: Motion, limit: tuple[float, float] = STEP) -> Motion:
    """The same drive in a world that takes each step with the poses, as `odom` does."""
    return _bridged(motion, limit)[1]


def lost_to_jumps(
    motion: Motion, times: np.ndarray, needs_world: bool
) -> tuple[np.ndarray, list[str]]:
    """Which of the frames' times have no place, and where the jumps are.

    A frame is lost in a jump, and on a short excursion. The poses on the two sides of a jump cannot
    both fit one map, so with `needs_world` only those that agree with the most frames are kept.
    """
    judged, smooth, rows = _bridged(motion, JUMP)
    if not len(rows):
        return np.zeros(len(times), bool), []
    starts, ends = judged.times[np.append(0, rows + 1)], judged.times[np.append(rows, -1)]
    stretches = (starts.searchsorted(times, "right") - 1).clip(min=0)
    is_in_jump = (times > ends[stretches]) & (stretches < len(rows))
    firsts = np.append(0, rows + 1)
    to_world = judged.poses[firsts] @ np.linalg.inv(smooth.poses[firsts])
    main = np.bincount(stretches[~is_in_jump], minlength=len(firsts)).argmax()
    misses = (to_world[main] @ smooth.poses[firsts] - judged.poses[firsts])[:, :3]
    is_elsewhere = np.linalg.norm(misses * [*LEVERS[::-1], 1], axis=1).max(1) > JUMP[0]
    is_lost = is_elsewhere & (needs_world | (ends - starts < 10**9))
    metres = np.linalg.norm(judged.poses[rows + 1, :3, 3] - judged.poses[rows, :3, 3], axis=1)
    jumps = [f"by {x:,.1f} m at {time * 1e-9:.3f} s" for x, time in zip(metres, ends)]
    return is_in_jump | is_lost[stretches], jumps


def between_senders(motion: Motion) -> float | None:
    """How far apart two tracks are, if the poses keep leaving one and coming back exactly to it.

    Noise does not come back so exactly, and a localiser's step does not come back at all.
    """
    seconds = (motion.times - motion.times[0])[:, None] * 1e-9
    marks = (motion.poses[:, :3, [0, 1, 3]] * [LEVERS[2], LEVERS[2], 1]).reshape(-1, 9)
    rows = np.arange(3, len(marks) - 1)

    def off_the_line(row: np.ndarray, a: np.ndarray, b: np.ndarray) -> list[np.ndarray]:
        velocity = (marks[b] - marks[a]) / (seconds[b] - seconds[a])
        return [marks[row] - marks[a] - velocity * (seconds[row] - seconds[a]), velocity]

    away, velocity = off_the_line(rows, rows - 1, rows + 1)
    lateness = (away * velocity).sum(1) / (velocity**2).sum(1).clip(min=1e-9)
    away -= velocity * lateness.clip(-STAMP_JITTER, STAMP_JITTER)[:, None]
    apart = np.linalg.norm(away, axis=1)
    returns = [off_the_line(rows + 1, rows - back, rows - 1)[0] for back in (2, 3)]
    apart = apart[(apart > 0.05) & (apart > 10 * np.linalg.norm(returns, axis=2).min(0))]
    is_regular = len(apart) > 0.03 * len(rows) or (apart > 1).sum() > seconds.max() / 2
    return float(np.median(apart)) if len(apart) >= 3 and is_regular else None

"""Gives each frame its pose and time: by name, by interpolating in time, or by its number."""

from __future__ import annotations

from pathlib import Path
from typing import Dict, Sequence, Tuple

import numpy as np

from ...errors import InputError
from ...io.bags import is_bag
from ...io.pose_files import Trajectory
from ...io.times import times_in_names
from ...progress import warn_unused
from ..index import Sample
from ..trajectory import SPARSE_STEP, Motion, distances_driven
from .options import RecordingOptions
from .pose_jumps import JUMP, between_senders, lost_to_jumps, without_holds, without_steps
from .streams import GIVE_POSES, Poses

Posed = Dict[str, Tuple[int, np.ndarray]]  # by frame: its time in nanoseconds, and its pose

MAX_REPEATS = 0.1  # of the poses
_ONE_CLOCK_IN_FILE = "give both one clock, and the unit in a header, as in 'timestamp (ms)'"
_ONE_CLOCK_IN_BAG = (
    "record both at once, with the lidar's driver stamping its clouds by ROS's clock and not the "
    "sensor's, and with use_sim_time alike in every node"
)


def in_order(times: np.ndarray, poses: np.ndarray, path: Path) -> Motion:
    """One sender's poses. A logger repeats a time now and then. Rounded times repeat all along."""
    distinct, first, which = np.unique(times, return_index=True, return_inverse=True)
    differs = np.abs(poses - poses[first][which]).max((1, 2)) > 0.01
    if differs.sum() > MAX_REPEATS * len(times):
        raise InputError(
            f"it has two poses at {times[differs][0] * 1e-9:.6f} s, and {differs.sum():,} such "
            "repeats in all. If it has two senders, keep one; or else save the times with all "
            "their digits"
        )
    repeats = [f"{each * 1e-9:.6f} s" for each in np.delete(times, first)]
    warn_unused(path, "the poses that repeat a time are dropped", repeats)
    motion = Motion(distinct, poses[first])
    apart = between_senders(motion)
    if apart:
        raise InputError(
            f"its poses alternate between two tracks, {apart:,.2f} m apart, so it has two senders; "
            "keep one sender's poses"
        )
    return motion


def _interpolated(motion: Motion, names: list[str], wanted: np.ndarray, remedy: str) -> Posed:
    times, (has_pose, is_exact) = motion.times, motion.covers(wanted)
    is_within = (times[0] <= wanted) & (wanted <= times[-1])
    if motion.usual_step > SPARSE_STEP and (is_within & ~is_exact).any():
        raise InputError(
            f"its poses are {motion.usual_step * 1e-9:g} s apart, which is too far to tell where "
            "the frames between them were; give a pose for each frame, or one every 2 s or sooner"
        )
    if not has_pose.any():
        raise InputError(
            f"its poses run from {times[0] * 1e-9:.3f} to {times[-1] * 1e-9:.3f} s, and the frames "
            f"from {wanted.min() * 1e-9:.3f} to {wanted.max() * 1e-9:.3f} s, so no frame has one; "
            f"{remedy}"
        )
    found = motion.at(wanted.clip(times[0], times[-1]))
    return {names[at]: (int(wanted[at]), found[at]) for at in np.flatnonzero(has_pose)}


def _rows_by_number(names: list[str], count: int) -> dict[str, int]:
    """For a file with a line for each frame, as KITTI's."""
    if len(names) == count:
        return {name: row for row, name in enumerate(names)}
    if all(map(str.isdecimal, names)) and (min(map(int, names)), max(map(int, names))) == (
        0,
        count - 1,
    ):
        return {name: int(name) for name in names}  # some frames in between are missing
    raise InputError(
        f"it has {count:,} poses for {len(names):,} frames, and nothing to pair them by. Give "
        "each frame one line, in order; or give the poses times, and name each point file by its "
        "time, as in 1700000000.05.pcd"
    )


def frame_times(frames: Sequence[Sample]) -> dict[str, int]:
    """On the clock of the motion: that of the frames' names, or else of their poses."""
    own_times = times_in_names([each.token for each in frames])
    times = [each.frame.timestamp for each in frames] if own_times is None else own_times.tolist()
    return {each.token: time for each, time in zip(frames, times)}


def part_of(frames: list[Sample], posed: list[Sample], options: RecordingOptions) -> set[str]:
    """The names of the frames within --seconds or --metres."""
    names, values = [each.token for each in frames], {}
    if options.seconds:
        times = frame_times(posed if times_in_names(names) is None else frames)
        if not any(times.values()):
            raise InputError("--seconds needs times; name the point files by them, or use --metres")
        start = min(times.values())
        values = {name: round((time - start) * 1e-9, 6) for name, time in times.items()}
    elif options.metres:
        if not posed:
            raise InputError(f"--metres needs poses; {GIVE_POSES}")
        driven = distances_driven(np.array([each.frame.pose for each in posed]))
        values = dict(zip((each.token for each in posed), driven))
    low, high = options.seconds or options.metres or (0, 0)
    chosen = {name for name in values if low <= values[name] <= high} if values else set(names)
    if chosen.isdisjoint(each.token for each in posed or frames):
        raise InputError(
            f"from {low:g} to {high:g} it has no frame to use; it ends at {max(values.values()):g}"
        )
    return chosen


def _matched(
    trajectory: Trajectory, frames: Sequence[Sample], path: Path
) -> tuple[Posed, Motion | None]:
    """Also gives the motion on the clock of `frame_times`. A frame with no pose is left out."""
    file_names = {each.token: Path(each.frame.points).name for each in frames}
    names, times = list(file_names), trajectory.times
    own_times = times_in_names(names)
    listed = {name: row for row, name in enumerate(trajectory.names or ())}
    keys = {name: name if name in listed else file for name, file in file_names.items()}
    rows = {name: listed[key] for name, key in keys.items() if key in listed}
    if not rows and times is not None and own_times is not None:
        motion = without_holds(in_order(times, trajectory.poses, path))
        remedy = _ONE_CLOCK_IN_BAG if is_bag(path) else _ONE_CLOCK_IN_FILE
        return _interpolated(motion, names, own_times, remedy), motion
    if trajectory.names is None:
        in_time = names if own_times is None else [names[at] for at in own_times.argsort()]
        if times is not None and (np.diff(times) < 0).any():
            raise InputError("its times do not rise, so its lines cannot be the frames in order")
        rows = _rows_by_number(in_time, len(trajectory.poses))
    if not rows:
        raise InputError(
            f"it has no pose for {names[0]!r} or any other frame; its names are like "
            f"{next(iter(listed), '')!r}"
        )
    used = set(rows.values())
    warn_unused(path, "these poses have no frame", [x for x in listed if listed[x] not in used])
    # With no times to bear them out, names such as 1.1 and 1.2 may mean anything.
    is_dated = own_times is not None and own_times.min() > 10**17
    by_name = dict(zip(names, np.asarray(own_times).tolist() if is_dated else [0] * len(names)))
    posed = {
        name: (by_name[name] if times is None else int(times[row]), trajectory.poses[row])
        for name, row in rows.items()
    }
    kept = [name for name in names if name in rows]
    if own_times is not None:
        stamps = own_times[[name in rows for name in names]]
    else:
        stamps = np.array([posed[name][0] for name in kept])
        if not (np.diff(stamps) > 0).all():
            return posed, None
    when, first = np.unique(stamps, return_index=True)
    return posed, Motion(when, trajectory.poses[[rows[name] for name in kept]][first])


def pose_frames(
    poses: Poses, frames: Sequence[Sample], needs_world: bool
) -> tuple[list[Sample], Motion | None, set[str]]:
    """Gives the frames their times and the lidar's poses. Returns those that have a place, the
    lidar's motion in a world that never steps, and the frames that would not fit a map."""
    path, trajectory, mounting = poses
    found, motion = _matched(trajectory, frames, path)
    posed = [each for each in frames if each.token in found]
    for sample in posed:
        sample.frame.timestamp, pose = found[sample.token]
        sample.frame.pose = pose @ mounting
    if motion is None:
        return posed, None, set()
    times = frame_times(frames)
    posed_times = np.array([times[x.token] for x in posed])
    is_lost, jumps = lost_to_jumps(motion, posed_times, needs_world)
    is_misplaced = lost_to_jumps(motion, posed_times, True)[0] if jumps else is_lost
    misplaced = {posed[at].token for at in np.flatnonzero(is_misplaced & ~is_lost)}
    warn_unused(path, "the poses jump", jumps)
    lost = [each.token for each, is_out in zip(posed, is_lost) if is_out]
    warn_unused(path, "these frames lie in or beyond a jump, so they have no pose", lost)
    if is_lost.all():
        raise InputError(f"its poses jump {jumps[0]}, and no frame is left that has a place")
    for at in np.flatnonzero(is_lost):
        posed[at].frame.pose = np.eye(4)
    if trajectory.smooth is None or trajectory.times is None:
        smooth = without_steps(motion)
    else:  # odometry is taken at its word, unless it starts afresh
        smooth = without_steps(without_holds(Motion(trajectory.times, trajectory.smooth)), JUMP)
    posed = [each for each, is_out in zip(posed, is_lost) if not is_out]
    return posed, Motion(smooth.times, smooth.poses @ mounting), misplaced

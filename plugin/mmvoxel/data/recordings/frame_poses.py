"""Gives each frame its pose and time: by name, by interpolating in time, or by its number."""

from __future__ import annotations

from pathlib import Path
from typing import Dict, Sequence, Tuple

import numpy as np

from ...errors import InputError
from ...io.pose_files import Trajectory
from ...io.times import times_in_names
from ...progress import warn, warn_unused
from ..index import Sample
from ..trajectory import SPARSE_STEP, Motion

Posed = Dict[str, Tuple[int, np.ndarray]]  # by frame: its time in nanoseconds, and its pose

SHORTEST_FRAME = 20_000_000  # no lidar sweeps faster
MAX_REPEATS = 0.1  # of the poses


def in_order(times: np.ndarray, poses: np.ndarray, path: Path) -> Motion:
    """A logger repeats a time now and then. Rounded times repeat all along."""
    distinct, first, which = np.unique(times, return_index=True, return_inverse=True)
    differs = np.abs(poses - poses[first][which]).max((1, 2)) > 0.01
    if differs.sum() > MAX_REPEATS * len(times):
        raise InputError(
            f"it has two poses at {times[differs][0] * 1e-9:.6f} s, and {differs.sum():,} such "
            "repeats in all; save the times with all their digits"
        )
    repeats = [f"{each * 1e-9:.6f} s" for each in np.delete(times, first)]
    warn_unused(path, "the poses that repeat a time are dropped", repeats)
    return Motion(distinct, poses[first])


def _interpolated(motion: Motion, names: list[str], wanted: np.ndarray) -> Posed:
    times, (has_pose, is_exact) = motion.times, motion.covers(wanted)
    if not has_pose.any():
        raise InputError(
            f"its poses run from {times[0] * 1e-9:.3f} to {times[-1] * 1e-9:.3f} s, and the frames "
            f"from {wanted.min() * 1e-9:.3f} to {wanted.max() * 1e-9:.3f} s, so no frame has one; "
            "give both one clock, and the unit in a header, as in 'timestamp (ms)'"
        )
    if motion.usual_step > SPARSE_STEP and not is_exact[has_pose].all():
        warn(
            f"The poses are {motion.usual_step * 1e-9:g} s apart, so those between them are rough."
        )
    found = motion.at(wanted.clip(times[0], times[-1]))
    return {names[at]: (int(wanted[at]), found[at]) for at in np.flatnonzero(has_pose)}


def _rows_by_number(names: list[str], trajectory: Trajectory, path: Path) -> dict[str, int]:
    """For a file with a line for each frame, as KITTI's."""
    count, times = len(trajectory.poses), trajectory.times
    if len(names) == count:
        return {name: row for row, name in enumerate(names)}
    is_numbered = all(x.isdecimal() and int(x) < count for x in names) and min(map(int, names)) == 0
    if is_numbered and (times is None or np.median(np.diff(times)) >= SHORTEST_FRAME):
        warn(
            f"{path} has {count:,} poses for {len(names):,} frames. Frame N takes pose N, which is "
            "right only if the poses came one a frame."
        )
        return {name: int(name) for name in names}
    raise InputError(
        f"it has {count:,} poses for {len(names):,} frames, and nothing to pair them by. Give "
        "each frame one line, in order; or give the poses times, and name each point file by its "
        "time, as in 1700000000.05.pcd"
    )


def pose_frames(
    trajectory: Trajectory, frames: Sequence[Sample], path: Path
) -> tuple[Posed, Motion | None]:
    """Also gives the motion on the clock of the frames' names. A frame with no pose is left out."""
    file_names = {each.token: Path(each.frame.points).name for each in frames}
    names, times = list(file_names), trajectory.times
    own_times = times_in_names(names)
    listed = {name: row for row, name in enumerate(trajectory.names or ())}
    keys = {name: name if name in listed else file for name, file in file_names.items()}
    rows = {name: listed[key] for name, key in keys.items() if key in listed}
    if not rows and times is not None and own_times is not None:
        motion = in_order(times, trajectory.poses, path)
        return _interpolated(motion, names, own_times), motion
    if trajectory.names is None:
        in_time = names if own_times is None else [names[at] for at in own_times.argsort()]
        if times is not None and (np.diff(times) < 0).any():
            raise InputError("its times do not rise, so its lines cannot be the frames in order")
        rows = _rows_by_number(in_time, trajectory, path)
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
    if own_times is None:
        return posed, None
    when, first = np.unique(own_times[[name in rows for name in names]], return_index=True)
    return posed, Motion(when, trajectory.poses[[rows[x] for x in names if x in rows]][first])

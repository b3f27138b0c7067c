"""Gives each frame its pose and time: by name, by interpolating in time, or by its number."""

from __future__ import annotations

import warnings
from typing import Dict, Mapping, Tuple

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from ...errors import InputError
from ...io.pose_files import Trajectory
from ...io.times import times_in_names

Posed = Dict[str, Tuple[int, np.ndarray]]  # by frame: its time in nanoseconds, and its pose

SAME_TIME = 1_000_000  # in nanoseconds; tools round their timestamps
# A step between poses is a dropout if it is longer than both of these.
DROPOUT, DROPOUT_STEPS = 500_000_000, 3
SPARSE_STEP = 2 * 10**9


def _in_order(times: np.ndarray, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, first, which = np.unique(times, return_index=True, return_inverse=True)
    differs = np.abs(poses - poses[first][which]).max((1, 2)) > 0.01
    if differs.any():
        raise InputError(
            f"it has two poses at {times[differs][0] * 1e-9:.6f} s; save the times with all "
            "their digits"
        )
    return distinct, poses[first]


def _interpolated(trajectory: Trajectory, names: list[str], wanted: np.ndarray) -> Posed:
    assert trajectory.times is not None
    times, poses = _in_order(trajectory.times, trajectory.poses)
    after = times.searchsorted(wanted).clip(max=len(times) - 1)
    before = (after - 1).clip(min=0)
    nearest = np.minimum(np.abs(times[after] - wanted), np.abs(times[before] - wanted))
    usual_step = np.median(np.diff(times)) if len(times) > 1 else 0
    is_between = (times[0] <= wanted) & (wanted <= times[-1])
    is_bridged = times[after] - times[before] <= max(DROPOUT, DROPOUT_STEPS * usual_step)
    has_pose = (nearest <= SAME_TIME) | (is_between & is_bridged)
    if not has_pose.any():
        raise InputError(
            f"its poses run from {times[0] * 1e-9:.3f} to {times[-1] * 1e-9:.3f} s, and the frames "
            f"from {wanted.min() * 1e-9:.3f} to {wanted.max() * 1e-9:.3f} s, so no frame has one; "
            "give both one clock, and the unit in a header, as in 'timestamp (ms)'"
        )
    if usual_step > SPARSE_STEP and (nearest[has_pose] > SAME_TIME).any():
        warnings.warn(
            f"The poses are {usual_step * 1e-9:g} s apart, so those between them are rough.",
            stacklevel=1,
        )
    found = np.tile(poses[0], (len(wanted), 1, 1))
    if len(times) > 1:
        known, asked = ((x - times[0]) * 1e-9 for x in (times, wanted.clip(times[0], times[-1])))
        found[:, :3, :3] = Slerp(known, Rotation.from_matrix(poses[:, :3, :3]))(asked).as_matrix()
        found[:, :3, 3] = np.column_stack([np.interp(asked, known, x) for x in poses[:, :3, 3].T])
    return {names[at]: (int(wanted[at]), found[at]) for at in np.flatnonzero(has_pose)}


def _rows_by_number(names: list[str], count: int) -> dict[str, int]:
    """For a file with a line for each frame, as KITTI's."""
    if len(names) == count:
        return {name: row for row, name in enumerate(names)}
    if all(name.isdecimal() and int(name) < count for name in names) and min(map(int, names)) == 0:
        return {name: int(name) for name in names}
    raise InputError(
        f"it has {count:,} poses for {len(names):,} frames, and nothing to pair them by. Give "
        "each frame one line, in order; or give the poses times, and name each point file by its "
        "time, as in 1700000000.05.pcd"
    )


def pose_frames(trajectory: Trajectory, file_names: Mapping[str, str]) -> Posed:
    """`file_names` has each frame's point file, in order. A frame with no pose is left out."""
    names, times = list(file_names), trajectory.times
    own_times = times_in_names(names)
    listed = {name: row for row, name in enumerate(trajectory.names or ())}
    keys = {name: name if name in listed else file for name, file in file_names.items()}
    rows = {name: listed[key] for name, key in keys.items() if key in listed}
    if not rows and times is not None and own_times is not None:
        return _interpolated(trajectory, names, own_times)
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
    # With no times to bear them out, names such as 1.1 and 1.2 may mean anything.
    is_dated = own_times is not None and own_times.min() > 10**17
    by_name = dict(zip(names, np.asarray(own_times).tolist() if is_dated else [0] * len(names)))
    return {
        name: (by_name[name] if times is None else int(times[row]), trajectory.poses[row])
        for name, row in rows.items()
    }

"""Takes a recording's poses from its first lidar, for `--odometry`."""

from __future__ import annotations

from typing import Iterable, Sequence

import numpy as np

from ...errors import InputError
from ...io.pose_files import Trajectory
from ...io.times import times_in_names
from ...progress import progress
from ..trajectory import Motion
from .levelling import MEASURED_FRAMES, find_level
from .lidar_rig import Cloud, RawSweep, RigReader
from .scan_matching import Track
from .streams import Lidar

PERIOD = 10**8  # in nanoseconds, for frames that have no times
MAX_SKIPPED = 3  # clouds in a row, whose poses are then interpolated


def _follow(sweeps: Iterable[RawSweep], start: int, seconds: Sequence[float]) -> Motion:
    """It begins at the first cloud, so that all parts of a drive are in one world. It begins again
    only where it is lost before the `seconds` that are wanted."""
    remaining = iter(sweeps)
    first = last = next(remaining)
    track, skipped, fault = Track(first), 0, None
    for sweep in remaining:
        fault = track.add(sweep)
        last, skipped = (last, skipped + 1) if fault else (sweep, 0)
        if skipped > MAX_SKIPPED or last is first:
            if sweep.time > start + seconds[0] * 1e9 + (MAX_SKIPPED + 0.5) * PERIOD:
                break
            track, first, last, skipped = Track(sweep), sweep, sweep, 0
    held = round((last.time - start) * 1e-9, 6)
    if (skipped > MAX_SKIPPED and held < seconds[1]) or (fault and last is first):
        raise InputError(
            f"odometry is lost after {held} s, where {fault}. Take the part before or beyond that "
            "place with --seconds, or give other poses with --poses"
        )
    found = Motion(np.array(track.times), np.array(track.poses))
    times = np.unique([first.time, *track.times, last.time])
    return Motion(times, np.linalg.inv(found.at(np.array([first.time]))) @ found.at(times))


def lidar_odometry(
    lidar: Lidar, rig: RigReader, seconds: Sequence[float], needs_end: bool
) -> Trajectory:
    times = times_in_names(list(lidar.files))
    stamps = PERIOD * np.arange(len(lidar.files)) if times is None else times
    names = dict(sorted(zip(stamps.tolist(), lidar.files)))
    end = np.inf if needs_end else min(names) + max(seconds[1] + 1, 1) * 1e9
    clouds = [Cloud(lidar.files[name], stamp) for stamp, name in names.items() if stamp <= end]
    turn = find_level(lidar, [*names.values()][:MEASURED_FRAMES], None, False, rig.options).turn
    mounting, timing = turn @ lidar.mounting, None if times is None else rig.stated_timing(clouds)
    while True:
        sweeps = (x.read(mounting, timing, rig.options) for x in progress(clouds, "Odometry"))
        motion = _follow(sweeps, clouds[0].time, seconds)
        if not timing or timing.deskewed_to or rig.deskew or lidar.is_raw:
            break
        # Only the motion shows whether they are raw, as was assumed.
        posed = [x for x in clouds if motion.times[0] <= x.time <= motion.times[-1]]
        timing = rig.told_apart(timing, posed, motion, mounting)
        if not (timing and timing.deskewed_to):
            break
    poses = motion.poses @ turn
    if times is None:
        return Trajectory(poses, [names[each] for each in motion.times], world="odometry")
    return Trajectory(poses, times=motion.times, world="odometry", smooth=poses)

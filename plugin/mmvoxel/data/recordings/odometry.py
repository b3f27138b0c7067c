"""Takes a recording's poses from its first lidar with KISS-ICP, or says why it cannot."""

from __future__ import annotations

from typing import Iterator, Sequence

import numpy as np
from kiss_icp.mapping import VoxelHashMap
from kiss_icp.registration import Registration
from kiss_icp.voxelization import voxel_down_sample
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from ...errors import InputError
from ...io.geometry import make_pose
from ...io.pose_files import Trajectory
from ...io.times import times_in_names
from ...progress import progress
from ..polylines import transform
from ..trajectory import SPARSE_STEP, Motion
from .levelling import MEASURED_FRAMES, find_level
from .lidar_rig import Cloud, RawSweep, RigReader, deskewed
from .point_times import Timing
from .streams import Lidar

PERIOD = 10**8  # in nanoseconds, for frames that have no times
MAX_SKIPPED = 3  # clouds in a row, whose poses are then interpolated
NEAREST, FARTHEST = 3.0, 100.0  # in metres. Nearer points may be of the vehicle itself.
ANCHOR_REACH = 35.0  # in metres. Further off, a smooth wall's points look like a row of poles.
MIN_ANCHORS, MIN_FIT = 10, 0.3
_DIRECTIONS = np.array([f(np.arange(18) * np.pi / 18) for f in (np.cos, np.sin)])


class _Scan:
    """A thinned sweep, in the level frame at `time`. Its anchors are the upright points that stop
    it from sliding in the direction in which it slides most easily."""

    def __init__(self, sweep: RawSweep, time: int, motion: Motion | None) -> None:
        xyz = deskewed(sweep, time, motion)[:, :3].astype(np.float64)
        ranges = np.linalg.norm(xyz, axis=1)
        self.points = xyz = voxel_down_sample(xyz[(ranges > NEAREST) & (ranges < FARTHEST)], 0.5)
        neighbours = cKDTree(xyz).query(xyz, 12, workers=4)[1].clip(max=len(xyz) - 1)
        heights = xyz[neighbours, 2].std(1)
        self.upright, self.flat = xyz[heights > 0.25], xyz[heights <= 0.25]
        is_near = (heights > 0.25) & (np.linalg.norm(xyz, axis=1) < ANCHOR_REACH)
        depths = (xyz[neighbours[is_near], :2] @ _DIRECTIONS).std(1)
        is_anchor = depths < heights[is_near, None] / 2
        self.anchors = xyz[is_near][is_anchor[:, is_anchor.sum(0).argmin()]]


def _local_map(points: np.ndarray, voxel: float = 1.0) -> VoxelHashMap:
    found = VoxelHashMap(voxel, FARTHEST, max_points_per_voxel=20)
    found.add_points(points)
    return found


def _aligned(points: np.ndarray, to: VoxelHashMap, guess: np.ndarray, scale: float) -> np.ndarray:
    # One thread, as the order of several threads' sums would change the poses from run to run.
    icp = Registration(max_num_iterations=200, convergence_criterion=1e-4, max_num_threads=1)
    return icp.align_points_to_map(voxel_down_sample(points, 1.5), to, guess, 6 * scale, scale)


class _Track:
    """The level frame's poses, each halfway through a sweep, where a wrong speed matters least."""

    def __init__(self, first: RawSweep) -> None:
        self._first, self.times, self.poses = first, [first.middle], [np.eye(4)]
        scan = _Scan(first, first.middle, None)
        self._map, self._last = _local_map(scan.points), scan.upright

    def add(self, sweep: RawSweep) -> str | None:
        """Returns why the sweep is not added, if it is not."""
        time, motion = sweep.middle, Motion(np.array(self.times[-2:]), np.array(self.poses[-2:]))
        if not 0 < time - self.times[-1] <= SPARSE_STEP:
            return "the clouds have a gap of over 2 s"
        scan, pose = _Scan(sweep, time, motion), motion.at(np.array([time]))[0]
        if min(len(scan.anchors), len(self._last)) < MIN_ANCHORS:
            return "too few walls, poles or trees show the motion, as in a tunnel or a small room"
        if len(self.times) == 1 or time - self.times[-1] > 1.5e8:  # so the guess is poor
            for voxel in (4.0, 2.0, 1.0):
                pose = _aligned(scan.upright, _local_map(self._last, voxel), pose, voxel / 2)
        if len(self.times) == 1:  # only now is there a speed to deskew by
            motion = Motion(np.array([*self.times, time]), np.array([*self.poses, pose]))
            first, scan = _Scan(self._first, self.times[0], motion), _Scan(sweep, time, motion)
            self._map, self._last = _local_map(first.points), first.upright
        # The rings on the ground match best with no travel, and those on walls with no change of
        # tilt. So each gives only what the other cannot.
        pose = _aligned(scan.upright, self._map, pose, 0.2)
        step = np.linalg.inv(pose) @ _aligned(scan.flat, self._map, pose, 0.1)
        tilt = Rotation.from_rotvec(Rotation.from_matrix(step[:3, :3]).as_rotvec() * [1, 1, 0])
        pose = pose @ make_pose(tilt.as_matrix(), [0, 0, step[2, 3]])
        misses = cKDTree(self._last).query(transform(scan.anchors, pose))[0]
        if (misses < 0.5).sum() <= MIN_FIT * len(misses):
            return "the clouds do not fit those before them"
        self._map.update(scan.points, pose)
        self._last = transform(scan.upright, pose)
        self.times.append(time)
        self.poses.append(pose)
        return None


def _follow(sweeps: Iterator[RawSweep], start: int, seconds: Sequence[float]) -> Motion:
    """It begins at the first cloud, so that all parts of a drive are in one world. It begins again
    only where it is lost before the `seconds` that are wanted."""
    first = last = next(sweeps)
    track, skipped, fault = _Track(first), 0, None
    for sweep in sweeps:
        fault = track.add(sweep)
        last, skipped = (last, skipped + 1) if fault else (sweep, 0)
        if skipped > MAX_SKIPPED or last is first:
            if sweep.time > start + seconds[0] * 1e9 + (MAX_SKIPPED + 0.5) * PERIOD:
                break
            track, first, last, skipped = _Track(sweep), sweep, sweep, 0
    held = round((last.time - start) * 1e-9, 6)
    if (skipped > MAX_SKIPPED and held < seconds[1]) or (fault and last is first):
        raise InputError(
            f"odometry is lost after {held} s, where {fault}. Take the part before or beyond that "
            "place with --seconds, or give other poses with --poses"
        )
    found = Motion(np.array(track.times), np.array(track.poses))
    times = np.unique([first.time, *track.times, last.time])
    return Motion(times, np.linalg.inv(found.at(np.array([first.time]))) @ found.at(times))


def odometry(lidar: Lidar, rig: RigReader, seconds: Sequence[float], to_end: bool) -> Trajectory:
    times = times_in_names(list(lidar.files))
    stamps = PERIOD * np.arange(len(lidar.files)) if times is None else times
    names = dict(sorted(zip(stamps.tolist(), lidar.files)))
    end = np.inf if to_end else min(names) + max(seconds[1] + 1, 1) * 1e9
    clouds = [Cloud(lidar.files[name], stamp) for stamp, name in names.items() if stamp <= end]
    turn = find_level(lidar, [*names.values()][:MEASURED_FRAMES], None, False, rig.options).turn
    mounting, timing = turn @ lidar.mounting, None if times is None else rig.stated_timing(clouds)

    def follow(timing: Timing | None) -> Motion:
        sweeps = (x.read(mounting, timing, **rig.options) for x in progress(clouds, "Odometry"))
        return _follow(sweeps, clouds[0].time, seconds)

    motion = follow(timing)
    if timing and not (rig.deskew or lidar.is_raw):  # only the motion shows whether they are raw
        posed = [x for x in clouds if motion.times[0] <= x.time <= motion.times[-1]]
        timing = rig.told_apart(timing, posed, motion, mounting)
        motion = follow(timing) if timing and timing.deskewed_to else motion
    poses = motion.poses @ turn
    if times is None:
        return Trajectory(poses, [names[each] for each in motion.times], world="odometry")
    return Trajectory(poses, times=motion.times, world="odometry", smooth=poses)

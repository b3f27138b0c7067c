"""Makes one level cloud of a frame's lidars, and takes the vehicle's motion out of it."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, Collection, Mapping, NamedTuple, Sequence

import numpy as np

from ...errors import InputError, blaming
from ...io.points import read_points, unread_columns
from ...progress import note, warn, warn_unused
from ..index import Sample
from ..sweeps import chosen_rows, has_no_return
from ..trajectory import Motion
from .point_times import Timing, moved, poses_across, ring_column, state_of, time_column, timing_of
from .streams import Lidar, Streams, nearest_in_time

UNBENT = 0.03  # in metres: a sweep that the motion bends less is right, deskewed or not
USUAL_REACH = 20.0  # in metres, at which a turn is measured
TRIED_CLOUDS = 5


class RawSweep(NamedTuple):
    points: np.ndarray
    time: int  # its stamp, in nanoseconds
    mounting: np.ndarray  # into the level frame
    timing: Timing | None = None
    point_times: np.ndarray | None = None  # the values of `timing.column`

    @property
    def middle(self) -> int:
        if self.timing is None or self.point_times is None or not _has_return(self.points).any():
            return self.time
        offsets = self.timing.seen_at(self.point_times[_has_return(self.points)], self.time)
        return self.time + round((np.nanmin(offsets) + np.nanmax(offsets)) * 5e8)


class LidarSetup(NamedTuple):
    name: str
    mounting: np.ndarray  # into the level frame
    timing: Timing | None  # None if its clouds are taken as they are


class Cloud(NamedTuple):
    path: Path
    time: int

    def column(self, name: str) -> np.ndarray:
        return read_points(self.path, [name] * 3)[:, 0]

    def read(self, mounting: np.ndarray, timing: Timing | None, **options: Any) -> RawSweep:
        points = read_points(self.path, **options)
        times = self.column(timing.column) if timing and len(points) else None
        return RawSweep(points, self.time, mounting, timing, times)


def _has_return(points: np.ndarray) -> np.ndarray:
    return np.isfinite(points[:, :3]).all(1) & ~has_no_return(points)


def deskewed(sweep: RawSweep, time: int, motion: Motion | None) -> np.ndarray:
    """Where its points lie in the level frame at `time`."""
    points = np.array(sweep.points, order="F")  # in which numpy masks and moves it far faster
    is_kept = _has_return(points)
    points, offsets = chosen_rows(points, is_kept), np.zeros(is_kept.sum())
    if motion and sweep.timing and sweep.point_times is not None:
        offsets = sweep.timing.seen_at(sweep.point_times[is_kept], sweep.time)
        points, offsets = chosen_rows(points, np.isfinite(offsets)), offsets[np.isfinite(offsets)]
    knots, moves = np.zeros(1), np.eye(4)[None]
    if motion and len(points):
        knots, poses = poses_across(motion, sweep.time, offsets)
        moves = np.linalg.inv(motion.at(np.array([time]))) @ poses
    points[:, :3] = moved(points[:, :3], offsets, knots, moves @ sweep.mounting)
    return np.ascontiguousarray(points)


def _changes_nothing(mounting: np.ndarray, timing: Timing | None) -> bool:
    return (not timing or timing.deskewed_to == "stamp") and np.array_equal(mounting, np.eye(4))


def join_sweeps(sweeps: Sequence[RawSweep], motion: Motion | None) -> np.ndarray:
    """One cloud in the level frame, whose `motion` this is, at the time of the first sweep."""
    if len(sweeps) == 1 and _changes_nothing(sweeps[0].mounting, sweeps[0].timing):
        return sweeps[0].points
    clouds = [deskewed(each, sweeps[0].time, motion) for each in sweeps]
    width = max(each.shape[1] for each in clouds)
    return np.concatenate([np.pad(x, [(0, 0), (0, width - x.shape[1])]) for x in clouds])


def _read_frame(
    parts: Sequence[tuple[LidarSetup, Cloud]], motion: Motion | None, **options: Any
) -> np.ndarray:
    return join_sweeps([x.read(own.mounting, own.timing, **options) for own, x in parts], motion)


def _example_of(clouds: Sequence[Cloud]) -> Cloud:
    """A late one, since a time near 0 could be from the clock's start or from the cloud's."""
    return max(clouds[-TRIED_CLOUDS:], key=lambda each: each.path.stat().st_size)


def _clouds_of(lidar: Lidar, times: Mapping[str, int], place: object) -> dict[str, Cloud]:
    """By frame."""
    timed = None
    if not lidar.files.keys() >= times.keys():
        timed = nearest_in_time(list(times), lidar.files)
    if timed is None:
        timed = {name: (lidar.files[name], times[name]) for name in times if name in lidar.files}
    if not timed:
        raise InputError(
            f"{place} has no cloud for any frame; name each like the first lidar's, or both by "
            "their time on one clock"
        )
    warn_unused(place, "it has no cloud for these frames", [x for x in times if x not in timed])
    return {name: Cloud(*each) for name, each in timed.items()}


class RigReader(NamedTuple):
    """Finds how each lidar's clouds are to be read."""

    options: Mapping[str, Any]  # of `read_points`
    has_poses: bool
    motion: Motion | None  # of the level frame, if the poses are close enough together to show it
    deskew: bool | None  # by --deskew or --no-deskew; None leaves it to the clouds

    def _other_columns(self, example: Cloud) -> list[str]:
        """A time that --columns keeps as a feature still tells when its point was measured."""
        columns = self.options.get("columns")
        return unread_columns(example.path, columns and columns[:3])

    def told_apart(
        self, timing: Timing, clouds: Sequence[Cloud], motion: Motion, mounting: np.ndarray
    ) -> Timing | None:
        """Whether they are raw, by the clouds that were taken at the highest speed."""
        motion = Motion(motion.times, motion.poses @ mounting)
        rings = ring_column(self._other_columns(_example_of(clouds)))
        stamps = np.array([each.time for each in clouds])
        moves = np.linalg.inv(motion.at(stamps)) @ motion.at(stamps + 10**8) - np.eye(4)
        shifts = np.linalg.norm(moves[:, :3, 3], axis=1)
        if (shifts + USUAL_REACH * np.abs(moves[:, :3, :3]).max((1, 2))).max() < UNBENT:
            return None
        for cloud in (clouds[at] for at in np.argsort(-shifts)[:TRIED_CLOUDS]):
            points = read_points(cloud.path, **self.options)
            kept = np.flatnonzero(_has_return(points))
            if not len(kept):
                continue
            offsets = timing.offsets(cloud.column(timing.column)[kept], cloud.time)
            numbers = cloud.column(rings)[kept] if rings else None
            state = state_of(points[kept, :3], offsets, numbers, cloud.time, motion)
            if state:
                return timing if state == "raw" else timing._replace(deskewed_to=state)
        raise InputError(
            f"its points have times, in {timing.column!r}, but the clouds do not show whether the "
            "vehicle's motion has been taken out of them. Pass --deskew if they are as the lidar "
            "measured them, or --no-deskew if a driver has corrected them"
        )

    def stated_timing(self, clouds: Sequence[Cloud]) -> Timing | None:
        """As if the clouds were raw."""
        example = _example_of(clouds)
        column = time_column(self._other_columns(example))
        if not column or self.deskew is False or not (self.has_poses or self.deskew):
            return None
        has_return = _has_return(read_points(example.path, **self.options))
        return timing_of(column, example.column(column)[has_return], example.time)

    def _timing(self, lidar: Lidar, clouds: Sequence[Cloud]) -> Timing | None:
        timing = self.stated_timing(clouds)
        if timing and not self.motion:
            raise InputError(
                f"its points have times, in {timing.column!r}, but there are no timed poses "
                "within 2 s of each other to take the vehicle's motion out by. Give such poses, "
                "or pass --no-deskew to take the clouds as they are"
            )
        if not (timing and self.motion) or self.deskew or lidar.is_raw:
            return timing
        return self.told_apart(timing, clouds, self.motion, lidar.mounting)

    def setup(
        self, lidar: Lidar, clouds: Sequence[Cloud], place: object
    ) -> tuple[LidarSetup, bool]:
        """Also gives whether its points have times."""
        example = _example_of(clouds)
        unread = unread_columns(example.path, self.options.get("columns"))
        with blaming(place):
            timing = self._timing(lidar, clouds)
        if timing:
            unread = [each for each in unread if each != timing.column]
            note(f"{place}: {_described(timing)}")
        warn_unused(place, "these columns are not used, unless --columns names them", unread)
        has_times = bool(time_column(self._other_columns(example)))
        return LidarSetup(lidar.name, lidar.mounting, timing), has_times


def _described(timing: Timing) -> str:
    said = f"the vehicle's motion is taken out by {timing.column!r}"
    if timing.deskewed_to:
        said = f"the clouds are deskewed already, to the {timing.deskewed_to} of each sweep"
    if timing.counts_from == "elsewhere":
        said += "; the points have a clock of their own, so a cloud's time is its first point's"
    return said


def join_lidars(
    root: Path,
    frames: Sequence[Sample],
    times: Mapping[str, int],
    unposed: Collection[str],
    streams: Streams,
    rig: RigReader,
) -> tuple[list[LidarSetup], bool | None]:
    """Gives a source to each frame whose cloud is not just its file.

    Also gives whether the motion is out of the clouds, or None if that is not known.
    """
    setups, by_lidar, is_left_in = [], [], False
    for lidar in streams.lidars:
        place = f"{root}: {lidar.name}" if lidar.name else root
        clouds = _clouds_of(lidar, times, place)
        posed = [cloud for name, cloud in clouds.items() if name not in unposed]
        setup, has_times = rig.setup(lidar, posed or list(clouds.values()), place)
        setups.append(setup)
        by_lidar.append(clouds)
        is_left_in |= has_times and not rig.has_poses and rig.deskew is None
    is_timed = any(each.timing for each in setups)
    if rig.deskew and not is_timed:
        raise InputError(f"{root}: --deskew needs a time for each point, but the clouds have none")
    is_staggered = any(x.time != times[name] for own in by_lidar[1:] for name, x in own.items())
    if is_staggered and not rig.motion and rig.has_poses and rig.deskew is None:
        raise InputError(
            f"{root}: the lidars have times of their own, but there are no timed poses within 2 s "
            "of each other to bring them together by. Give such poses, or pass --no-deskew"
        )
    if not rig.has_poses and (is_left_in or is_staggered):
        warn(f"{root}: there are no timed poses, so any motion of the vehicle stays in the clouds.")
    for sample in frames if setups else ():
        name = sample.token
        parts = [(x, clouds[name]) for x, clouds in zip(setups, by_lidar) if name in clouds]
        first, cloud = parts[0]
        if streams.scratch:
            sample.frame.points = f"{first.name.strip('/')}/{name}"
        if streams.scratch or parts[1:] or not _changes_nothing(first.mounting, first.timing):
            near = rig.motion.around(cloud.time) if rig.motion and name not in unposed else None
            sample.frame.source = functools.partial(_read_frame, parts, near)
    return setups, False if is_left_in else is_timed or None

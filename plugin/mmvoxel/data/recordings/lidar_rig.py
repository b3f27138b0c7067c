"""Makes one cloud of a frame's lidars, and takes the vehicle's motion out of it."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, Collection, NamedTuple, Sequence

import numpy as np

from ...errors import InputError
from ...io.column_names import plain_name
from ...io.points import read_points, unread_columns
from ...io.times import TIME_UNITS, times_in_names
from ...progress import note, warn, warn_unused
from ..index import Sample
from ..sweeps import has_no_return
from ..trajectory import Motion
from .streams import Lidar, Streams, nearest_in_time

TIME_COLUMNS = ("t", "time", "timestamp", "offsettime", "timeoffset")  # as `plain_name` has them
SWEEP_SECONDS = (0.005, 0.3)  # units are a thousand apart, so at most one gives such a span
MAX_OFFSET = 0.5  # in seconds, from a cloud's time to one of its points'
KNOTS = 33  # poses across a sweep, between which points move in a straight line


class _Clock(NamedTuple):
    """How one lidar gives its points' times."""

    column: str
    unit: float
    is_absolute: bool

    def offsets(self, path: Path, stamp: int) -> np.ndarray:
        """In seconds from the cloud's own time."""
        times = read_points(path, [self.column] * 3)[:, 0].astype(np.float64) * self.unit
        return times - stamp * 1e-9 if self.is_absolute else times


class _Part(NamedTuple):
    path: Path
    mounting: np.ndarray
    time: int
    clock: _Clock | None


def _has_return(points: np.ndarray) -> np.ndarray:
    return np.isfinite(points[:, :3]).all(1) & ~has_no_return(points)


def _clock_of(path: Path, stamp: int, column: str, options: dict[str, Any]) -> _Clock | None:
    values = _Clock(column, 1, False).offsets(path, 0)[_has_return(read_points(path, **options))]
    span = np.ptp(values) if len(values) else 0
    units = (x for x in TIME_UNITS.values() if SWEEP_SECONDS[0] <= span * x <= SWEEP_SECONDS[1])
    for unit in units:
        relative, absolute = (np.abs(values * unit - x).max() for x in (0, stamp * 1e-9))
        if min(relative, absolute) <= MAX_OFFSET:
            return _Clock(column, unit, bool(absolute < relative))
    if span:
        warn(
            f"{path}: the column {column!r} runs from {values.min():.10g} to {values.max():.10g}, "
            f"which in no unit is one sweep at {stamp * 1e-9:.3f} s, so the vehicle's motion "
            "is not taken out."
        )
    return None


def _deskewed(points: np.ndarray, part: _Part, time: int, motion: Motion | None) -> np.ndarray:
    """Where they lie in the sensor's frame at the frame's time."""
    is_kept = _has_return(points)
    points, moves, offsets = points[is_kept], part.mounting[None], np.zeros(is_kept.sum())
    if part.clock and len(points):
        offsets = part.clock.offsets(part.path, part.time)[is_kept]
    if not (np.abs(offsets) <= MAX_OFFSET).all():
        raise InputError(
            f"{part.path} has a point {np.abs(offsets).max():g} s from its cloud's time; mend its "
            "times, or pass --no-deskew"
        )
    knots = np.zeros(1)
    if motion and len(points):
        knots = np.unique(np.linspace(offsets.min(), offsets.max(), KNOTS))
        wanted = np.append(time, part.time + (knots * 1e9).round().astype(np.int64))
        now, *then = motion.at(wanted)
        moves = np.linalg.inv(now) @ np.array(then) @ part.mounting
    x, y, z = points[:, :3].T.astype(np.float64)
    for axis in range(3):
        a, b, c, shift = (np.interp(offsets, knots, each) for each in moves[:, axis].T)
        points[:, axis] = a * x + b * y + c * z + shift
    return points


def _is_as_saved(parts: Sequence[_Part]) -> bool:
    return len(parts) == 1 and not parts[0].clock and np.array_equal(parts[0].mounting, np.eye(4))


def _merged(parts: Sequence[_Part], motion: Motion | None, **options: Any) -> np.ndarray:
    clouds = [read_points(part.path, **options) for part in parts]
    if _is_as_saved(parts):
        return clouds[0]
    clouds = [_deskewed(x, part, parts[0].time, motion) for x, part in zip(clouds, parts)]
    width = max(each.shape[1] for each in clouds)
    return np.concatenate([np.pad(x, [(0, 0), (0, width - x.shape[1])]) for x in clouds])


def _parts_of(
    lidar: Lidar, times: dict[str, int], root: Path, options: dict[str, Any], deskews: bool | None
) -> dict[str, _Part]:
    """By frame. `deskews` is None if it is wanted, but the poses are too few."""
    timed = None
    if not lidar.files.keys() >= times.keys():
        timed = nearest_in_time(list(times), lidar.files)
    if timed is None:
        timed = {name: (lidar.files[name], times[name]) for name in times if name in lidar.files}
    place = f"{root}: {lidar.name}" if lidar.name else root
    if not timed:
        raise InputError(
            f"{place} has no cloud for any frame; name each like the first lidar's, or both by "
            "their time on one clock"
        )
    warn_unused(place, "it has no cloud for these frames", [x for x in times if x not in timed])
    # A late one, since a time near 0 could be from the clock's start or from the cloud's.
    path, stamp = max(list(timed.values())[-5:], key=lambda each: each[0].stat().st_size)
    unread, clock = unread_columns(path, options.get("columns")), None
    column = next((each for each in unread if plain_name(each) in TIME_COLUMNS), None)
    if column and deskews:
        clock = _clock_of(path, stamp, column, options)
    elif column and deskews is None:
        warn(
            f"{place}: its points have times, but there are no timed poses within 2 s of each "
            "other, so the vehicle's motion is not taken out."
        )
    if clock:
        unread.remove(clock.column)
        note(
            f"{place}: the vehicle's motion is taken out by {column!r}, unless --no-deskew is given"
        )
    warn_unused(place, "these columns are not used, unless --columns names them", unread)
    return {name: _Part(path, lidar.mounting, time, clock) for name, (path, time) in timed.items()}


def join_lidars(
    root: Path,
    frames: Sequence[Sample],
    unposed: Collection[str],
    streams: Streams,
    motion: Motion | None,
    options: dict[str, Any],
    no_deskew: bool,
) -> None:
    """Gives a source to each frame whose cloud is not just its file. `options` are the reader's."""
    names, lidars = [each.token for each in frames], streams.lidars
    own_times = times_in_names(names)
    stamps = np.array([each.frame.timestamp for each in frames])
    if motion is None and own_times is None and (np.diff(stamps) > 0).all():
        motion = Motion(stamps, np.array([each.frame.pose for each in frames]))
    if motion and not motion.is_dense:
        motion = None
    times = dict(zip(names, (stamps if own_times is None else own_times).tolist()))
    deskews = False if no_deskew else bool(motion) or None
    by_lidar = [_parts_of(lidar, times, root, options, deskews) for lidar in lidars]
    if not motion and any(x.time != times[name] for own in by_lidar[1:] for name, x in own.items()):
        warn(
            f"{root}: the lidars have times of their own, but there are no poses within 2 s of "
            "each other, so the vehicle's motion between them is not allowed for."
        )
    for sample in frames if lidars else ():
        parts = [each[sample.token] for each in by_lidar if sample.token in each]
        if streams.scratch:
            sample.frame.points = f"{lidars[0].name.strip('/')}/{sample.token}"
        if streams.scratch or not _is_as_saved(parts):
            near = motion.around(parts[0].time) if motion and sample.token not in unposed else None
            sample.frame.source = functools.partial(_merged, parts, near)

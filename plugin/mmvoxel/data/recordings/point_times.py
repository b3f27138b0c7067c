"""When each point of a sweep was measured, and whether the motion since then is still in it."""

from __future__ import annotations

from typing import Iterable, NamedTuple

import numpy as np

from ...errors import InputError
from ...io.column_names import plain_name
from ...io.times import TIME_UNITS
from ..trajectory import Motion

# In order of preference, as `plain_name` has them.
TIME_COLUMNS = (
    *("t", "time", "timestamp", "offsettime", "timeoffset", "timestamps", "times", "ts"),
    *("stamp", "pointtime", "pointtimeoffset", "reltime", "relativetime", "gpstime"),
)
RING_COLUMNS = ("ring", "channel", "lasernumber", "laserid", "ringid", "beam")
SWEEP_SECONDS = (0.005, 0.3)  # units are a thousand apart, so at most one gives such a span
MAX_OFFSET = 0.5  # in seconds, from a cloud's time to one of its points'
KNOTS = 33  # poses across a sweep, between which points move in a straight line
MAX_BEAM_OFFSET = 0.25  # in metres, from a lidar's origin to where a beam starts
CLEARLY = 3  # times sharper than the other readings


def _first_of(wanted: Iterable[str], names: Iterable[str]) -> str | None:
    by_plain_name = {plain_name(name): name for name in names}
    return next((by_plain_name[each] for each in wanted if each in by_plain_name), None)


def time_column(names: Iterable[str]) -> str | None:
    return _first_of(TIME_COLUMNS, names)


def ring_column(names: Iterable[str]) -> str | None:
    return _first_of(RING_COLUMNS, names)


def _moments(offsets: np.ndarray) -> dict[str, float]:
    """Those that drivers deskew a cloud to, in seconds from its stamp."""
    start, end = np.nanmin(offsets), np.nanmax(offsets)
    return {"stamp": 0.0, "start": start, "middle": (start + end) / 2, "end": end}


class Timing(NamedTuple):
    """How one lidar gives its points' times."""

    column: str
    unit: float  # in seconds
    counts_from: str  # "stamp", the stamp's "epoch", or "elsewhere", on a clock of the lidar's own
    deskewed_to: str | None = None  # by the driver: "stamp", "start", "middle" or "end"

    def offsets(self, values: np.ndarray, stamp: int) -> np.ndarray:
        """In seconds from the cloud's stamp. A time that is not of this sweep gives NaN."""
        seconds = values.astype(np.float64) * self.unit
        is_sound = np.isfinite(seconds)
        if is_sound.any():
            is_sound &= np.abs(seconds - np.median(seconds[is_sound])) <= SWEEP_SECONDS[1]
        if self.counts_from == "epoch":
            seconds -= stamp * 1e-9
        elif self.counts_from == "elsewhere" and is_sound.any():
            seconds -= seconds[is_sound].min()
        is_sound &= np.abs(seconds) <= MAX_OFFSET
        if is_sound.sum() < 0.9 * len(seconds) - 1:
            raise InputError(
                f"{(~is_sound).sum():,} of the {len(seconds):,} points of the cloud at "
                f"{stamp * 1e-9:.3f} s have a {self.column!r} that is not of that sweep; mend "
                "their times, or pass --no-deskew"
            )
        return np.where(is_sound, seconds, np.nan)

    def seen_at(self, values: np.ndarray, stamp: int) -> np.ndarray:
        """As `offsets`, but of the pose that each point's coordinates refer to."""
        offsets = self.offsets(values, stamp)
        if self.deskewed_to is None or np.isnan(offsets).all():
            return offsets
        return np.full(len(offsets), _moments(offsets)[self.deskewed_to])


def timing_of(column: str, values: np.ndarray, stamp: int) -> Timing | None:
    """From one cloud's times. None if its points all have the same."""
    values = values[np.isfinite(values)].astype(np.float64)
    low, middle, high = np.quantile(values, [0.05, 0.5, 0.95]) if len(values) else np.zeros(3)
    if low == high:
        return None
    for unit in TIME_UNITS.values():
        if SWEEP_SECONDS[0] <= (high - low) / 0.9 * unit <= SWEEP_SECONDS[1]:
            apart = {"stamp": abs(middle * unit), "epoch": abs(middle * unit - stamp * 1e-9)}
            nearest = min(apart, key=apart.__getitem__)
            return Timing(column, unit, nearest if apart[nearest] <= MAX_OFFSET else "elsewhere")
    raise InputError(
        f"the column {column!r} runs from {values.min():.10g} to {values.max():.10g}, which in no "
        "unit is one sweep, so the vehicle's motion cannot be taken out; mend it, or pass "
        "--no-deskew to take the clouds as they are"
    )


def poses_across(motion: Motion, stamp: int, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some offsets that span these, and the poses at them."""
    knots = np.unique(np.linspace(offsets.min(), offsets.max(), KNOTS))
    return knots, motion.at(stamp + (knots * 1e9).round().astype(np.int64))


def moved(xyz: np.ndarray, offsets: np.ndarray, knots: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Each point by the move at its own time."""
    x, y, z = xyz.T.astype(np.float64)
    rows = ([np.interp(offsets, knots, each) for each in moves[:, axis].T] for axis in range(3))
    return np.array([a * x + b * y + c * z + shift for a, b, c, shift in rows]).T


def _blur(xyz: np.ndarray, rings: np.ndarray | None) -> float:
    """How far the points are from lying on cones around z, as those of a spinning lidar do."""
    nearness = 1 / np.hypot(xyz[:, 0], xyz[:, 1]).clip(min=0.01)
    slopes = xyz[:, 2] * nearness
    if rings is None:  # among sharp rings, a point has many neighbours of just its own slope
        slopes, apart = np.sort(slopes), len(slopes) // 512 + 1
        return float(np.median(slopes[apart:] - slopes[:-apart])) + 1e-9
    rings = np.unique(rings, return_inverse=True)[1]

    def ring_mean(values: np.ndarray) -> np.ndarray:
        return (np.bincount(rings, values) / np.bincount(rings))[rings]

    slopes, nearness = slopes - ring_mean(slopes), nearness - ring_mean(nearness)
    heights = ring_mean(slopes * nearness) / (ring_mean(nearness**2) + 1e-12)
    misses = slopes - heights.clip(-MAX_BEAM_OFFSET, MAX_BEAM_OFFSET) * nearness
    return float(np.median(np.abs(misses))) + 1e-6


def state_of(
    xyz: np.ndarray, offsets: np.ndarray, rings: np.ndarray | None, stamp: int, motion: Motion
) -> str | None:
    """Gives "raw", or the moment that the cloud is deskewed to, or None if it does not show.

    Deskewing blurs a lidar's rings, and undoing it sharpens them again. `motion` is the lidar's.
    """
    # Moving along the ground leaves a level beam's slope as it is, so those show nothing.
    telling = np.flatnonzero(np.isfinite(offsets) & (np.abs(xyz[:, 2]) > MAX_BEAM_OFFSET))
    if len(telling) < 200:
        return None
    moments = _moments(offsets)
    picked = np.random.default_rng(0).permutation(telling)[:20_000]
    xyz, offsets, rings = xyz[picked], offsets[picked], None if rings is None else rings[picked]
    knots, poses = poses_across(motion, stamp, offsets)
    raw, blurs = _blur(xyz.astype(np.float64), rings), {}
    for name, offset in moments.items():
        undoing = np.linalg.inv(poses) @ motion.at(np.array([stamp + round(offset * 1e9)]))
        blurs[name] = _blur(moved(xyz, offsets, knots, undoing), rings)
    best = min(blurs, key=blurs.__getitem__)
    if raw * CLEARLY < blurs[best]:
        return "raw"
    others = [blurs[name] for name in blurs if abs(moments[name] - moments[best]) > 0.02]
    if blurs[best] * CLEARLY < min([raw, *others]):
        return "stamp" if abs(moments[best]) < 0.001 else best
    return None

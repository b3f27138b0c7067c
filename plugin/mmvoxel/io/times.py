"""Times in file names and in tables, whose unit is seldom stated."""

from __future__ import annotations

import re
from typing import Sequence

import numpy as np

from ..errors import InputError

TIME_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
LATEST = 9.2e9  # in seconds, which int64 nanoseconds hold
LONGEST_STEP = 5.0  # in seconds, between the frames or poses of a recording
_UNIX_TIMES = (9e8, 4e9)  # from 1998 to 2096
# After any prefix: seconds with a fraction, seconds_nanoseconds, or a whole number.
_TIME_IN_NAME = re.compile(r"\D*(\d{1,20})(?:\.(\d{1,12})|[_-](\d{9}))?")


def _unit_of(values: np.ndarray) -> float:
    """The one in which these are dates, or else the first in which they are steps of a drive."""
    steps = np.diff(np.unique(values))
    step, latest = np.median(steps) if len(steps) else 0, np.abs(values).max(initial=0)
    possible = [unit for unit in TIME_UNITS.values() if latest * unit <= LATEST]
    sane = [unit for unit in possible if step * unit < 1e4]
    dates = [x for x in sane if x == 1 or _UNIX_TIMES[0] < latest * x < _UNIX_TIMES[1]]
    return (dates or [x for x in sane if step * x <= LONGEST_STEP] or possible or [1.0])[0]


def as_nanoseconds(values: np.ndarray, unit: float | None = None) -> np.ndarray:
    seconds = values * (unit or _unit_of(values))
    if np.abs(seconds).max(initial=0) > LATEST:
        raise InputError(
            f"the timestamp {values[np.abs(values).argmax()]:g} is beyond the limit of "
            f"{LATEST:g} seconds; check its unit"
        )
    return np.round(seconds * 1e9).astype(np.int64)


def times_in_names(names: Sequence[str]) -> np.ndarray | None:
    """In nanoseconds. None unless every name is a time, which a frame's number is not."""
    found = [match for match in map(_TIME_IN_NAME.fullmatch, names) if match]
    if not found or len(found) < len(names):
        return None
    values = np.array([float(f"{each[1]}.{each[2] or each[3] or 0}") for each in found])
    is_count = not any(each[2] or each[3] for each in found) and values.max() < 1e7
    if is_count or values.max() * 1e-9 > LATEST:
        return None
    times = as_nanoseconds(values)
    # As in run3_000000017, or a date's digits, which would be faster than any sensor.
    return None if len(times) > 1 and np.median(np.diff(np.sort(times))) < 1e6 else times

"""Chooses a file's columns by name, and holds the limits that every format shares."""

from __future__ import annotations

from typing import Callable, List, Optional, Sequence

import numpy as np

from ...errors import InputError
from ..column_names import find_column

MAX_POINTS = 250_000_000
MAX_COLUMNS = 1024

# Takes a file's column names, each None if it has none, and returns the positions to read.
Chooser = Callable[[Sequence[Optional[str]]], List[int]]


def _position_of(wanted: str | int, names: Sequence[str | None]) -> int:
    found = find_column(wanted, names) if isinstance(wanted, str) else None
    if found is None and str(wanted).isdecimal() and int(wanted) < len(names):
        found = int(wanted)
    if found is None:
        have = (
            f"the columns are {list(names)!s:.300}" if any(names) else "the columns have no names"
        )
        raise InputError(
            f"there is no column {wanted!r}: {have}. Choose x, y, z and intensity with --columns "
            f"(`columns` in Python), by name or by position from 0 to {len(names) - 1}"
        )
    return found


def choose_columns(wanted: Sequence[str | int] | None, names: Sequence[str | None]) -> list[int]:
    if not 3 <= len(names) <= MAX_COLUMNS:
        raise InputError(
            f"a point has {len(names):,} columns, but needs 3 to {MAX_COLUMNS:,}; save one point "
            "a row, with x, y and z"
        )
    if wanted is None:
        if not any(names):
            return list(range(len(names)))
        has_intensity = find_column("intensity", names) is not None
        wanted = ["x", "y", "z", "intensity"] if has_intensity else ["x", "y", "z"]
    if isinstance(wanted, str) or len(wanted) < 3:
        raise InputError(f"columns is {wanted!r}, but it must list x, y and z, then any others")
    return [_position_of(each, names) for each in wanted]


def check_point_count(count: int) -> None:
    if not 0 <= count <= MAX_POINTS:
        raise InputError(f"it declares {count:,} points, but the limit is {MAX_POINTS:,}; split it")


def check_room(count: int, point_bytes: int, available: int) -> None:
    """Call this before allocating for `count` points."""
    if count * point_bytes > available:
        raise InputError(
            f"the header claims {count:,} points, but the data ends after "
            f"{max(available, 0) // point_bytes:,}; the file is truncated, so copy it again"
        )
    check_point_count(count)


def stack(columns: Sequence[np.ndarray]) -> np.ndarray:
    for column in columns:
        if column.dtype.kind not in "biuf" or column.ndim != 1:
            raise InputError(f"a chosen column holds {column.dtype}, and not one number a point")
    with np.errstate(invalid="ignore"):
        return np.column_stack(columns)

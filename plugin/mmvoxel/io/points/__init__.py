"""Reads point files. docs/point-files.md lists the formats and the limits."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Callable, Mapping, Sequence

import numpy as np

from ...errors import InputError
from ...extras import naming_extras
from ..files import check_file
from . import libraries, pcd, ply, raw
from .columns import Chooser, choose_columns, stack
from .raw import PointLayoutWarning

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

__all__ = ["PointLayoutWarning", "find_point_files", "read_fields", "read_points", "unread_columns"]

_READERS: dict[str, Callable[[Path, Chooser], np.ndarray]] = {
    ".npy": libraries.read_npy,
    ".pcd": pcd.read,
    ".ply": ply.read,
    ".feather": libraries.read_feather,
    ".las": libraries.read_las,
    ".laz": libraries.read_las,
    ".csv": libraries.read_table,
    ".txt": libraries.read_table,
    ".xyz": libraries.read_table,
}
SUFFIXES = (".bin", *_READERS)
NOT_POINTS = re.compile(
    r"poses|times|calib|notes|(readme|licen[cs]e|notice)([\W_].*)?", re.IGNORECASE
)

# Up to here, float32 resolves a millimetre.
LARGEST_ROUNDED = 8192


class NoPointFilesError(InputError):
    """A folder holds no point file."""


def natural_order(path: Path) -> list[str]:
    return [part.zfill(30) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]


def find_point_files(*paths: Path) -> list[Path]:
    """Each file, and the point files in each folder, with 2 before 10."""
    files = []
    for path in paths:
        inside = [
            each
            for each in (path.glob("[!.]*") if path.is_dir() else ())
            if each.suffix.lower() in SUFFIXES
            and each.is_file()
            and not NOT_POINTS.fullmatch(each.stem)
        ]
        if path.is_dir() and not inside:
            raise NoPointFilesError(
                f"{path} has no point files; their suffixes are {' '.join(SUFFIXES)}"
            )
        files += sorted(inside, key=natural_order) or [path]
    return files


def _as_floats(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = np.ascontiguousarray(values, dtype=np.float32)
        if np.can_cast(values.dtype, np.float32):
            return narrow
        loses_digits = (np.abs(values) > LARGEST_ROUNDED) & (narrow != values)
    return np.ascontiguousarray(values, dtype=np.float64) if loses_digits.any() else narrow


def read_points(
    path: str | os.PathLike[str],
    columns: Sequence[str | int] | None = None,
    load_dim: int | None = None,
    dtype: DTypeLike | None = None,
) -> np.ndarray:
    """A point file as an (N, C) array with x, y, z first, in the file's order, NaN included.

    It is float32, or float64 where float32 would round large values such as map coordinates.

    Args:
        path: a .bin, .npy, .pcd, .ply, .feather, .las, .laz, .csv, .txt or .xyz file.
        columns: the columns to return, by name or by position from 0. The default is x, y, z and
            any intensity; or every column, if the file names none.
        load_dim: the values a point in a .bin file.
        dtype: their type, such as "float32". For mixed fields it is a record: "4f4,u4,3u2", or
            anything else that `numpy.dtype` takes. Either option may be left out if the values
            allow only one reading.

    Example:
        >>> from pathlib import Path
        >>> from mmvoxel import read_points
        >>> _ = Path("scan.csv").write_text("intensity,x,y,z\\n9,1,2,3")
        >>> read_points("scan.csv").tolist()
        [[1.0, 2.0, 3.0, 9.0]]
    """
    return read_like(None, Path(path), columns, load_dim, dtype)


def read_like(
    known: raw.KnownLayout | None,
    path: Path,
    columns: Sequence[str | int] | None = None,
    load_dim: int | None = None,
    dtype: DTypeLike | None = None,
) -> np.ndarray:
    """`read_points`, for one of many files that have the same options."""
    suffix = path.suffix.lower()
    check_file(path)
    if suffix not in SUFFIXES:
        raise InputError(
            f"{path} has the suffix {suffix!r}, but mmvoxel reads {' '.join(SUFFIXES)}"
        )
    read = _READERS.get(suffix) or functools.partial(
        raw.read, load_dim=load_dim, dtype=dtype, known=known
    )
    try:
        with naming_extras():
            return _as_floats(read(path, functools.partial(choose_columns, columns)))
    except ValueError as error:
        kind = raw.LayoutError if isinstance(error, raw.LayoutError) else InputError
        raise kind(f"{path}: {error}") from None


def read_fields(
    fields: Mapping[str, np.ndarray], columns: Sequence[str | int] | None = None
) -> np.ndarray:
    """`read_points`, of named columns in memory. The result is a copy."""
    names = list(fields)
    return _as_floats(stack([fields[names[at]] for at in choose_columns(columns, names)]))


def unread_columns(path: Path, columns: Sequence[str | int] | None) -> list[str]:
    """The named columns that `read_points` leaves out. A faulty file is for that to report."""
    unread: list[str] = []

    def choose(names: Sequence[str | None]) -> list[int]:
        chosen = choose_columns(columns, names)
        unread[:] = [name for at, name in enumerate(names) if name and at not in chosen]
        return chosen

    if path.suffix.lower() in _READERS:
        with contextlib.suppress(ValueError, OSError, ModuleNotFoundError):
            check_file(path)
            _READERS[path.suffix.lower()](path, choose)
    return unread

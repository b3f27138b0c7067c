"""Raw .bin files. They do not say what they hold, so that is checked against their values."""

from __future__ import annotations

import mmap
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...checks import as_cap
from ...errors import InputError
from . import raw_layout
from .columns import MAX_COLUMNS, Chooser, check_point_count, stack
from .raw_layout import DTYPES, Layout

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

USUAL_WIDTHS = (4, 5, 3, 6)
_RECORD_EXAMPLE = "such as --dtype 4f4,u4,3u2 for 4 float32, a uint32 and 3 uint16"


class PointLayoutWarning(UserWarning):
    """A .bin file's values do not look like points of the given width or type."""


class LayoutError(InputError):
    """A .bin file does not fit the given width, or shows none."""


def _as_dtype(dtype: Any) -> np.dtype[Any]:
    """One type of number, or a record of them. JSON has made lists of a record's tuples."""
    try:
        is_list = isinstance(dtype, (list, tuple))
        found = np.dtype([tuple(field) for field in dtype] if is_list else dtype)
        kinds = [found[name].base for name in found.names or ()] or [found]
    except (TypeError, ValueError, SyntaxError):
        kinds = []
    is_sound = all(each.kind in "iufV" and not each.names for each in kinds)
    if not (is_sound and any(each.kind != "V" for each in kinds)):
        raise InputError(
            f"dtype is {dtype!r}, but it must be one of {', '.join(sorted(DTYPES))}, an integer "
            f"type, or a record of numpy's types, {_RECORD_EXAMPLE}"
        )
    return found


def _bytes_of(path: Path) -> np.ndarray:
    if not path.stat().st_size:
        return np.empty(0, np.uint8)
    with open(path, "rb") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


def _mixed_record(data: np.ndarray) -> str:
    """A remark, if the bytes repeat as no table of one float type would."""
    size = raw_layout.record_bytes(data)
    if not size or size < 6 or len(data) % size:
        return ""
    return (
        f"Its bytes repeat every {size}, so a point may mix types; give them as a record, "
        f"{_RECORD_EXAMPLE}"
    )


def _unknown(data: np.ndarray, readings: list[Layout]) -> LayoutError:
    if readings:
        choices = ", or ".join(layout.flags() for layout in readings)
        return LayoutError(f"its values can be read in more than one way; pass {choices}")
    return LayoutError(
        "its values do not show how many columns a point has, or of which type; pass --load-dim "
        "(`load_dim` in Python), such as 4 for KITTI or 5 for nuScenes, and --dtype unless it is "
        f"float32. {_mixed_record(data)}".strip()
    )


def _misfit(data: np.ndarray, layout: Layout, readings: list[Layout]) -> InputError:
    size, mixed = len(data), "" if readings else _mixed_record(data)
    fault = f"its {size:,} bytes are not a whole number of points with {layout}"
    if mixed:
        return LayoutError(f"{fault}. {mixed}")
    for guess in readings or [Layout(layout.dtype, width) for width in USUAL_WIDTHS]:
        if size % guess.point_bytes == 0:
            return LayoutError(f"{fault}. It probably has {guess}; use {guess.flags(layout)}")
    cut = readings[0] if readings else layout
    return InputError(
        f"{fault}. It ends in the middle of point {size // cut.point_bytes + 1:,} of {cut}, so it "
        f"is truncated{'' if readings else ' or has another layout'}; copy it again"
    )


def _doubt(data: np.ndarray, layout: Layout, readings: list[Layout], is_given: bool) -> str:
    others = [each for each in readings if len(data) % each.point_bytes == 0]
    if others and layout not in others:
        return f"its values look like {others[0]}; use {others[0].flags(layout)}"
    if layout.dtype not in DTYPES:
        return ""
    if not raw_layout.has_coordinates(data, layout):
        return f"its first three do not look like x, y and z. {_mixed_record(data)}".strip()
    odd = [] if is_given else raw_layout.odd_columns(data, layout)
    if not odd:
        return ""
    return (
        f"column {odd[0]}, counting from 0, seems to be of another type. Give a point's types as a "
        f"record, {_RECORD_EXAMPLE}; or if this is right, pass {layout.flags()}"
    )


def _settle(data: np.ndarray, load_dim: int | None, kind: np.dtype | None) -> tuple[Layout, str]:
    """The given layout, completed by the only one that the values allow, and any doubt of it."""
    dtype = None
    if kind is not None:
        dtype = kind.name if kind.isnative else kind.str
    layout = Layout(dtype or DTYPES[0], load_dim or USUAL_WIDTHS[0])
    if not len(data):
        return layout, ""
    is_given = bool(load_dim and dtype)
    is_whole = len(data) % layout.point_bytes == 0
    if is_given and is_whole and (dtype not in DTYPES or raw_layout.fits(data, layout)):
        return layout, ""
    readings = raw_layout.readings(data)
    agreeing = [x for x in readings if load_dim in (None, x.width) and dtype in (None, x.dtype)]
    if len(agreeing) == 1:
        layout = agreeing[0]
    elif not load_dim:
        if not (dtype and len(readings) == 1):
            raise _unknown(data, agreeing)
        layout = Layout(dtype, readings[0].width)
    elif len(readings) == 1 and not dtype:
        layout = Layout(readings[0].dtype, load_dim)
    if len(data) % layout.point_bytes:
        raise _misfit(data, layout, readings)
    return layout, _doubt(data, layout, readings, is_given)


class KnownLayout:
    """Of one dataset's files. Only a file that is unlike the last sound one is examined again."""

    def __init__(self) -> None:
        self._last: tuple[Layout, np.ndarray] | None = None

    def of(self, data: np.ndarray) -> Layout | None:
        if not self._last or len(data) % self._last[0].point_bytes:
            return None
        layout, known = self._last
        profile = raw_layout.column_profile(data, layout)
        return layout if profile is not None and raw_layout.are_alike(profile, known) else None

    def learn(self, data: np.ndarray, layout: Layout) -> None:
        profile = raw_layout.column_profile(data, layout) if layout.dtype in DTYPES else None
        if profile is not None:
            self._last = layout, profile


def _checked_options(load_dim: int | None, dtype: DTypeLike | None) -> np.dtype[Any] | None:
    if load_dim is not None and not 3 <= as_cap("load_dim", load_dim, False) <= MAX_COLUMNS:
        raise InputError(f"load_dim is {load_dim}, but a point needs 3 to {MAX_COLUMNS:,} columns")
    return None if dtype is None else _as_dtype(dtype)


def layout_options(path: Path, load_dim: int | None, dtype: DTypeLike | None) -> dict[str, Any]:
    """How `read` takes this file, as options that JSON can hold."""
    kind = _checked_options(load_dim, dtype)
    if kind is not None and kind.names:
        return {"dtype": dtype if isinstance(dtype, str) else kind.descr}
    layout, _ = _settle(_bytes_of(path), load_dim, kind)  # reading the file warns of a doubt
    return {"load_dim": layout.width, "dtype": layout.dtype}


def _read_records(
    path: Path, data: np.ndarray, choose: Chooser, load_dim: int | None, record: np.dtype[Any]
) -> np.ndarray:
    if len(data) % record.itemsize:
        raise LayoutError(
            f"its {len(data):,} bytes are not a whole number of records of {record.itemsize} "
            f"bytes, so it is truncated or has other fields. {_mixed_record(data)}".strip()
        )
    check_point_count(len(data) // record.itemsize)
    rows, names = data.view(record), []
    columns: list[np.ndarray] = []
    for at, name in enumerate(record.names or ()):
        if record[name].base.kind != "V":  # which is padding
            field = rows[name].reshape(len(rows), int(np.prod(record[name].shape)))
            columns.extend(field.T)
            names += [None if name == f"f{at}" or field.shape[1] > 1 else name] * field.shape[1]
    if load_dim not in (None, len(names)):
        raise InputError(
            f"load_dim is {load_dim}, but dtype has {len(names)} columns; leave it out"
        )
    size = raw_layout.record_bytes(data)
    if size and record.itemsize % size:
        message = f"{path} is being read with records of {record.itemsize} bytes, but its bytes "
        warnings.warn(f"{message}repeat every {size}", PointLayoutWarning, stacklevel=5)
    return stack([columns[at] for at in choose(names)])


def read(
    path: Path,
    choose: Chooser,
    load_dim: int | None,
    dtype: DTypeLike | None,
    known: KnownLayout | None,
) -> np.ndarray:
    kind, data = _checked_options(load_dim, dtype), _bytes_of(path)
    if kind is not None and kind.names:
        return _read_records(path, data, choose, load_dim, kind)
    layout = known.of(data) if known else None
    if not layout:
        layout, doubt = _settle(data, load_dim, kind)
        if doubt:
            message = f"{path} is being read with {layout}, but {doubt}"
            warnings.warn(message, PointLayoutWarning, stacklevel=4)
        elif known and load_dim:
            known.learn(data, layout)
    check_point_count(len(data) // layout.point_bytes)
    rows, chosen = data.view(layout.dtype).reshape(-1, layout.width), choose([None] * layout.width)
    return rows.copy() if chosen == list(range(layout.width)) else rows.take(chosen, 1)

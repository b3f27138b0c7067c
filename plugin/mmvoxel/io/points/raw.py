"""Raw .bin files. They do not say what they hold, so that is checked against their values."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...checks import as_cap
from ...errors import InputError
from .columns import MAX_COLUMNS, Chooser, check_point_count

DTYPES = ("float32", "float64", "float16")  # in the order in which they are tried
USUAL_WIDTHS = (4, 5, 3, 6)
WIDEST_GUESS = 16
WINDOWS, WINDOW_VALUES = 4, 600


class PointLayoutWarning(UserWarning):
    """A .bin file's values do not look like points of the given width or type."""


class LayoutError(InputError):
    """A .bin file does not fit the given width, or shows none."""


class Layout(NamedTuple):
    dtype: str
    width: int

    def __str__(self) -> str:
        return f"{self.width} columns of {self.dtype}"

    @property
    def point_bytes(self) -> int:
        return self.width * np.dtype(self.dtype).itemsize

    def flags(self, instead_of: Layout) -> str:
        dtype = f" --dtype {self.dtype}" if self.dtype != instead_of.dtype else ""
        return f"--load-dim {self.width}{dtype} (load_dim={self.width} in Python or a config)"


def _period(values: np.ndarray) -> int | None:
    """The distance at which values are most alike, if one stands out.

    Values of one column resemble each other, even in a shuffled cloud. They are compared by rank,
    so that units and offsets play no part.
    """
    size = min(WINDOW_VALUES, len(values))
    starts = np.unique(np.linspace(0, len(values) - size, WINDOWS).astype(np.int64))
    with np.errstate(invalid="ignore"):
        windows = np.stack([values[start : start + size] for start in starts]).astype(np.float64)
    ordered = np.sort(windows, axis=None)
    ranks = ordered.searchsorted(windows, "left") + ordered.searchsorted(windows, "right")
    lags = range(1, min(WIDEST_GUESS, size // 3) + 1)
    if len(lags) < 5:
        return None
    change = {lag: np.abs(ranks[:, lag:] - ranks[:, :-lag]).mean() for lag in lags}
    best, typical = min(lags[2:], key=change.__getitem__), np.median(list(change.values()))
    if change[best] >= typical * (0.8 if size == WINDOW_VALUES else 0.5):
        return None
    # A multiple of the width does as well as the width, or better where rings alternate.
    good_enough = change[best] + 0.35 * (typical - change[best])
    return min(lag for lag in lags[2:] if best % lag == 0 and change[lag] <= good_enough)


def _looks_like_coordinates(values: np.ndarray, width: int) -> bool:
    rows = values[: len(values) // width * width].reshape(-1, width)
    with np.errstate(invalid="ignore"):
        sizes = np.abs(rows[:: 1 + len(rows) // 500, :3].astype(np.float64))
        return bool((((sizes > 0) & (sizes < 1e-7)) | (sizes > 1e8)).mean() < 0.02)


def _view(data: np.ndarray, dtype: str) -> np.ndarray:
    return data[: len(data) - len(data) % np.dtype(dtype).itemsize].view(dtype)


def likely_layout(data: np.ndarray) -> Layout | None:
    """What the bytes hold, if they show it."""
    for dtype in DTYPES:
        values = _view(data, dtype)
        width = _period(values) if len(values) else None
        if len(values) >= 3 and _looks_like_coordinates(values, width or 3):
            return Layout(dtype, width) if width else None
    return None


def _choose_layout(size: int, likely: Layout | None, load_dim: int | None, dtype: str) -> Layout:
    if load_dim is not None:
        return Layout(dtype, load_dim)
    if likely or not size:
        return Layout(dtype, likely.width if likely else USUAL_WIDTHS[0])
    raise LayoutError(
        "its values do not show how many columns a point has; pass --load-dim (`load_dim` in "
        "Python), such as 4 for KITTI or 5 for nuScenes"
    )


def _misfit(size: int, layout: Layout, likely: Layout | None) -> ValueError:
    guesses = [likely] if likely else [Layout(layout.dtype, width) for width in USUAL_WIDTHS]
    fault = f"its {size:,} bytes are not a whole number of points with {layout}"
    for guess in guesses:
        if size % guess.point_bytes == 0:
            return LayoutError(f"{fault}. It probably has {guess}; use {guess.flags(layout)}")
    return InputError(
        f"{fault}. It ends in the middle of point {size // guesses[0].point_bytes + 1:,} of "
        f"{guesses[0]}, so it is truncated; copy it again"
    )


def read(path: Path, choose: Chooser, load_dim: int | None, dtype: str | None) -> np.ndarray:
    if dtype is not None:
        dtype = dtype if isinstance(dtype, str) else np.dtype(dtype).name
        if dtype not in DTYPES:
            raise InputError(
                f"dtype is {dtype!r}, but it must be one of {', '.join(sorted(DTYPES))}"
            )
    if load_dim is not None and not 3 <= as_cap("load_dim", load_dim, False) <= MAX_COLUMNS:
        raise InputError(f"load_dim is {load_dim}, but a point needs 3 to {MAX_COLUMNS:,} columns")
    size = path.stat().st_size
    data = np.asarray(np.memmap(path, np.uint8, "r")) if size else np.empty(0, np.uint8)
    likely = likely_layout(data)
    layout = _choose_layout(
        size, likely, load_dim, dtype or (likely.dtype if likely else DTYPES[0])
    )
    if size % layout.point_bytes:
        raise _misfit(size, layout, likely)
    check_point_count(size // layout.point_bytes)
    if likely and likely != layout and size % likely.point_bytes == 0:
        warnings.warn(
            f"{path} is being read with {layout}, but its values look like {likely}; use "
            f"{likely.flags(layout)}",
            PointLayoutWarning,
            stacklevel=3,
        )
    return data.view(layout.dtype).reshape(-1, layout.width).take(choose([None] * layout.width), 1)

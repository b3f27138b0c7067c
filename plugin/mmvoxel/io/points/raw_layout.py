"""What the bytes of a .bin file can be read as: points of which type, and of how many columns."""

from __future__ import annotations

from typing import Iterable, NamedTuple

import numpy as np

DTYPES = ("float32", "float64", "float16")
WIDEST_GUESS = 16
WIDTHS = range(1, 65)  # further, so that a wide point is not taken for several
RECORD_BYTES = range(1, 129)
WINDOWS, WINDOW_BYTES = 8, 4096
NEARLY = 0.8
PROFILED_ROWS = 256
MIN_POINTS = 10  # fewer do not show how their sizes spread


class Layout(NamedTuple):
    dtype: str
    width: int

    def __str__(self) -> str:
        return f"{self.width} columns of {self.dtype}"

    @property
    def point_bytes(self) -> int:
        return self.width * np.dtype(self.dtype).itemsize

    def flags(self, instead_of: Layout | None = None) -> str:
        dtype = "" if instead_of and self.dtype == instead_of.dtype else f" --dtype {self.dtype}"
        return f"--load-dim {self.width}{dtype} (load_dim={self.width} in Python or a config)"


def _spread_places(values: np.ndarray) -> np.ndarray:
    """A few runs of places, from the first value to the last."""
    size = WINDOW_BYTES // max(values.itemsize, 4) * (4 if values.itemsize == 1 else 1)
    if len(values) <= WINDOWS * size:
        return np.arange(len(values))
    starts = np.linspace(0, len(values) - size, WINDOWS).astype(np.int64)
    return (starts[:, None] + np.arange(size)).ravel()


def _rank_counts(
    places: np.ndarray, ranks: np.ndarray, kinds: int, widths: list[int]
) -> dict[int, np.ndarray]:
    """For each width, (width, kinds): how often each column has each rank."""
    tables: dict[int, np.ndarray] = {}
    cells = places * kinds + ranks
    for width in reversed(widths):
        if 2 * width in tables:
            tables[width] = tables[2 * width][:width] + tables[2 * width][width:]
        else:
            size = width * kinds  # numpy's // is vectorized, and its % is not
            counts = np.bincount(cells - cells // size * size, minlength=size)
            tables[width] = counts.reshape(width, kinds)
    return tables


def _period(values: np.ndarray, widths: Iterable[int], least: int = 1) -> int | None:
    """The least width at which a value's column tells nearly all that it can about the value.

    That holds in a shuffled cloud too. Values are compared by rank, so units play no part.
    """
    places = _spread_places(values)
    bits = values.view(f"i{values.itemsize}")[places]  # ordered enough, and NaN is one value
    bins = int(np.clip(len(places) // 12, 2, 16))
    if len(places) < 15:
        return None
    edges = np.sort(bits)[np.arange(1, bins) * len(bits) // bins]
    ranks = edges.searchsorted(bits, "left") + edges.searchsorted(bits, "right")
    ranks = np.cumsum(np.bincount(ranks) > 0)[ranks] - 1
    kinds = int(ranks.max()) + 1
    n_log_n = np.arange(len(places) + 1) * np.log(np.arange(len(places) + 1).clip(min=1))
    by_chance = n_log_n[np.bincount(ranks)].sum() - n_log_n[-1]
    told: dict[int, float] = {}
    tables = _rank_counts(places, ranks, kinds, [x for x in widths if 4 * x <= len(places)])
    for width, counts in sorted(tables.items()):
        # Mutual information times the count, less twice what chance alone would give.
        information = n_log_n[counts].sum() - n_log_n[counts.sum(1)].sum() - by_chance
        told[width] = float(information) - (width - 1) * (kinds - 1)
    best = max(told, key=told.__getitem__, default=1)
    if best == 1 or told[best] < max(3, 0.02 * len(places)):
        return None
    # Each multiple of the width tells a little more where a lidar's rings come in turn.
    while True:
        divisors = [width for width in told if least <= width < best and best % width == 0]
        nearly = [width for width in divisors if told[width] >= NEARLY * told[best]]
        if not nearly:
            return best
        best = min(nearly)


def _sampled_rows(data: np.ndarray, layout: Layout) -> np.ndarray:
    count = len(data) // layout.point_bytes
    rows = data[: count * layout.point_bytes].view(layout.dtype).reshape(count, layout.width)
    return rows[np.linspace(0, count - 1, min(count, 600)).astype(np.int64)]


def _width(data: np.ndarray, dtype: str, widths: Iterable[int]) -> int | None:
    """Rings that come in turn can make many points one period. Its first two lie side by side."""
    values = data[: len(data) - len(data) % np.dtype(dtype).itemsize].view(dtype)
    period = _period(values, widths, least=3)
    if period is None or period < 6:
        return period if period and period >= 3 else None
    rows = _sampled_rows(data, Layout(dtype, period))
    bits = rows.view(f"i{rows.itemsize}")
    ranks = np.sort(bits, axis=None).searchsorted(bits)
    steps = [np.abs(ranks[:, at : at + 3] - ranks[:, :3]).mean(0) for at in range(1, period - 2)]
    for width in (each for each in range(3, period // 2 + 1) if period % each == 0):
        if steps[width - 1].mean() < 0.55 * np.mean(steps[: width - 1]):
            return width
    return period


def _sizes(values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.abs(values.astype(np.float64)) + 0  # the sum quietens a signalling NaN


def _spread(sizes: np.ndarray, low: float) -> float:
    """Misread bytes put part of a fraction in the exponent, so they span many powers of ten."""
    sizes = np.sort(sizes[np.isfinite(sizes) & (sizes > 0)])
    if len(sizes) < MIN_POINTS:
        return 1.0
    return float(np.log10(sizes[int(0.9 * len(sizes))]) - np.log10(sizes[int(low * len(sizes))]))


def has_coordinates(data: np.ndarray, layout: Layout) -> bool:
    """Whether the first three columns could be a lidar's x, y and z, in any unit."""
    xyz = _sampled_rows(data, layout)[:, :3]
    sizes = _sizes(xyz)
    returned = ~(np.isnan(sizes).all(1) | (sizes == 0).all(1))
    xyz, sizes = xyz[returned], sizes[returned]
    if not len(xyz):
        return True
    if (((sizes > 0) & (sizes < 1e-20)) | (np.isfinite(sizes) & (sizes > 1e10))).mean() > 0.02:
        return False
    if len(xyz) < MIN_POINTS:
        return True
    reach = sizes[:, :2].max(1)
    # float16 is too coarse far from the sensor. Unsigned integers look like it, but have one sign.
    has_both_signs = layout.dtype != "float16" or np.signbit(xyz).any()
    return bool(
        has_both_signs
        and not (layout.dtype == "float64" and _is_two_narrower_floats(xyz[:, 0]))
        and sizes[:, :2].any(0).all()
        and np.isnan(sizes).any(1).mean() < 0.3
        and (reach > (0.1 if layout.dtype == "float16" else 1e-5)).mean() > 0.5
        and _spread(reach, 0.5) < 2
    )


def _rows_are_alike(data: np.ndarray, layout: Layout) -> bool:
    """If a point were really two or three such rows, only one of them would start with x and y."""
    rows = _sampled_rows(data, Layout(layout.dtype, 6 * layout.width))
    if len(rows) < MIN_POINTS:
        return True
    reach = _sizes(rows.reshape(len(rows), 6, -1)[..., :2]).max(2)  # (rows, 6)
    usual = [np.median(each[each > 0]) for each in reach.T if (each > 0).any()]
    return not usual or (len(usual) == 6 and max(usual) < 10 * min(usual))


def _is_numbers(column: np.ndarray) -> bool:
    sizes = _sizes(column)
    least = max(1e-20, float(np.finfo(column.dtype).tiny))
    is_odd = ((sizes > 0) & (sizes < least)) | (sizes > 1e19)
    # A true NaN is the one that arithmetic makes, and not any bytes that happen to count as one.
    nans = np.unique(column[np.isnan(sizes)].view(f"i{column.itemsize}"))
    return is_odd.mean() <= 0.02 and len(nans) <= 2 and _spread(sizes, 0.25) < 4.4


def _is_unix_time(values: np.ndarray) -> bool:
    return bool(9e8 < values.min() <= values.max() < min(4e9, values.min() + 1e3))


def _is_one_wider_float(columns: np.ndarray) -> bool:
    """The low bytes of a float with few digits are zero, and the high ones of a time are fixed."""
    wide = np.ascontiguousarray(columns).view(f"f{columns[0].nbytes}")[:, 0]
    sizes = _sizes(wide)
    is_usual = 1e-3 < sizes.max() < 1e6 and _spread(sizes, 0.25) < 2.5 and _is_numbers(wide)
    return _is_unix_time(sizes) or (is_usual and not _sizes(columns[:, 0]).any())


def _is_two_narrower_floats(column: np.ndarray) -> bool:
    """The low half of one float would be noise, or one of a few values."""
    low, high = np.ascontiguousarray(column).view(f"f{column.itemsize // 2}").reshape(-1, 2).T
    is_pair = len(np.unique(low)) > 8 and _is_numbers(low) and _is_numbers(high)
    return is_pair and not _is_unix_time(_sizes(column))


def odd_columns(data: np.ndarray, layout: Layout) -> list[int]:
    """Those after z that seem to hold integers, or floats of another size."""
    rows = _sampled_rows(data, layout)
    if not len(rows):
        return []
    runs = [size // rows.itemsize for size in (4, 8) if size > rows.itemsize]
    with np.errstate(all="ignore"):
        return [
            at
            for at in range(3, layout.width)
            if not _is_numbers(rows[:, at])
            or (rows.itemsize > 2 and _is_two_narrower_floats(rows[:, at]))
            or any(
                _is_one_wider_float(rows[:, at : at + n]) for n in runs if at + n <= layout.width
            )
        ]


def record_bytes(data: np.ndarray) -> int | None:
    """The size of a point, whatever its types; or a divisor of it."""
    return _period(data, RECORD_BYTES)


def _straddles_records(data: np.ndarray, layout: Layout) -> bool:
    """Two records of 26 bytes are also 13 floats, of which the first three are right."""
    record = record_bytes(data) or 0
    return record >= 6 and record % np.dtype(layout.dtype).itemsize != 0


def readings(data: np.ndarray) -> list[Layout]:
    """Every layout that the values could have."""
    widths = ((dtype, _width(data, dtype, WIDTHS)) for dtype in DTYPES)
    found = [Layout(dtype, width) for dtype, width in widths if width and width <= WIDEST_GUESS]
    found = [
        layout
        for layout in found
        if has_coordinates(data, layout)
        and _rows_are_alike(data, layout)
        and (layout.dtype != "float16" or len(data) >= 100 * layout.point_bytes)  # any bytes fit it
    ]
    return [x for x in found if not (odd_columns(data, x) and _straddles_records(data, x))]


def fits(data: np.ndarray, layout: Layout) -> bool:
    """Checks one layout, which is quicker than finding every reading."""
    related = [width for width in range(1, 3 * layout.width + 1) if 6 * layout.width % width == 0]
    return _width(data, layout.dtype, related) == layout.width and has_coordinates(data, layout)


def column_profile(data: np.ndarray, layout: Layout) -> np.ndarray | None:
    """(traits, columns): how often a column's values have each trait. None if some are odd."""
    rows = data.view(layout.dtype).reshape(-1, layout.width)
    if len(rows) < 4 * PROFILED_ROWS:
        return None
    columns = np.ascontiguousarray(rows[:: len(rows) // PROFILED_ROWS | 1].T)
    sizes, bits = _sizes(columns), columns.view(f"i{columns.itemsize}")
    if (((sizes > 0) & (sizes < 1e-20)) | ((sizes > 1e10) & (sizes < np.inf)))[:3].any():
        return None
    traits = bits < 0, bits & 0xFF == 0, sizes == 0, sizes >= 1, sizes >= 4, np.isnan(sizes)
    return np.count_nonzero(traits, axis=2) / columns.shape[1]


def are_alike(profile: np.ndarray, known: np.ndarray) -> bool:
    """A wrong width would mix the columns, and so take away the differences between them."""
    contrast = np.abs(known - known.mean(1, keepdims=True)).max()
    return bool(np.abs(profile - known).max() < 0.4 * contrast)

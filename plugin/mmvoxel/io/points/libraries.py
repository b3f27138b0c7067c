"""The formats that a library parses: .npy, text tables, .feather, .las and .laz."""

from __future__ import annotations

import contextlib
import os
import threading
from pathlib import Path
from typing import Iterator

import numpy as np

from ...errors import InputError
from ..pose_columns import scales_to_metres
from ..tables import TextTable
from .columns import Chooser, check_point_count, check_room, stack

LAS_CHUNK_POINTS = 1 << 20
_STDERR_LOCK = threading.Lock()


@contextlib.contextmanager
def _parsing(kind: str) -> Iterator[None]:
    """A parser raises all kinds of exceptions on a corrupt file."""
    try:
        yield
    except (ImportError, PermissionError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in Rust is no Exception
        cause = (str(error) or type(error).__name__).splitlines()[0][:200]
        raise InputError(f"it is truncated, corrupt or not {kind} file ({cause})") from None


@contextlib.contextmanager
def _without_native_stderr() -> Iterator[None]:
    """Rust prints a panic there, before it becomes an exception with the same message."""
    with _STDERR_LOCK, open(os.devnull, "wb") as nowhere, open(os.dup(2), "wb") as stderr:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)


def read_npy(path: Path, choose: Chooser) -> np.ndarray:
    with open(path, "rb") as file:
        with _parsing("an .npy"):
            major, _ = np.lib.format.read_magic(file)
            read_header = getattr(np.lib.format, f"read_array_header_{min(major, 2)}_0")
            shape, _, dtype = read_header(file)
        is_table = dtype.kind in "iuf" and len(shape) >= 2
        if dtype.hasobject or not dtype.itemsize or not (is_table or dtype.names):
            raise InputError(
                f"it holds {dtype} of shape {shape}, but points are numbers of shape (N, 3 or "
                "more), or records with x, y and z"
            )
        names = dtype.names or [None] * min(shape[-1], 1 << 24)
        chosen = choose(names)
        count = int(np.prod(shape[:-1] if is_table else shape, dtype=object))
        point_bytes = dtype.itemsize * (len(names) if is_table else 1)
        check_room(count, point_bytes, path.stat().st_size - file.tell())
    with _parsing("an .npy"):
        array = np.load(path)
    if is_table:
        return array.reshape(count, len(names)).take(chosen, 1)
    return stack([array.reshape(count)[names[at]] for at in chosen])


def _counts_rows(values: np.ndarray) -> bool:
    return len(values) > 1 and bool((np.diff(values) == 1).all())


def read_table(path: Path, choose: Chooser) -> np.ndarray:
    table = TextTable(path)
    names = list(table.names)
    if names and names[0].lower() == "i" and _counts_rows(table.numbers([0])[:, 0]):
        names[0] = "index"  # and not the intensity
    chosen = choose(names) if names else choose([None] * table.width)
    for name in {names[at] for at in chosen if names and names[at]}:
        if names.count(name) > 1:
            raise InputError(
                f"two columns are named {name!r}; rename the one that is not to be read"
            )
    points = table.numbers(chosen)
    if names:
        points *= np.take(scales_to_metres(names, table.units), chosen)
    check_point_count(len(points))
    return points


def read_feather(path: Path, choose: Chooser) -> np.ndarray:
    from pyarrow import dataset

    with _parsing("a Feather"):
        source = dataset.dataset(str(path.absolute()), format="feather")
        names, count = source.schema.names, source.count_rows()
    check_point_count(count)
    chosen = [names[at] for at in choose(names)]
    with _parsing("a Feather"):
        table = source.to_table(columns=list(dict.fromkeys(chosen)), use_threads=False)
        table.validate(full=True)
        columns = [table[name].to_numpy() for name in chosen]
    return stack(columns)


def read_las(path: Path, choose: Chooser) -> np.ndarray:
    import laspy

    with _parsing("a LAS"):
        reader = laspy.open(path, read_evlrs=False)
    with reader:
        header = reader.header
        # In lower case, laspy applies the header's scale and offset.
        names = ["x", "y", "z", *list(header.point_format.dimension_names)[3:]]
        chosen, count = [names[at] for at in choose(names)], header.point_count
        if not header.are_points_compressed:
            available = path.stat().st_size - header.offset_to_point_data
            check_room(count, header.point_format.size, available)
        check_point_count(count)
        # In chunks, since nothing shows beforehand whether a compressed file holds its count.
        quiet = _without_native_stderr if header.are_points_compressed else contextlib.nullcontext
        with _parsing(f"a LAS file of {count:,} points, as its header claims, or any LAS"), quiet():
            parts = [
                stack([np.array(chunk[name], dtype=np.float64) for name in chosen])
                for chunk in reader.chunk_iterator(LAS_CHUNK_POINTS)
            ]
    return np.concatenate([np.empty((0, len(chosen))), *parts])

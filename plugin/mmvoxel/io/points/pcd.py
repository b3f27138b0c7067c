"""The Point Cloud Library's format, in its three encodings."""

from __future__ import annotations

import contextlib
import itertools
import struct
from pathlib import Path
from typing import BinaryIO, Iterator, NamedTuple

import numpy as np

from ...errors import InputError
from . import headers
from .columns import MAX_COLUMNS, Chooser, check_room, stack

KEYS = (
    "VERSION",
    "FIELDS",
    "SIZE",
    "TYPE",
    "COUNT",
    "WIDTH",
    "HEIGHT",
    "VIEWPOINT",
    "POINTS",
    "DATA",
)
DTYPES = {(kind, size): f"<{kind.lower()}{size}" for kind in "IUF" for size in "1248"}
del DTYPES["F", "1"]
PADDING = "_"
LARGEST_LZF_RATIO = 88  # three bytes of LZF stand for at most 264


class Field(NamedTuple):
    name: str
    dtype: str
    repeats: int


def _read_header(lines: Iterator[tuple[int, list[str]]]) -> dict[str, list[str]]:
    header = {}
    for number, (key, *values) in itertools.islice(lines, headers.MAX_HEADER_LINES):
        if key.startswith("#"):
            continue
        if key.upper() not in KEYS or not values:
            raise InputError(f"line {number}: {key!r:.40} is not an entry of a PCD header")
        header[key.upper()] = values
        if "DATA" in header:
            return header
    raise InputError(
        "the header ends before its DATA line; the file is truncated or not a PCD file"
    )


def _fields(header: dict[str, list[str]]) -> list[Field]:
    names = header.get("FIELDS", [])
    kinds, sizes = header.get("TYPE", []), header.get("SIZE", [])
    counts = header.get("COUNT", ["1"] * len(names))
    if not len(names) == len(kinds) == len(sizes) == len(counts):
        raise InputError("the header's FIELDS, SIZE, TYPE and COUNT differ in length")
    fields = []
    for name, kind, size, count in zip(names, kinds, sizes, counts):
        dtype = DTYPES.get((kind.upper(), size))
        if dtype is None:
            raise InputError(f"the field {name!r} has TYPE {kind} and SIZE {size}, which PCD lacks")
        fields.append(Field(name, dtype, headers.whole_number(count, "COUNT")))
    if sum(field.repeats for field in fields) > MAX_COLUMNS:
        raise InputError(f"the header's COUNT adds up to more than the limit of {MAX_COLUMNS:,}")
    return fields


def _point_count(header: dict[str, list[str]]) -> int:
    keys = ("POINTS", "WIDTH", "HEIGHT")
    sizes = {key: headers.whole_number(header[key][0], key) for key in keys if key in header}
    if not sizes.keys() & keys[:2]:
        raise InputError("the header has neither POINTS nor WIDTH")
    return sizes["POINTS"] if "POINTS" in sizes else sizes["WIDTH"] * sizes.get("HEIGHT", 1)


def _column_names(field: Field) -> list[str]:
    if field.repeats == 1:
        return [field.name]
    return [f"{field.name}_{at}" for at in range(field.repeats)]


def _decompress(file: BinaryIO, count: int, fields: list[Field]) -> list[np.ndarray]:
    """The columns. The data holds one whole field after another."""
    import lzf

    if headers.bytes_left(file) < 8:
        raise InputError("it ends before its compressed data; the file is truncated")
    packed_bytes, size = struct.unpack("<II", file.read(8))
    if packed_bytes > headers.bytes_left(file):
        raise InputError(
            f"it holds {headers.bytes_left(file):,} of its {packed_bytes:,} compressed bytes; the "
            "file is truncated, so copy it again"
        )
    field_bytes = [np.dtype(field.dtype).itemsize * field.repeats for field in fields]
    if size != count * sum(field_bytes):  # PCL leaves padding out, and other writers keep it
        field_bytes = [0 if x.name == PADDING else each for each, x in zip(field_bytes, fields)]
    check_room(count, sum(field_bytes), size)
    data = None
    if size == count * sum(field_bytes) <= LARGEST_LZF_RATIO * packed_bytes:
        packed = file.read(packed_bytes)
        with contextlib.suppress(ValueError):
            data = lzf.decompress(packed, size)
        if packed_bytes == size and len(data or b"") != size:
            data = packed  # pypcd stores data that would not shrink as it is
    if data is None or len(data) != size:
        raise InputError(f"its compressed data is corrupt, or is not {count:,} points")
    columns: list[np.ndarray] = []
    for field, width, end in zip(fields, field_bytes, itertools.accumulate(field_bytes)):
        if width:
            block = np.frombuffer(data, field.dtype, count * field.repeats, count * (end - width))
        else:
            block = np.zeros(count * field.repeats)
        columns.extend(block.reshape(count, field.repeats).T)
    return columns


def read(path: Path, choose: Chooser) -> np.ndarray:
    with open(path, "rb") as file:
        header = _read_header(headers.words_by_line(file))
        fields, count, encoding = _fields(header), _point_count(header), header["DATA"][0].lower()
        dtypes = [field.dtype for field in fields for _ in range(field.repeats)]
        chosen = choose([name for field in fields for name in _column_names(field)])
        if encoding == "ascii":
            first_line = headers.next_line_number(file)
            return headers.read_text_rows(file, first_line, count, len(dtypes), chosen)
        if encoding not in ("binary", "binary_compressed"):
            raise InputError(f"DATA is {encoding!r:.40}, not ascii, binary or binary_compressed")
        if encoding == "binary" or not count:
            return headers.read_binary_rows(file, count, dtypes, chosen)
        columns = _decompress(file, count, fields)
        return stack([columns[at] for at in chosen])

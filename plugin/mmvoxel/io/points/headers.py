"""What PCD and PLY share: a text header, then rows of text or of binary records."""

from __future__ import annotations

import os
from array import array
from typing import BinaryIO, Iterator, Sequence

import numpy as np

from ...errors import InputError
from .columns import check_point_count, check_room, stack

MAX_LINE_BYTES = 1 << 20
MAX_HEADER_LINES = 10_000


def bytes_left(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size - file.tell()


def words_by_line(file: BinaryIO) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and words, without blank lines. It reads no further than it has yielded."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
        if len(line) == MAX_LINE_BYTES:
            raise InputError(f"line {number}: longer than the limit of 1 MiB; the file is corrupt")
        words = line.decode("utf-8", "replace").lstrip("\ufeff").split()
        if words:
            yield number, words


def whole_number(text: str, name: str) -> int:
    if not text.isdecimal() or len(text) > 20:
        raise InputError(f"the header's {name} is {text!r:.40}, but it must be a whole number")
    return int(text)


def read_text_rows(
    lines: Iterator[tuple[int, list[str]]], count: int, dtypes: Sequence[str], chosen: list[int]
) -> np.ndarray:
    check_point_count(count)
    values = array("d")
    for _, (number, words) in zip(range(count), lines):
        if len(words) != len(dtypes):
            raise InputError(
                f"line {number}: {len(words)} values, but the header declares {len(dtypes)}"
            )
        try:
            values.extend([float(words[at]) for at in chosen])
        except ValueError as error:
            raise InputError(f"line {number}: {error!s:.100}") from None
    check_room(count, len(chosen), len(values))
    return np.array(values).reshape(count, len(chosen))


def read_binary_rows(
    file: BinaryIO, count: int, dtypes: Sequence[str], chosen: list[int]
) -> np.ndarray:
    record = np.dtype([(str(at), dtype) for at, dtype in enumerate(dtypes)])
    check_room(count, record.itemsize, bytes_left(file))
    rows = np.frombuffer(file.read(count * record.itemsize), record)
    return stack([rows[str(at)] for at in chosen])

"""What PCD and PLY share: a text header, then rows of text or of binary records."""

from __future__ import annotations

import os
from typing import BinaryIO, Iterable, Iterator, Sequence

import numpy as np

from ...errors import InputError
from ..files import decode
from ..tables import Rows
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
        if number == 1 and b"\r" in line.rstrip(b"\r\n"):
            raise InputError("its lines end in a carriage return alone; save it with line feeds")
        words = line.decode("utf-8-sig", "replace").split()
        if words:
            yield number, words


def whole_number(text: str, name: str) -> int:
    if not text.isdecimal() or len(text) > 20:
        raise InputError(f"the header's {name} is {text!r:.40}, but it must be a whole number")
    return int(text)


def read_text_rows(
    lines: Iterable[bytes], first_line: int, count: int, width: int, chosen: list[int]
) -> np.ndarray:
    check_point_count(count)
    text = decode(b"".join(lines))
    rows = Rows(text, " ", width, first_line, "the header declares")
    points = rows.numbers(chosen)
    if len(points) > count:
        raise InputError(f"line {rows.line_of(count)}: more points than the header's {count:,}")
    check_room(count, 1, len(points))
    return points


def next_line_number(file: BinaryIO) -> int:
    here = file.tell()
    file.seek(0)
    return file.read(here).count(b"\n") + 1


def read_binary_rows(
    file: BinaryIO, count: int, dtypes: Sequence[str], chosen: list[int]
) -> np.ndarray:
    record = np.dtype([(str(at), dtype) for at, dtype in enumerate(dtypes)])
    check_room(count, record.itemsize, bytes_left(file))
    rows = np.frombuffer(file.read(count * record.itemsize), record)
    return stack([rows[str(at)] for at in chosen])

"""The vertices of a PLY file, in text or in either byte order."""

from __future__ import annotations

import collections
import itertools
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Iterator

import numpy as np

from ...errors import InputError
from . import headers
from .columns import Chooser

BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPE_NAMES = {
    "i1": "char int8",
    "u1": "uchar uint8",
    "i2": "short int16",
    "u2": "ushort uint16",
    "i4": "int int32",
    "u4": "uint uint32",
    "i8": "int64",
    "u8": "uint64",
    "f2": "float16",
    "f4": "float float32",
    "f8": "double float64",
}
DTYPES = {name: dtype for dtype, names in _TYPE_NAMES.items() for name in names.split()}


@dataclass
class Element:
    name: str
    count: int
    names: list[str] = field(default_factory=list)
    dtypes: list[str] = field(default_factory=list)
    has_lists: bool = False


def _read_header(lines: Iterator[tuple[int, list[str]]]) -> tuple[str, list[Element]]:
    if next(lines, (0, []))[1] != ["ply"]:
        raise InputError("line 1: a PLY file starts with the word 'ply'")
    encoding = ""
    elements: list[Element] = []
    for number, (key, *words) in itertools.islice(lines, headers.MAX_HEADER_LINES):
        if key == "end_header" and encoding:
            return encoding, elements
        if key == "format" and words and words[0] in BYTE_ORDERS:
            encoding = words[0]
        elif key == "element" and len(words) == 2:
            elements.append(Element(words[0], headers.whole_number(words[1], f"{words[0]} count")))
        elif key == "property" and elements and words[:1] == ["list"]:
            elements[-1].has_lists = True
        elif key == "property" and elements and len(words) == 2 and words[0] in DTYPES:
            elements[-1].dtypes.append(DTYPES[words[0]])
            elements[-1].names.append(words[1])
        elif key not in ("comment", "obj_info"):
            raise InputError(
                f"line {number}: {' '.join([key, *words])!r:.60} is not a PLY header line"
            )
    raise InputError("the header has no end_header; the file is truncated or corrupt")


def _filled_lines(file: BinaryIO, count: int) -> Iterator[bytes]:
    """The next `count` lines that are not blank, with the blank ones between them."""
    for line in file:
        if not count:
            return
        if not line.isspace():
            count -= 1
        yield line


def read(path: Path, choose: Chooser) -> np.ndarray:
    with open(path, "rb") as file:
        lines = headers.words_by_line(file)
        encoding, elements = _read_header(lines)
        earlier = list(itertools.takewhile(lambda each: each.name != "vertex", elements))
        if len(earlier) == len(elements):
            raise InputError("the header has no 'element vertex', so the file holds no points")
        vertices = elements[len(earlier)]
        if any(each.has_lists and each.count for each in (*earlier, vertices)):
            raise InputError(
                "it has lists in or before its vertices; save it as a plain point cloud"
            )
        chosen = choose(vertices.names)
        if encoding == "ascii":
            skipped = min(sum(each.count for each in earlier), headers.bytes_left(file))
            collections.deque(itertools.islice(lines, skipped), 0)
            first_line, count = headers.next_line_number(file), vertices.count
            rows = _filled_lines(file, count)
            return headers.read_text_rows(rows, first_line, count, len(vertices.dtypes), chosen)
        skipped = sum(each.count * int(dtype[1]) for each in earlier for dtype in each.dtypes)
        file.seek(min(skipped, headers.bytes_left(file)), 1)
        dtypes = [BYTE_ORDERS[encoding] + dtype for dtype in vertices.dtypes]
        return headers.read_binary_rows(file, vertices.count, dtypes, chosen)

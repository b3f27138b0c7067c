"""Tables of numbers in text files, as people and spreadsheets save them."""

from __future__ import annotations

import codecs
import csv
import itertools
import math
import re
from collections import Counter
from pathlib import Path
from typing import Iterator

from ..errors import InputError

SEPARATORS = (",", ";", "\t", "|", " ")
# A spreadsheet's error, such as #N/A, starts like a comment but is a damaged value.
COMMENT = re.compile(r"\s*(#(?!N/A|(DIV/0|VALUE|REF|NUM|NULL)!|NAME\?)|//|%)")
MISSING = ("", "na", "n/a", "null", "none")
SAMPLED_LINES = 200
MAX_LINE_CHARACTERS = 100_000


def _encoding(path: Path) -> str:
    with open(path, "rb") as file:
        start = file.read(4)
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8-sig"


def _split(line: str, separator: str) -> list[str]:
    if '"' in line:
        line = re.sub(r"\s+", " ", line.strip()) if separator == " " else line
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.split(None if separator == " " else separator)
    return [cell.strip() for cell in cells]


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return False
    return True


def _count_numbers(cells: list[str]) -> int:
    return sum(map(_is_number, cells))


def _used_width(cells: list[str]) -> int:
    """Without the empty cells that a trailing separator leaves."""
    return max((at + 1 for at, cell in enumerate(cells) if cell), default=0)


class TextTable:
    """Works out the separator, the decimal mark and the header from the first lines.

    Attributes:
        width: the number of columns.
        names: the header's cells, or None.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        sample = list(itertools.islice(self._lines(), SAMPLED_LINES))
        plain = [line for _, line in sample if not COMMENT.match(line)]
        self.separator = max(SEPARATORS, key=lambda each: self._fit(plain, each))
        rows = [_split(line, self.separator) for line in plain]
        numeric = [cells for cells in rows if _count_numbers(cells) >= 2]
        numbers = [cell for cells in numeric for cell in cells if _is_number(cell)]
        self._decimal_comma = sum("," in each for each in numbers) >= sum(
            "." in each for each in numbers
        )
        usual = Counter(map(len, numeric)).most_common(1)
        self.width = max(
            (_used_width(each) for each in numeric if len(each) == usual[0][0]), default=0
        )
        self._first_row = next((at for at, line in sample if self._is_row(line)), math.inf)
        if self._first_row == math.inf and len(plain) > 1:
            raise InputError(
                f"line {sample[1][0]}: {sample[1][1].strip()!r:.60} is not a row of numbers, nor "
                "is any line near it; separate the values by commas, semicolons, tabs or spaces"
            )
        self.names: list[str] | None = None
        self._find_header([(at, line) for at, line in sample if at < self._first_row])

    def _lines(self) -> Iterator[tuple[int, str]]:
        with open(self.path, encoding=_encoding(self.path), errors="replace") as file:
            lines = iter(lambda: file.readline(MAX_LINE_CHARACTERS), "")
            for number, line in enumerate(lines, 1):
                if len(line) == MAX_LINE_CHARACTERS or "\0" in line:
                    raise InputError(
                        f"line {number}: binary data, or over {MAX_LINE_CHARACTERS:,} characters; "
                        "save the file as UTF-8 text, with one row a line"
                    )
                if line.strip(' \t\n,;|"\x1a\xa0'):
                    yield number, line.rstrip("\n")

    @staticmethod
    def _fit(lines: list[str], separator: str) -> tuple[int, int]:
        rows = [_split(line, separator) for line in lines]
        numbers = sum(_count_numbers(cells) for cells in rows if len(cells) > 1)
        return numbers, 0 if numbers else sum(map(len, rows))

    def _is_row(self, line: str) -> bool:
        """A damaged first row counts too, so that it is reported and not taken for a title."""
        cells = _split(line, self.separator)
        numbers = _count_numbers(cells)
        if numbers < 2 or COMMENT.match(line):
            return False
        return (
            _is_number(cells[0])
            or _used_width(cells) >= self.width >= len(cells) - 1
            or 2 * numbers > len(cells) + 1
        )

    def _header_cells(self, line: str) -> tuple[str, list[str]]:
        """The separator and the names, if the line has three or more and no number."""
        line = line.lstrip(" #/%")
        if self.separator == " ":
            line = re.sub(r"\s*(\(.*?\)|\[.*?\])", "", line)  # units
        for separator in (self.separator, ",", " "):
            cells = _split(line, separator)
            if _used_width(cells) >= 3 and not _count_numbers(cells):
                return separator, cells[: _used_width(cells)]
        return "", []

    def _find_header(self, preamble: list[tuple[int, str]]) -> None:
        """The last line that names an x. Failing that, the last that is as wide as the rows."""
        with_x, others = [], []
        for at, line in preamble:
            separator, cells = self._header_cells(line)
            if any(re.fullmatch(r"(x|easting)\b.*", cell, re.IGNORECASE) for cell in cells):
                with_x.append((at, cells))
            # Words between spaces are more often a title.
            elif separator == self.separator != " " and len(cells) >= self.width:
                others.append((at, cells))
        if not (with_x or others):
            return
        header_at, self.names = (with_x or others)[-1]
        self.width = len(self.names)
        # Below a header, a line with any number is a row, however much of it is missing.
        below = [(at, _split(line, self.separator)) for at, line in preamble if at > header_at]
        self._first_row = next(
            (at for at, x in below if _count_numbers(x) and x[1:]), self._first_row
        )

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Line numbers and cells."""
        for number, line in self._lines():
            if number < self._first_row or COMMENT.match(line):
                continue
            cells = _split(line, self.separator)
            if len(cells) < self.width or any(cells[self.width :]):
                raise InputError(
                    f"line {number}: {line.strip()!r:.60} has {len(cells)} values, but the "
                    f"{'header has' if self.names else 'other rows have'} {self.width}"
                )
            yield number, cells

    def number(self, cell: str, line: int) -> float:
        try:
            return float(
                (cell.replace(",", ".") if self._decimal_comma else cell).replace("\u2212", "-")
            )
        except ValueError:
            if cell.lower() in MISSING:
                return math.nan
            raise InputError(f"line {line}: {cell!r:.40} is not a number") from None

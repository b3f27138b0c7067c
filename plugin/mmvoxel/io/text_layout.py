"""Which of a text file's first lines name its columns, and where its rows start."""

from __future__ import annotations

import csv
import re
from collections import Counter
from typing import Sequence

from ..errors import InputError
from .column_names import names_axes

SEPARATORS = (",", ";", "\t", "|", " ")
# A spreadsheet's error, such as #N/A, starts like a comment but is a damaged value.
COMMENT = re.compile(r"[^\S\n]*(?:#(?!N/A|(?:DIV/0|VALUE|REF|NUM|NULL)!|NAME\?)|//|%)")
FILLER = ' \t,;|"\x1a\xa0'  # all that an empty row holds
_NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_UNIT_AFTER_SPACE = re.compile(r" (?=\([^()]*\)|\[[^\[\]]*\])")


def _split(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _count_numbers(cells: Sequence[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _used_width(cells: Sequence[str]) -> int:
    """Without the empty cells that a trailing separator leaves."""
    return max((at + 1 for at, cell in enumerate(cells) if cell), default=0)


def _fit(lines: Sequence[str], separator: str) -> tuple[int, int]:
    rows = [_split(line, separator) for line in lines]
    numbers = sum(_count_numbers(cells) for cells in rows if len(cells) > 1)
    return numbers, 0 if numbers else sum(map(len, rows))


class TextLayout:
    """From the first lines that are not empty, by line number.

    Attributes:
        separator: " " stands for any run of spaces and tabs.
        width: the number of columns.
        names: the header's cells, if it has one.
        units: the cells of the line below the header, if they are no numbers.
        first_line: of the rows, or None if there are none.
    """

    def __init__(self, lines: dict[int, str]) -> None:
        plain = {at: line for at, line in lines.items() if not COMMENT.match(line)}
        self.separator = max(SEPARATORS, key=lambda each: _fit([*plain.values()], each))
        rows = {at: _split(line, self.separator) for at, line in plain.items()}
        numeric = [cells for cells in rows.values() if _count_numbers(cells) >= 2]
        usual = Counter(map(len, numeric)).most_common(1)
        self.width = max(
            (_used_width(each) for each in numeric if len(each) == usual[0][0]), default=0
        )
        self.names: list[str] = []
        self.units: list[str] = []
        self.first_line = next((at for at in rows if self._is_row(rows[at])), None)
        if self.first_line is None and len(plain) > 1:
            at = list(plain)[1]
            raise InputError(
                f"line {at}: {plain[at].strip()!r:.60} is not a row of numbers, nor is any line "
                "near it; separate the values by commas, semicolons, tabs or spaces"
            )
        self._find_header({at: lines[at] for at in lines if at < (self.first_line or at + 1)})
        if self.first_line and not self.names:
            self._skip_column_numbers(rows, self.first_line)

    def _is_row(self, cells: Sequence[str]) -> bool:
        """A damaged first row counts too, so that it is reported and not taken for a title."""
        numbers = _count_numbers(cells)
        return numbers >= 2 and (
            bool(_count_numbers(cells[:1]))
            or _used_width(cells) >= self.width >= len(cells) - 1
            or 2 * numbers > len(cells) + 1
        )

    def _header_cells(self, line: str) -> tuple[str, list[str]]:
        """The separator and the names, if the line has three or more and no number."""
        line = line.lstrip(" #/%")
        if self.separator == " ":  # a unit stays with its name
            line = _UNIT_AFTER_SPACE.sub("", " ".join(line.split()))
        for separator in (self.separator, ",", " "):
            cells = _split(line, separator)
            if _used_width(cells) >= 3 and not _count_numbers(cells):
                return separator, cells[: _used_width(cells)]
        return "", []

    def _find_header(self, preamble: dict[int, str]) -> None:
        """The last line that names the axes. Failing that, the last that is as wide as the rows."""
        with_axes, others = [], []
        for at, line in preamble.items():
            separator, cells = self._header_cells(line)
            if names_axes(cells):
                with_axes.append((at, cells))
            # Words between spaces are more often a title.
            elif separator == self.separator != " " and len(cells) >= self.width:
                others.append((at, cells))
        if not (with_axes or others):
            return
        header_at, self.names = (with_axes or others)[-1]
        while len(self.names) > self.width and any(x.endswith(":") for x in self.names):
            del self.names[0]  # as in "# format: x y z"
        self.width = len(self.names)
        # Below a header, a line with any number is a row, however much of it is missing.
        below = {at: _split(preamble[at], self.separator) for at in preamble if at > header_at}
        self.units = next((x for x in below.values() if not _count_numbers(x)), [])
        self.first_line = next(
            (at for at, x in below.items() if _count_numbers(x) and x[1:]), self.first_line
        )

    def _skip_column_numbers(self, rows: dict[int, list[str]], first: int) -> None:
        """pandas heads unnamed columns with 0, 1, 2, after an empty cell if it writes its index."""
        cells = rows[first][: self.width]
        has_index = not cells[0]
        if cells[has_index:] != [str(at) for at in range(max(3, self.width - has_index))]:
            return
        later = [cell for at in rows if at > first for cell in rows[at][: self.width]]
        if has_index:
            self.names = ["index", "x", "y", "z", "intensity", *cells[5:]][: self.width]
        elif all(cell.lstrip("-").isdecimal() for cell in later):
            raise InputError(
                f"line {first} may be a row, or a header of column numbers; remove it if it is a "
                "header, and put the columns' names above it if it is not"
            )
        self.first_line = first + 1

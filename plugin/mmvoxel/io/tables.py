"""Tables of numbers in text files, as people and spreadsheets save them."""

from __future__ import annotations

import itertools
import re
from pathlib import Path
from typing import TYPE_CHECKING, Iterator, Sequence

import numpy as np

from ..errors import InputError
from .files import read_text
from .text_layout import COMMENT, FILLER, TextLayout

if TYPE_CHECKING:
    from pyarrow import ChunkedArray

SAMPLED_LINES = 200
MAX_LINE_CHARACTERS = 100_000
MISSING = ["", "na", "n/a", "null", "none"]
# Each starts with the line break, which `re` finds many times faster than `^`.
_NOT_A_ROW = re.compile(rf"\n(?![-\d])(?:{COMMENT.pattern}.*|[{FILLER}]+(?=\n))")
_LOOSE_END = re.compile(r"\n(?<=[,;| \t]\n)")
_FULL_WIDTH_DIGIT = re.compile("[\uff10-\uff19]")
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
_THOUSANDS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


def _filled_lines(text: str, first: int = 1) -> Iterator[tuple[int, re.Match[str]]]:
    lines = enumerate(re.finditer(r".*\n", text), first)
    return ((at, line) for at, line in lines if line[0].strip(FILLER + "\n"))


def _plain(text: str) -> str:
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    return (text if text.endswith("\n") else text + "\n").replace("\u2212", "-")


def _tidied(rows: str, separator: str, width: int) -> str:
    """Comments and empty rows become empty lines, and no row has more separators than it needs."""
    rows = _NOT_A_ROW.sub("\n", "\n" + rows)
    if separator == " ":
        rows = re.sub("  +", " ", rows.replace("\t", " ").replace("\xa0", " "))
        return rows.replace("\n ", "\n").replace(" \n", "\n")[1:]
    if _LOOSE_END.search(rows):
        mark = re.escape(separator)
        cell = rf'(?:"[^"\n]*"|[^{mark}"\n])*'
        rows = re.sub(
            rf"(\n(?:{cell}{mark}){{{width - 1}}}{cell}){mark}[{mark} \t]*(?=\n)", r"\1", rows
        )
    return rows[1:]


class Rows:
    """Lines of `width` cells, of which the first is the file's line `first_line`."""

    def __init__(
        self, text: str, separator: str, width: int, first_line: int, width_is_from: str
    ) -> None:
        self._text, self._first_line = _tidied(_plain(text), separator, width), first_line
        self._separator, self.width, self._width_is_from = separator, width, width_is_from

    def line_of(self, row: int) -> int:
        return next(itertools.islice(_filled_lines(self._text, self._first_line), row, None))[0]

    def _cells(self, columns: Sequence[int]) -> list[ChunkedArray]:
        import pyarrow as pa
        from pyarrow import compute, csv

        misfits, names = [], [str(at) for at in range(self.width)]

        def refuse(row: csv.InvalidRow) -> str:
            misfits.append(row)
            return "error"

        try:
            table = csv.read_csv(
                pa.py_buffer(self._text.encode() or b"\n"),
                csv.ReadOptions(use_threads=False, column_names=names),
                csv.ParseOptions(delimiter=self._separator, invalid_row_handler=refuse),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=[names[at] for at in set(columns)],
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            if not misfits:
                raise InputError("a line is over 1 MiB long; save one row a line") from None
            raise InputError(
                f"line {self.line_of(misfits[0].number - 1)}: {misfits[0].text!r:.60} has "
                f"{misfits[0].actual_columns} values, but {self._width_is_from} {self.width}"
            ) from None
        return [compute.utf8_trim(table[names[at]], ' \t"\xa0\x1a') for at in columns]

    def texts(self, column: int) -> list[str]:
        return self._cells([column])[0].to_pylist()

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """(rows, columns) float64, with NaN for an empty cell."""
        import pyarrow as pa
        from pyarrow import compute

        as_written = cells = self._cells(columns)
        if not self._text.isascii() and _FULL_WIDTH_DIGIT.search(self._text):
            cells = [compute.utf8_normalize(each, "NFKC") for each in cells]
        if self._has_decimal_commas(cells):
            cells = [compute.replace_substring(each, ",", ".") for each in cells]
        values = np.empty((len(cells[0]), len(cells)))
        for at, column in enumerate(cells):
            is_missing = compute.is_in(compute.ascii_lower(column), pa.array(MISSING))
            if compute.any(is_missing).as_py():
                column = compute.if_else(is_missing, "nan", column)
            try:
                values[:, at] = compute.cast(column, pa.float64()).to_numpy()
            except pa.ArrowInvalid:
                is_number = compute.match_substring_regex(column, _NUMBER, ignore_case=True)
                row = max(0, compute.index(is_number, False).as_py())
                raise self._fault(as_written[at], row, "is not a number") from None
        return values

    def _fault(self, column: ChunkedArray, row: int, cause: str) -> InputError:
        cell = column[row].as_py()
        if re.fullmatch(r"[-+]?\d+([.,' \xa0\u202f]\d{3})+([.,]\d*)?", cell):
            cause += "; save the numbers with no thousands separator, and best with a decimal point"
        return InputError(f"line {self.line_of(row)}: {cell!r:.40} {cause}")

    def _has_decimal_commas(self, cells: Sequence[ChunkedArray]) -> bool:
        """12,345 is twelve and a bit only if other numbers show that, as 0,678 and 9,1 do."""
        from pyarrow import compute

        def matching(pattern: str) -> np.ndarray:
            return np.array([compute.match_substring_regex(x, pattern).to_numpy() for x in cells])

        if ("," if self._separator != "," else '"') not in self._text:
            return False
        commas, points = matching(","), matching(r"\.")
        if not commas.any() or commas.sum() < points.sum():
            return False
        doubtful = matching(_THOUSANDS)
        if (commas & ~doubtful).any() or commas[:3].all():
            doubtful &= points
        if doubtful.any():
            column, row = np.argwhere(doubtful)[0].tolist()
            raise self._fault(cells[column], row, "is ambiguous: its mark may group thousands")
        return True


class TextTable(Rows):
    """A whole file. `names` and `units` are its `TextLayout`'s."""

    def __init__(self, path: Path) -> None:
        self.path = path
        text = _plain(read_text(path))
        sample = {at: x[0][:-1] for at, x in itertools.islice(_filled_lines(text), SAMPLED_LINES)}
        for at, line in sample.items():
            if len(line) >= MAX_LINE_CHARACTERS or "\0" in line:
                raise InputError(
                    f"line {at}: binary data, or over {MAX_LINE_CHARACTERS:,} characters; save "
                    "the file as UTF-8 text, with one row a line"
                )
        layout = TextLayout(sample)
        self.names, self.units, first = layout.names, layout.units, layout.first_line
        rows = text.split("\n", first - 1)[-1] if first else ""
        source = "the header has" if self.names else "the other rows have"
        super().__init__(rows, layout.separator, layout.width or 3, first or 1, source)

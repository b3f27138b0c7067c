"""Points in .csv, .txt and .xyz files."""

from __future__ import annotations

from array import array
from pathlib import Path

import numpy as np

from ..tables import TextTable
from .columns import MAX_POINTS, Chooser, check_point_count


def read(path: Path, choose: Chooser) -> np.ndarray:
    table = TextTable(path)
    chosen = choose(table.names) if table.names else choose([None] * (table.width or 3))
    values = array("d")
    for count, (line, cells) in enumerate(table.rows(), 1):
        if count > MAX_POINTS:
            check_point_count(count)
        values.extend([table.number(cells[at], line) for at in chosen])
    return np.array(values).reshape(-1, len(chosen))

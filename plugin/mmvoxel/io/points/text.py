"""Points in .csv, .txt and .xyz files."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ..tables import TextTable
from .columns import Chooser, check_point_count


def read(path: Path, choose: Chooser) -> np.ndarray:
    table = TextTable(path)
    points = table.numbers(choose(table.names) if table.names else choose([None] * table.width))
    check_point_count(len(points))
    return points

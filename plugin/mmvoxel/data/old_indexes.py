"""Tells whether an index that does not count its samples was cut short."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..io.points import natural_order
from .index import Index
from .recordings.layout import is_saved_frame

SPLIT_FILES = ("train.jsonl", "val.jsonl")


def _is_split_by_place(train: Index, val: Index) -> bool:
    """That leaves the frames between the two out of both."""
    if not (train.map_range and len(train) and len(val)):
        return False
    first, second = (np.array([x.frame.pose[:2, 3] for x in each]) for each in (train, val))
    nearest = min(np.hypot(*(first - place).T).min() for place in second)
    return bool(nearest >= 2 * np.abs(train.map_range).max())


def check_not_cut(index: Index) -> None:
    """Only where create-data saved the clouds itself does each belong to one of its indexes."""
    paths = [index.path.with_name(name) for name in SPLIT_FILES]
    is_of_a_pair = index.path in paths and all(map(Path.is_file, paths))
    if index.sample_count is not None or not (is_of_a_pair and len(index)):
        return
    name = Path(index[-1].frame.points)
    first, last = index.root / index[0].frame.points, index.root / name
    is_saved = index.source == "simulated" or is_saved_frame(name)
    files = sorted(last.parent.glob("*.npy"), key=natural_order) if is_saved else []
    if last not in files[:-1] or not first.is_file():
        return
    following = files[files.index(last) + 1]
    entry = json.dumps(name.with_name(following.name).as_posix()).encode()
    is_from_an_earlier_run = following.stat().st_mtime < first.stat().st_mtime
    if is_from_an_earlier_run or any(entry in path.read_bytes() for path in paths):
        return
    if not _is_split_by_place(*map(Index, paths)):
        raise InputError(
            f"{index.path} ends after {len(index):,} samples, but the next one, {following}, is in "
            "no index, so it was cut short; copy it again. If you shortened it yourself, add "
            f'"sample_count": {len(index)} to its first line.'
        )

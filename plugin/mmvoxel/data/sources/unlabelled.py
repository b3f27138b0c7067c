"""The frames that a path on the command line stands for: files, a user's folder or an index."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Mapping, NamedTuple

from ...io.calibration import RIG_FILE, has_cameras
from ...io.points import NoPointFilesError, find_point_files
from ...io.projection import Projection
from ..index import Index, Sample, Sweep
from .earlier_sweeps import link_sweeps


class Frames(NamedTuple):
    samples: Any  # a sequence of Sample
    root: Path
    reader: Mapping[str, Any]  # for read_points


def _holds_recordings(path: Path) -> bool:
    """A folder with point files of its own, and no cameras, stands for those."""
    try:
        return has_cameras(path) or not find_point_files(path)
    except NoPointFilesError:
        marks = ("points", "*/points", f"*/{RIG_FILE}", "*/poses.*", "*/polylines")
        return any(any(path.glob(each)) for each in marks)


def loose_frames(*paths: Path) -> Frames:
    samples = [Sample(file.stem, Sweep(str(file)), {}) for file in find_point_files(*paths)]
    return Frames(samples, Path(), {})


def frames_in(path: Path, **reader_options: Any) -> Frames:
    if path.suffix == ".jsonl":
        index = Index(path)
        return Frames(index, index.root, {**index.reader, **reader_options})
    if not _holds_recordings(path):
        return loose_frames(path)._replace(reader=reader_options)
    # Here, as poses need the `maps` extra.
    from .recording import move_under, read_recording, recordings_in, shared_reader

    recordings = [read_recording(each, Projection()) for each in recordings_in(path)]
    reader = shared_reader(recordings, reader_options)
    for recording in recordings:
        move_under(Path(os.path.abspath(path)), recording)
        link_sweeps(recording.posed)
    return Frames([frame for each in recordings for frame in each.frames], path, reader)

"""The frames that a path on the command line stands for: files, a user's folder or an index."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping, NamedTuple

from ...io.calibration import has_cameras
from ...io.points import NoPointFilesError, find_point_files
from ...io.projection import Projection
from ..index import Index, Sample, Sweep
from .earlier_sweeps import link_sweeps


class Frames(NamedTuple):
    samples: Any  # a sequence of Sample
    root: Path
    reader: Mapping[str, Any]  # for read_points


def is_dataset(path: Path) -> bool:
    """An index, or a folder laid out as for `create-data custom`."""
    return path.suffix == ".jsonl" or has_cameras(path) or _has_only_subfolder(path)


def _has_only_subfolder(path: Path) -> bool:
    """A folder with point files of its own stands for those."""
    try:
        return (path / "points").is_dir() and not find_point_files(path)
    except NoPointFilesError:
        return True


def loose_frames(*paths: Path) -> Frames:
    samples = [Sample(file.stem, Sweep(str(file)), {}) for file in find_point_files(*paths)]
    return Frames(samples, Path(), {})


def frames_in(path: Path, **reader_options: Any) -> Frames:
    if not is_dataset(path):
        return loose_frames(path)._replace(reader=reader_options)
    if path.suffix == ".jsonl":
        index = Index(path)
        return Frames(index, index.root, {**index.reader, **reader_options})
    from .recording import read_recording, reader_for  # here, as poses need the `maps` extra

    recording = read_recording(path, Projection())
    link_sweeps(recording.posed)
    return Frames(recording.frames, path, reader_for(path, recording.frames, **reader_options))

"""The frames that a path on the command line stands for: files, a folder, a bag or an index."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Mapping, NamedTuple, Sequence

import numpy as np

from ...errors import InputError
from ...io.bags import is_bag
from ...io.calibration import RIG_FILE, has_cameras
from ...io.points import NoPointFilesError, find_point_files
from ...io.projection import Projection
from ..earlier_sweeps import link_sweeps
from ..index import Index, Sample, Sweep
from .options import RecordingOptions

POSE_FILES = ("poses.csv", "poses.json", "poses.txt")


class Frames(NamedTuple):
    samples: Any  # a sequence of Sample
    root: Path
    reader: Mapping[str, Any]  # for read_points
    projection: Projection | None = None  # from degrees to the poses' metres
    recordings: Sequence[Any] = ()  # which keep a bag's files from being removed

    @property
    def has_poses(self) -> bool:
        if self.recordings:
            return any(each.has_poses for each in self.recordings)
        return any(not np.array_equal(each.frame.pose, np.eye(4)) for each in self.samples)

    def posed(self) -> Sequence[Sample]:
        """Those that have a pose."""
        if self.recordings:
            return [x for each in self.recordings if each.has_poses for x in each.posed]
        return self.samples if self.has_poses else []


def has_loose_clouds(folder: Path) -> bool:
    """Beside a bag, a text file is more likely a log or a note."""
    try:
        files = find_point_files(folder)
    except NoPointFilesError:
        return False
    is_text = all(each.suffix.lower() in (".csv", ".txt") for each in files)
    return not (is_text and any(map(is_bag, folder.iterdir())))


def _holds_recordings(path: Path) -> bool:
    """A folder with point files of its own, and no cameras or poses, stands for those."""
    if not path.is_dir():
        return is_bag(path)
    if has_loose_clouds(path):
        return has_cameras(path) or any((path / name).is_file() for name in POSE_FILES)
    clouds = "points", "velodyne"
    marks = *clouds, *(f"*/{each}" for each in (*clouds, RIG_FILE, "poses.*", "polylines"))
    is_marked = has_cameras(path) or any(any(path.glob(each)) for each in marks)
    return is_marked or any(map(is_bag, path.iterdir()))


def loose_frames(*paths: Path) -> Frames:
    samples = [Sample(file.stem, Sweep(str(file)), {}) for file in find_point_files(*paths)]
    return Frames(samples, Path(), {})


def frames_in(path: Path, with_cameras: bool = True, **given: Any) -> Frames:
    """`given` are `RecordingOptions`, and those of `read_points`."""
    options, reader = RecordingOptions.split(given)
    if not _holds_recordings(path):
        projection = Projection(options.origin, options.projection)
        options.origin = options.projection = None
        if options.flags():
            raise InputError(f"{path} is no recording, so leave out {options.flags()}")
        if path.suffix != ".jsonl":
            return loose_frames(path)._replace(reader=reader)
        index = Index(path)
        if index.projection and not projection.is_given:
            projection = Projection(**index.projection)
        return Frames(index, index.root, {**index.reader, **reader}, projection)
    # Here, as poses need the `maps` extra.
    from .recording import RecordingReader, move_under, recordings_in, shared_reader

    reading = RecordingReader(given, with_cameras=with_cameras)
    recordings = [reading.read(each) for each in recordings_in(path)]
    reader = shared_reader(recordings, reader)
    for recording in recordings:
        move_under(Path(os.path.abspath(path)), recording)
        link_sweeps(recording.posed)
    samples = [frame for each in recordings for frame in each.frames]
    return Frames(samples, path, reader, reading.projection, recordings)

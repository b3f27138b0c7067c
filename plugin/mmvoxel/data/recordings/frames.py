"""The one reader of frames: from point files, a folder, a bag, an index or an array."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping, NamedTuple, Sequence

import numpy as np

from ...errors import InputError
from ...extras import naming_extras
from ...io.bags import is_bag
from ...io.points import find_point_files
from ...io.projection import Projection
from ..index import Index, Sample, Sweep
from ..preparation import Preparation
from ..sweeps import link_sweeps
from .layout import recordings_in
from .options import FOR_BARE_CLOUDS, RecordingOptions

if TYPE_CHECKING:
    from .recording import Recording


class Frames(NamedTuple):
    samples: Sequence[Sample]
    root: Path  # of their files
    reader: Mapping[str, Any]  # options of read_points
    projection: Projection | None = None  # from degrees to the poses' metres
    recordings: Sequence[Recording] = ()  # which keep a bag's files from being removed
    preparation: Preparation | None = None  # how their clouds are made, if that is known

    def posed(self) -> Sequence[Sample]:
        """Those that have a pose."""
        if self.recordings:
            return [x for each in self.recordings if each.has_poses for x in each.posed]
        has_poses = any(not np.array_equal(each.frame.pose, np.eye(4)) for each in self.samples)
        return self.samples if has_poses else []


def plain_cloud(cloud: object) -> np.ndarray:
    """A copy, as a driver may fill its buffer again."""
    if np.asarray(cloud).dtype.names:
        raise InputError("cloud has named fields; give it to LivePredictor, or stack its columns")
    points = np.array(cloud, dtype=np.float64)
    if points.ndim != 2 or points.shape[1] < 3:
        raise InputError(f"cloud has shape {points.shape}, but it must be (N, 3 or more)")
    return points


def single_frame(points: np.ndarray) -> Frames:
    sweep = Sweep("The cloud", source=lambda **options: points)
    return Frames([Sample("", sweep, {})], Path(), {})


@naming_extras()
def frames_in(
    source: Path | Sequence[Path],
    with_cameras: bool = True,
    level: bool = True,
    needs_world: bool = False,
    keeps_pose_faults: bool = False,
    **given: Any,
) -> Frames:
    """The frames of a point file, a folder, a bag or an index, or of several point files.

    `needs_world` refuses poses that would put the frames in the wrong place on a map.
    `given` are `RecordingOptions`, and the options of `read_points`.
    """
    path, *others = [source] if isinstance(source, Path) else source
    options, reader = RecordingOptions.split(given)
    if others and (options.flags() or any(map(is_bag, [path, *others]))):
        raise InputError("bags and the flags of recordings take one path, which may be a folder")
    may_hold_any = not others and (path.is_dir() or is_bag(path))
    roots = recordings_in(path, bool(options.flags(FOR_BARE_CLOUDS))) if may_hold_any else []
    if roots:
        from .recording import RecordingReader  # here, as only recordings need the `maps` extra
        from .worlds import check_one_world

        reading = RecordingReader(given, None, with_cameras, level, keeps_pose_faults)
        recordings = [reading.read(root, needs_world) for root in roots]
        if needs_world:
            check_one_world({each.root: each.world for each in recordings})
        reader = reading.shared_point_options(recordings)
        for recording in recordings:
            recording.move_under(path)
            link_sweeps(recording.posed)
        samples = [frame for each in recordings for frame in each.frames]
        preparation = reading.preparation(recordings, reader)
        return Frames(samples, path, reader, reading.projection, recordings, preparation)

    projection = Projection(options.origin, options.projection)
    options.origin = options.projection = None
    if options.flags():
        raise InputError(f"{path} is no recording, so leave out {options.flags()}")
    if others or path.suffix != ".jsonl":
        files = find_point_files(path, *others)
        return Frames([Sample(file.stem, Sweep(str(file)), {}) for file in files], Path(), reader)
    index = Index(path)
    if index.projection and not projection.is_given:
        projection = Projection(**index.projection)
    return Frames(index, index.root, {**index.reader, **reader}, projection, (), index.preparation)

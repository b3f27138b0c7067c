"""Reads frames as a model's record says that its training data was read."""

from __future__ import annotations

import functools
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np

from ...errors import InputError
from ...io.bags import is_bag
from ...io.points import PointLayoutWarning, read_points, unread_columns
from ...progress import note
from ..preparation import JoinedLidar, Preparation
from .frames import Frames, frames_in, plain_cloud
from .layout import MOUNTING_FILE, PREPARATION_FILE, is_saved_frame, recordings_in
from .lidar_rig import RawSweep, join_sweeps
from .options import FOR_BARE_CLOUDS, RecordingOptions
from .point_times import Timing


def in_model_frame(cloud: object, preparation: Preparation) -> np.ndarray:
    """Of a cloud that needs no joining or deskewing. Several lidars' is in their common frame."""
    points = plain_cloud(cloud)
    is_lone = len(preparation.lidars) == 1
    turn = preparation.lidars[0].mounting if is_lone else preparation.levelling
    return points if turn is None else join_sweeps([RawSweep(points, 0, turn)], None)


def _read_bare(path: str, preparation: Preparation, **options: Any) -> np.ndarray:
    return in_model_frame(read_points(path, **options), preparation)


def _has_layout(options: Mapping[str, Any]) -> bool:
    return bool(options.get("load_dim") or options.get("dtype"))


def _reader_options(trained: Preparation, given: Mapping[str, Any]) -> dict[str, Any]:
    """A layout that is given replaces the whole of the recorded one."""
    is_given = _has_layout(given)
    kept = {name: x for name, x in trained.reader.items() if name == "columns" or not is_given}
    return {**kept, **{name: x for name, x in given.items() if x is not None}}


def _recording_flags(
    trained: Preparation, roots: Sequence[Path], with_cameras: bool, given: Mapping[str, Any]
) -> dict[str, Any]:
    """Those of the record, but for each group in which the user has made another choice."""
    groups: list[tuple[str, ...]] = [("deskew", "no_deskew")]
    if all(map(is_bag, roots)):
        of_poses = "pose_topic", "world_frame", "body_frame", "odometry", "poses", "gnss_topic"
        groups += [("lidar_topics",), of_poses]
        if with_cameras and given.get("rig") is None:
            groups.append(("camera_topics",))
    open_flags = (x for names in groups if all(given.get(x) is None for x in names) for x in names)
    return {name: trained.flags[name] for name in open_flags if name in trained.flags}


def _check_layout(frames: Frames, given: Mapping[str, Any]) -> Frames:
    """A layout that the user gives is obeyed, but a recorded one may not be this file's."""
    first = str(frames.samples[0].frame.points) if frames.samples else ""
    if first.endswith(".bin") and _has_layout(frames.reader) and not _has_layout(given):
        with warnings.catch_warnings():
            warnings.simplefilter("error", PointLayoutWarning)
            try:
                read_points(first, **frames.reader)
            except PointLayoutWarning as doubt:
                raise InputError(
                    f"{doubt}. That layout is the one of the model's training data; give this "
                    "file's own with --load-dim and --dtype"
                ) from None
    return frames


def _bare_files(frames: Frames, trained: Preparation) -> Frames:
    """They come with no poses. Each is one lidar's raw sweep."""
    for sample in frames.samples:
        sample.frame.source = functools.partial(_read_bare, sample.frame.points, trained)
    unread = unread_columns(Path(frames.samples[0].frame.points), frames.reader.get("columns"))
    timings = [Timing(**each.timing) for each in trained.lidars if each.timing]
    is_skewed = any(each.column in unread and not each.deskewed_to for each in timings)
    found = replace(trained, lidars=[JoinedLidar("", np.eye(4))])
    return frames._replace(preparation=replace(found, deskewed=False if is_skewed else None))


def frames_as_trained(
    path: Path, trained: Preparation, with_cameras: bool, merged: bool, **given: Any
) -> Frames:
    """`given` are for `frames_in`, and win over the record. What create-data wrote is ready."""
    if path.suffix == ".jsonl":
        return frames_in(path, with_cameras, **given)
    is_saved, bare_clouds = is_saved_frame(path.resolve()), any(map(given.get, FOR_BARE_CLOUDS))
    roots = recordings_in(path, bare_clouds) if path.is_dir() or is_bag(path) else []
    if is_saved or (merged and not roots):  # whoever merged the sweeps has prepared them
        return frames_in(path, with_cameras, **given)._replace(preparation=trained)
    if roots and all((each / PREPARATION_FILE).is_file() for each in roots):
        frames = frames_in(path, with_cameras, **given)  # the flags were for the raw recording
        assert frames.preparation
        return frames._replace(preparation=replace(frames.preparation, flags=trained.flags))
    options = _reader_options(trained, given)
    if not roots:
        return _bare_files(_check_layout(frames_in(path, with_cameras, **options), given), trained)
    flags = _recording_flags(trained, roots, with_cameras, given)
    taken = RecordingOptions(**flags).flags()
    if taken:
        note(f"{path}: {taken} as for the model's training data")
    frames = frames_in(path, with_cameras, level=trained.levelling is not None, **options, **flags)
    _check_layout(frames, given)
    assert frames.preparation
    needs_none = {
        "rig": not (with_cameras and any(map(is_bag, roots))),
        "sensor_to_vehicle": all(
            (each.root / MOUNTING_FILE).is_file() or not each.has_poses
            for each in frames.recordings
        ),
    }
    met = {name: "" for name in needs_none if needs_none[name]}
    found = replace(frames.preparation, flags={**met, **frames.preparation.flags})
    for each in frames.recordings:
        if len(each.lidars) != len(trained.lidars):
            lidars = [JoinedLidar(lidar.name, lidar.mounting) for lidar in each.lidars]
            found = replace(found, lidars=lidars)
    return frames._replace(preparation=found)

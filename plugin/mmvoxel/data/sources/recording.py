"""The frames of a user's folder: its clouds, poses and images, without any polylines."""

from __future__ import annotations

import contextlib
import os
import warnings
from pathlib import Path
from typing import Any, Iterable, NamedTuple, Sequence

import numpy as np

from ...errors import InputError, MissingFileError, PoseError
from ...io.calibration import RIG_FILE
from ...io.points import (
    NoPointFilesError,
    find_point_files,
    natural_order,
    read_points,
    unread_columns,
)
from ...io.points.raw import layout_options
from ...io.pose_files import read_mounting, read_poses
from ...io.projection import Projection
from ...io.times import times_in_names
from ...progress import warn_unused
from ..index import Sample
from ..trajectory import pose_fault, poses_at, upright_fault
from .frame_files import ImageTimes, find_frames
from .frame_poses import SPARSE_STEP, Pairing, pose_frames

POSE_FILES = ("poses.csv", "poses.json", "poses.txt")
MAP_FILES = ("map.geojson", "map.osm")
MOUNTING_FILE = "sensor_to_vehicle.json"


class Recording(NamedTuple):
    root: Path
    frames: list[Sample]
    posed: list[Sample]  # all of them, if it has no poses
    unposed: list[Sample]
    has_poses: bool = False
    is_geographic: bool = False


def _pair_poses(path: Path, frames: list[Sample], projection: Projection) -> tuple[Pairing, bool]:
    trajectory = read_poses(path, projection)
    file_names = {each.token: Path(each.frame.points).name for each in frames}
    try:
        return pose_frames(trajectory, file_names, path), trajectory.is_geographic
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _check_poses(path: Path, posed: list[Sample], has_map: bool) -> None:
    sweeps = [each.frame for each in posed]
    tilt = upright_fault(sweeps)
    fault = pose_fault(sweeps) or (tilt if has_map else None)
    if fault:
        raise PoseError(f"{path}: {fault}")
    if tilt:
        warnings.warn(f"{path}: {tilt}.", stacklevel=1)


def _allow_for_motion(
    root: Path, frames: list[Sample], taken: ImageTimes, motion: Any, mounting: np.ndarray
) -> None:
    """Places each timed image's camera where it was, and not where it is at the frame's time."""
    timed = [(x, camera) for x in frames for camera in x.cameras if (camera.name, x.token) in taken]
    if not timed:
        return
    if motion is None or len(motion[0]) < 2 or np.median(np.diff(motion[0])) > SPARSE_STEP:
        warnings.warn(
            f"{root}: {len(timed):,} images have times of their own, but there are no poses within "
            "2 s of each other, so the vehicle's motion until the sweep is not allowed for.",
            stacklevel=1,
        )
        return
    wanted = np.array([taken[camera.name, sample.token] for sample, camera in timed])
    for (sample, camera), pose in zip(timed, poses_at(motion[0], motion[1], wanted) @ mounting):
        camera.camera_to_lidar = np.linalg.inv(sample.frame.pose) @ pose @ camera.camera_to_ego


def _warn_of_near_misses(root: Path) -> None:
    """Such as Poses.CSV or cameras.yaml."""
    known = {*POSE_FILES, *MAP_FILES, MOUNTING_FILE, RIG_FILE, "times.txt"}
    stems = {Path(name).stem for name in known} - {"map"}  # --map may name any
    near = (x.name for x in root.glob("*.*") if x.stem.lower() in stems or x.name.lower() in known)
    warn_unused(root, "these files have no name that is read", sorted(set(near) - known))


def read_recording(
    root: Path, projection: Projection, mounting_file: Path | None = None, has_map: bool = False
) -> Recording:
    _warn_of_near_misses(root)
    frames, image_times = find_frames(root)
    times = times_in_names([each.token for each in frames])
    if times is not None:  # by name, 1.25 would follow 1.5
        frames = [frames[at] for at in times.argsort(kind="stable")]
    paths = list(filter(Path.is_file, (root / name for name in POSE_FILES)))
    if mounting_file is None and (root / MOUNTING_FILE).is_file():
        mounting_file = root / MOUNTING_FILE
    if mounting_file and not paths:
        raise InputError(f"{mounting_file} applies to poses, but {root} has none")
    pairing = None
    for path in paths[:1]:
        warn_unused(root, f"{path.name} is read in place of", [x.name for x in paths[1:]])
        try:
            pairing, is_geographic = _pair_poses(path, frames, projection)
        except InputError as error:
            if has_map or mounting_file or path.name != "poses.txt" or type(error) is PoseError:
                raise
            # Release 0.1.0 passed over a file of this name.
            warnings.warn(f"{error}. The frames go on without poses.", stacklevel=1)
    mounting = read_mounting(mounting_file) if mounting_file else np.eye(4)
    if pairing is None:
        _allow_for_motion(root, frames, image_times, None, mounting)
        return Recording(root, frames, frames, [])
    poses = pairing.frames
    posed, unposed = ([x for x in frames if (x.token in poses) == has] for has in (True, False))
    for sample in posed:
        sample.frame.timestamp, pose = poses[sample.token]
        sample.frame.pose = pose @ mounting
    _check_poses(paths[0], posed, has_map)
    _allow_for_motion(root, posed, image_times, pairing.motion, mounting)
    return Recording(root, frames, posed, unposed, True, is_geographic)


def recordings_in(root: Path) -> list[Path]:
    """The folder itself or, if it has no frames of its own, those of its folders that have."""
    if not root.is_dir():
        raise MissingFileError(f"there is no folder {root}")

    def is_recording(folder: Path) -> bool:
        marks = (folder / name for name in ("points", "polylines", RIG_FILE, *POSE_FILES))
        return any(mark.exists() for mark in marks)

    with contextlib.suppress(NoPointFilesError):
        if is_recording(root) or find_point_files(root):
            return [root]
    folders = sorted(filter(Path.is_dir, root.glob("[!.]*")), key=natural_order)
    inner = list(filter(is_recording, folders))
    others = [each.name for each in folders if inner and each not in inner]
    warn_unused(root, "these folders hold no recording", others)
    return inner or [root]


def _reader_for(root: Path, frames: Iterable[Sample], **given: Any) -> dict[str, Any]:
    """One layout for every .bin file, so that a small or empty one is not guessed at."""
    reader = {name: value for name, value in given.items() if value is not None}
    raw_files = [root / x.frame.points for x in frames if x.frame.points.lower().endswith(".bin")]
    if raw_files:
        largest = max(raw_files, key=lambda path: path.stat().st_size)
        read_points(largest, **reader)
        reader.update(layout_options(largest, reader.get("load_dim"), reader.get("dtype")))
    return reader


def move_under(root: Path, recording: Recording) -> str:
    """Makes its paths relative to `root`, and its frames' names unique. Returns its own name."""
    name = Path(os.path.abspath(recording.root)).relative_to(root).as_posix()
    for sample in recording.frames if name != "." else ():
        sample.token = f"{name}/{sample.token}"
        sample.frame.points = sample.frame.points and f"{name}/{sample.frame.points}"
        for camera in sample.cameras:
            camera.image = camera.image and f"{name}/{camera.image}"
    return name


def shared_reader(recordings: Sequence[Recording], options: dict[str, Any]) -> dict[str, Any]:
    readers = {x.root: _reader_for(x.root, x.posed, **options) for x in recordings}
    fullest = max(readers, key=lambda root: len(readers[root]))
    for root, reader in readers.items():
        if any(readers[fullest][key] != value for key, value in reader.items()):
            raise InputError(
                f"the .bin files of {fullest} have {readers[fullest]}, and those of {root} "
                f"{reader}, but a dataset has one layout; save them alike"
            )
    first = next((x.root / x.posed[0].frame.points for x in recordings if x.posed), None)
    if first:
        unread = unread_columns(first, options.get("columns"))
        warn_unused(first, "these columns are not used, unless --columns names them", unread)
    return readers[fullest]

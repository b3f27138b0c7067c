"""The frames of a user's folder: its clouds, poses and images, without any polylines."""

from __future__ import annotations

import contextlib
import dataclasses
import re
import warnings
from pathlib import Path
from typing import Any, Iterable, NamedTuple

from scipy.spatial import cKDTree

from ...errors import InputError, MissingFileError
from ...io import images
from ...io.calibration import RIG_FILE, Camera, has_cameras, read_rig
from ...io.points import NoPointFilesError, find_point_files, natural_order, read_points
from ...io.points.raw import layout_options
from ...io.pose_files import read_mounting, read_poses
from ...io.projection import Projection
from ...io.times import times_in_names
from ..index import Sample, Sweep
from .frame_poses import Posed, pose_frames

POSE_FILES = ("poses.csv", "poses.json", "poses.txt")
MOUNTING_FILE = "sensor_to_vehicle.json"
NEAREST_IMAGE = 60_000_000  # in nanoseconds: over half the period of a camera at 10 Hz


class Recording(NamedTuple):
    root: Path
    frames: list[Sample]
    posed: list[Sample]  # all of them, if it has no poses
    unposed: list[Sample]
    has_poses: bool = False
    is_geographic: bool = False


def _by_frame(files: Iterable[Path]) -> dict[str, Path]:
    frames: dict[str, Path] = {}
    for path in files:
        name = re.sub(r"\.pcd$", "", path.stem)  # nuScenes' files end in .pcd.bin
        if frames.setdefault(name, path) != path:
            raise InputError(f"{frames[name]} and {path} name one frame; rename one")
    return frames


def _find_images(root: Path, rig: list[Camera]) -> dict[str, dict[str, Path]]:
    """By camera, and then by frame."""
    folders = {each.name: each for each in root.glob("images/[!.]*") if each.is_dir()}
    names = [camera.name for camera in rig]
    if set(folders) != set(names):
        raise InputError(
            f"{root / RIG_FILE} has the cameras {sorted(names)}, but {root / 'images'} has the "
            f"folders {sorted(folders)}; give each camera one folder"
        )
    return {
        name: _by_frame(
            x for x in folders[name].glob("[!.]*") if x.suffix.lower() in images.SUFFIXES
        )
        for name in names
    }


def _find_clouds(root: Path, image_names: Iterable[str] | None) -> dict[str, Path]:
    """Beside cameras, a loose text file is a cloud only if some image has a loose file's name."""
    if (root / "points").is_dir():
        return _by_frame(find_point_files(root / "points"))
    if image_names is None:
        return _by_frame(find_point_files(root))
    with contextlib.suppress(NoPointFilesError):
        clouds = _by_frame(find_point_files(root))
        is_text = all(path.suffix.lower() in (".csv", ".txt") for path in clouds.values())
        if not (is_text and clouds.keys().isdisjoint(image_names)):
            return clouds
    return {}


def _nearest_in_time(frames: list[str], images: dict[str, Path]) -> dict[str, Path]:
    """For a camera that is not triggered by the lidar, when both name their files by time."""
    wanted, times = times_in_names(frames), times_in_names(list(images))
    if wanted is None or times is None or images.keys() <= set(frames):
        return images
    apart, nearest = cKDTree((times - times[0])[:, None]).query((wanted - times[0])[:, None])
    paths = list(images.values())
    return {x: paths[at] for x, at, gap in zip(frames, nearest, apart) if gap <= NEAREST_IMAGE}


def _find_frames(root: Path) -> list[Sample]:
    """A frame for each cloud or, with no lidar, for each name that an image has."""
    rig = read_rig(root / RIG_FILE) if has_cameras(root) else []
    pictures = _find_images(root, rig) if rig else {}
    files = sorted(
        (path for each in pictures.values() for path in each.values()), key=natural_order
    )
    names = dict.fromkeys(path.stem for path in files)
    clouds = _find_clouds(root, names if rig else None) or names
    pictures = {name: _nearest_in_time(list(clouds), own) for name, own in pictures.items()}
    for name in (name for name, own in pictures.items() if own.keys().isdisjoint(clouds)):
        raise InputError(
            f"no image in {root / 'images' / name} has a frame's name; name each like its cloud, "
            f"as in {next(iter(clouds), '0001')}.jpg, or both by their time on one clock"
        )

    def with_image(camera: Camera, frame: str) -> Camera:
        path = pictures[camera.name].get(frame)
        return dataclasses.replace(
            camera, image=path.relative_to(root).as_posix() if path else None
        )

    return [
        Sample(
            name,
            Sweep(points.relative_to(root).as_posix() if points else ""),
            {},
            cameras=[with_image(camera, name) for camera in rig],
        )
        for name, points in clouds.items()
    ]


def _poses_of(path: Path, frames: list[Sample], projection: Projection) -> tuple[Posed, bool]:
    trajectory = read_poses(path, projection)
    try:
        posed = pose_frames(trajectory, {x.token: Path(x.frame.points).name for x in frames})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return posed, trajectory.is_geographic


def read_recording(
    root: Path, projection: Projection, mounting_file: Path | None = None, needs_poses: bool = False
) -> Recording:
    frames = _find_frames(root)
    times = times_in_names([each.token for each in frames])
    if times is not None:  # by name, 1.25 would follow 1.5
        frames = [frames[at] for at in times.argsort(kind="stable")]
    path = next(filter(Path.is_file, (root / name for name in POSE_FILES)), None)
    if mounting_file is None and (root / MOUNTING_FILE).is_file():
        mounting_file = root / MOUNTING_FILE
    if path is None:
        if mounting_file:
            raise InputError(f"{mounting_file} applies to poses, but {root} has none")
        return Recording(root, frames, frames, [])
    try:
        poses, is_geographic = _poses_of(path, frames, projection)
    except InputError as error:
        if needs_poses or mounting_file or path.name != "poses.txt":
            raise
        # Release 0.1.0 passed over a file of this name.
        warnings.warn(f"{error}. The frames go on without poses.", stacklevel=1)
        return Recording(root, frames, frames, [])
    mounting = read_mounting(mounting_file) if mounting_file else None
    posed, unposed = ([x for x in frames if (x.token in poses) == has] for has in (True, False))
    for sample in posed:
        sample.frame.timestamp, pose = poses[sample.token]
        sample.frame.pose = pose if mounting is None else pose @ mounting
    return Recording(root, frames, posed, unposed, True, is_geographic)


def recordings_in(root: Path) -> list[Path]:
    """The folder itself or, if it has no frames of its own, those of its folders that have."""
    if not root.is_dir():
        raise MissingFileError(f"there is no folder {root}")

    def is_recording(folder: Path) -> bool:
        marks = (folder / name for name in ("points", "polylines", RIG_FILE, *POSE_FILES))
        return any(mark.exists() for mark in marks)

    inner = sorted(filter(is_recording, root.glob("[!.]*/")), key=natural_order)
    with contextlib.suppress(NoPointFilesError):
        if is_recording(root) or find_point_files(root):
            return [root]
    return inner or [root]


def reader_for(root: Path, frames: Iterable[Sample], **given: Any) -> dict[str, Any]:
    """One layout for every .bin file, so that a small or empty one is not guessed at."""
    reader = {name: value for name, value in given.items() if value is not None}
    raw_files = [root / x.frame.points for x in frames if x.frame.points.lower().endswith(".bin")]
    if raw_files:
        largest = max(raw_files, key=lambda path: path.stat().st_size)
        read_points(largest, **reader)
        reader.update(layout_options(largest, reader.get("load_dim"), reader.get("dtype")))
    return reader

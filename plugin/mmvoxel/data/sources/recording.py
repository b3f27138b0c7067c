"""The frames of a user's folder: its clouds, poses and images, without any polylines."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from pathlib import Path
from typing import Any, Iterable, Mapping

import numpy as np

from ...errors import InputError, MissingFileError
from ...io import images
from ...io.calibration import RIG_FILE, Camera, has_cameras, read_rig
from ...io.points import NoPointFilesError, find_point_files, natural_order, read_points
from ...io.points.raw import likely_layout
from ...io.poses import read_poses
from ..index import Sample, Sweep

POSE_FILES = ("poses.csv", "poses.json")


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


def _sweeps(root: Path, clouds: Mapping[str, Path | None]) -> dict[str, Sweep]:
    path = next(filter(Path.is_file, (root / name for name in POSE_FILES)), None)
    poses, sweeps = read_poses(path) if path else {}, {}
    for name, points in clouds.items():
        known = poses.get(name) or (poses.get(points.name) if points else None)
        if path and not known:
            raise InputError(
                f"{path} has no pose for {name!r}; add one, or remove {points or 'its images'}"
            )
        where = points.relative_to(root).as_posix() if points else ""
        sweeps[name] = Sweep(where, known.timestamp, known.pose) if known else Sweep(where)
    return sweeps


def find_frames(root: Path) -> list[Sample]:
    """A frame for each cloud or, with no lidar, for each name that an image has."""
    if not root.is_dir():
        raise MissingFileError(f"there is no folder {root}")
    rig = read_rig(root / RIG_FILE) if has_cameras(root) else []
    pictures = _find_images(root, rig) if rig else {}
    files = sorted(
        (path for each in pictures.values() for path in each.values()), key=natural_order
    )
    names = dict.fromkeys(path.stem for path in files)
    clouds = _find_clouds(root, names if rig else None) or names
    for name in (name for name, own in pictures.items() if own.keys().isdisjoint(clouds)):
        raise InputError(
            f"no image in {root / 'images' / name} has a frame's name; name each like its cloud, "
            f"as in {next(iter(clouds), '0001')}.jpg"
        )

    def with_image(camera: Camera, frame: str) -> Camera:
        path = pictures[camera.name].get(frame)
        return dataclasses.replace(
            camera, image=path.relative_to(root).as_posix() if path else None
        )

    return [
        Sample(name, sweep, {}, cameras=[with_image(camera, name) for camera in rig])
        for name, sweep in _sweeps(root, clouds).items()
    ]


def reader_for(root: Path, frames: Iterable[Sample], **given: Any) -> dict[str, Any]:
    """One layout for every .bin file, so that a small or empty one is not guessed at."""
    reader = {name: value for name, value in given.items() if value is not None}
    raw_files = [root / x.frame.points for x in frames if x.frame.points.lower().endswith(".bin")]
    if raw_files:
        largest = max(raw_files, key=lambda path: path.stat().st_size)
        read_points(largest, **reader)
        layout = likely_layout(np.fromfile(largest, np.uint8, 1 << 26))
        if layout:
            reader = {"load_dim": layout.width, "dtype": layout.dtype, **reader}
    return reader

"""Finds the clouds and the images of a user's folder, and pairs them as frames."""

from __future__ import annotations

import contextlib
import dataclasses
import re
import warnings
from pathlib import Path
from typing import Dict, Iterable, Tuple

from scipy.spatial import cKDTree

from ...errors import InputError
from ...io import images
from ...io.calibration import RIG_FILE, Camera, has_cameras, read_rig
from ...io.points import NoPointFilesError, find_point_files, natural_order
from ...io.times import times_in_names
from ...progress import warn_unused
from ..index import Sample, Sweep

NEAREST_IMAGE = 60_000_000  # in nanoseconds: over half the period of a camera at 10 Hz
ImageTimes = Dict[Tuple[str, str], int]  # by camera and frame, for an image that has its own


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


def _nearest_in_time(
    frames: list[str], files: dict[str, Path]
) -> dict[str, tuple[Path, int]] | None:
    """For a camera that is not triggered by the lidar, when both name their files by time."""
    wanted, times = times_in_names(frames), times_in_names(list(files))
    if wanted is None or times is None or files.keys() <= set(frames):
        return None
    apart, nearest = cKDTree((times - times[0])[:, None]).query((wanted - times[0])[:, None])
    timed = list(zip(files.values(), times.tolist()))
    return {x: timed[at] for x, at, gap in zip(frames, nearest, apart) if gap <= NEAREST_IMAGE}


def _read_rig(root: Path) -> list[Camera]:
    if has_cameras(root):
        return read_rig(root / RIG_FILE)
    for present, absent in (("images", RIG_FILE), (RIG_FILE, "images/")):
        if (root / present).exists():
            warnings.warn(
                f"{root / present} is not used, as there is no {absent} beside it.", stacklevel=1
            )
    return []


def find_frames(root: Path) -> tuple[list[Sample], ImageTimes]:
    """A frame for each cloud or, with no lidar, for each name that an image has."""
    rig = _read_rig(root)
    pictures = _find_images(root, rig) if rig else {}
    files = sorted((x for each in pictures.values() for x in each.values()), key=natural_order)
    names = dict.fromkeys(path.stem for path in files)
    clouds = _find_clouds(root, names if rig else None) or names
    times: ImageTimes = {}
    for name, own in pictures.items():
        timed = _nearest_in_time(list(clouds), own)
        if timed is not None:
            pictures[name] = {frame: path for frame, (path, _) in timed.items()}
            times.update({(name, frame): time for frame, (_, time) in timed.items()})
        if pictures[name].keys().isdisjoint(clouds):
            raise InputError(
                f"no image in {root / 'images' / name} has a frame's name; name each like its "
                f"cloud, as in {next(iter(clouds), '0001')}.jpg, or both by their time on one clock"
            )
    used = {path for own in pictures.values() for frame, path in own.items() if frame in clouds}
    unused = [path.relative_to(root) for path in files if path not in used]
    warn_unused(root, "these images belong to no frame", unused)

    def relative(path: Path | None) -> str | None:
        return path.relative_to(root).as_posix() if path else None

    def cameras_of(frame: str) -> list[Camera]:
        return [dataclasses.replace(x, image=relative(pictures[x.name].get(frame))) for x in rig]

    frames = [
        Sample(name, Sweep(relative(points) or ""), {}, cameras=cameras_of(name))
        for name, points in clouds.items()
    ]
    return frames, times

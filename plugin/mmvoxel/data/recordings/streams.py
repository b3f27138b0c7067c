"""Finds the clouds and the images of a user's folder, and pairs a recording's as frames."""

from __future__ import annotations

import contextlib
import dataclasses
import re
import warnings
from pathlib import Path
from typing import Dict, Iterable, NamedTuple, Tuple

import numpy as np
from scipy.spatial import cKDTree

from ...errors import InputError
from ...io import images
from ...io.calibration import LIDARS_FILE, RIG_FILE, Camera, has_cameras, read_lidars, read_rig
from ...io.kitti import KittiCalibration
from ...io.points import NoPointFilesError, find_point_files, natural_order
from ...io.times import times_in_names
from ...progress import warn_unused
from ..index import Sample, Sweep

NEAREST_IMAGE = 60_000_000  # in nanoseconds: over half the period of a camera at 10 Hz
ImageTimes = Dict[Tuple[str, str], int]  # by camera and frame, for an image that has its own
Files = Dict[str, Path]  # by the name of their frame, or their time


class Lidar(NamedTuple):
    name: str
    files: Files
    mounting: np.ndarray  # in the frame that poses and cameras refer to


class Sensors(NamedTuple):
    lidars: list[Lidar]
    cameras: list[tuple[Camera, Files]]
    in_bag: bool = False  # and so in a temporary folder


def _by_frame(files: Iterable[Path]) -> dict[str, Path]:
    frames: dict[str, Path] = {}
    for path in files:
        name = re.sub(r"\.pcd$", "", path.stem)  # nuScenes' files end in .pcd.bin
        if frames.setdefault(name, path) != path:
            raise InputError(f"{frames[name]} and {path} name one frame; rename one")
    return frames


def _check_folders(listing: Path, names: Iterable[str], parent: Path, kind: str) -> None:
    folders = sorted(each.name for each in parent.glob("[!.]*") if each.is_dir())
    if folders != sorted(names):
        raise InputError(
            f"{listing} has the {kind}s {sorted(names)}, but {parent} has the folders {folders}; "
            f"give each {kind} one folder"
        )


def _images_in(folder: Path) -> Files:
    return _by_frame(x for x in folder.glob("[!.]*") if x.suffix.lower() in images.SUFFIXES)


def point_folder(root: Path) -> Path | None:
    """KITTI's name counts only if it holds the clouds, since a recording may have it too."""
    if (root / "points").is_dir():
        return root / "points"
    with contextlib.suppress(NoPointFilesError):
        if (root / "velodyne").is_dir() and find_point_files(root / "velodyne"):
            return root / "velodyne"
    return None


def _find_clouds(root: Path, image_names: Iterable[str] | None) -> dict[str, Path]:
    """Beside cameras, a loose text file is a cloud only if some image has a loose file's name."""
    folder = point_folder(root)
    if folder:
        inner = [each.name for each in folder.glob("[!.]*") if each.is_dir()]
        warn_unused(folder, f"without a {LIDARS_FILE}, these folders are not read", sorted(inner))
        return _by_frame(find_point_files(folder))
    if image_names is None:
        return _by_frame(find_point_files(root))
    with contextlib.suppress(NoPointFilesError):
        clouds = _by_frame(find_point_files(root))
        is_text = all(path.suffix.lower() in (".csv", ".txt") for path in clouds.values())
        if not (is_text and clouds.keys().isdisjoint(image_names)):
            return clouds
    return {}


def nearest_in_time(
    frames: list[str], files: dict[str, Path]
) -> dict[str, tuple[Path, int]] | None:
    """For a sensor that is not triggered by the lidar, when both name their files by time."""
    wanted, times = times_in_names(frames), times_in_names(list(files))
    if wanted is None or times is None or files.keys() <= set(frames):
        return None
    apart, nearest = cKDTree((times - times[0])[:, None]).query((wanted - times[0])[:, None])
    timed = list(zip(files.values(), times.tolist()))
    return {x: timed[at] for x, at, gap in zip(frames, nearest, apart) if gap <= NEAREST_IMAGE}


def _find_cameras(root: Path, kitti: KittiCalibration | None) -> list[tuple[Camera, Files]]:
    if has_cameras(root):
        rig = read_rig(root / RIG_FILE)
        _check_folders(root / RIG_FILE, [x.name for x in rig], root / "images", "camera")
        return [(camera, _images_in(root / "images" / camera.name)) for camera in rig]
    for present, absent in (("images", RIG_FILE), (RIG_FILE, "images/")):
        if (root / present).exists():
            warnings.warn(
                f"{root / present} is not used, as there is no {absent} beside it.", stacklevel=1
            )
    return [(each, _images_in(root / each.name)) for each in (kitti.cameras if kitti else ())]


def find_sensors(root: Path, kitti: KittiCalibration | None) -> Sensors:
    cameras = _find_cameras(root, kitti)
    if (root / LIDARS_FILE).is_file():
        mountings = read_lidars(root / LIDARS_FILE)
        _check_folders(root / LIDARS_FILE, mountings, root / "points", "lidar")
        files = (_by_frame(find_point_files(root / "points" / name)) for name in mountings)
        return Sensors(list(map(Lidar, mountings, files, mountings.values())), cameras)
    names = {path.stem for _, own in cameras for path in own.values()}
    clouds = _find_clouds(root, names if cameras else None)
    return Sensors([Lidar("", clouds, np.eye(4))] if clouds else [], cameras)


def pair_frames(root: Path, sensors: Sensors) -> tuple[list[Sample], ImageTimes]:
    """A frame for each cloud of the first lidar or, with none, for each name that an image has."""
    pictures = {camera.name: own for camera, own in sensors.cameras}
    files = sorted((x for each in pictures.values() for x in each.values()), key=natural_order)
    clouds = sensors.lidars[0].files if sensors.lidars else dict.fromkeys(x.stem for x in files)
    times: ImageTimes = {}
    for name, own in pictures.items():
        timed = nearest_in_time(list(clouds), own)
        if timed is not None:
            pictures[name] = {frame: path for frame, (path, _) in timed.items()}
            times.update({(name, frame): time for frame, (_, time) in timed.items()})
        if sensors.in_bag and pictures[name].keys().isdisjoint(clouds):
            raise InputError(
                f"{root}: the images of {name} start at {min(own, key=float)} s and the clouds at "
                f"{min(clouds, key=float)} s, and none is within 60 ms of one; stamp them by one "
                "clock, or choose others with --camera-topics"
            )
        if pictures[name].keys().isdisjoint(clouds):
            raise InputError(
                f"no image in {root / 'images' / name} has a frame's name; name each like its "
                f"cloud, as in {next(iter(clouds), '0001')}.jpg, or both by their time on one clock"
            )
    used = {path for own in pictures.values() for frame, path in own.items() if frame in clouds}

    def within(path: Path) -> str:
        return str(path) if sensors.in_bag else path.relative_to(root).as_posix()

    unused = [x.stem if sensors.in_bag else within(x) for x in files if x not in used]
    warn_unused(root, "these images belong to no frame", unused)

    def cameras_of(frame: str) -> list[Camera]:
        found = ((camera, pictures[camera.name].get(frame)) for camera, _ in sensors.cameras)
        return [dataclasses.replace(x, image=within(at) if at else None) for x, at in found]

    frames = [
        Sample(name, Sweep(within(points) if points else ""), {}, cameras=cameras_of(name))
        for name, points in clouds.items()
    ]
    return frames, times

"""What each sensor of a folder or a bag recorded, and how that is paired into frames."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Dict, NamedTuple, Tuple

import numpy as np
from scipy.spatial import cKDTree

from ...errors import InputError
from ...io.calibration import Camera
from ...io.files import ScratchFolder
from ...io.points import natural_order
from ...io.pose_files import Trajectory
from ...io.times import times_in_names
from ...progress import warn_unused
from ..index import Sample, Sweep

NEAREST_IMAGE = 60_000_000  # in nanoseconds: over half the period of a camera at 10 Hz
ImageTimes = Dict[Tuple[str, str], int]  # by camera and frame, for an image that has its own
Files = Dict[str, Path]  # by the name of their frame, or their time

GIVE_POSES = "pass --odometry to take them from the lidar, or --poses FILE"


class Lidar(NamedTuple):
    name: str
    files: Files
    mounting: np.ndarray  # in the frame that poses and cameras refer to
    is_raw: bool = False  # whether its kind of message is known never to be deskewed


class Poses(NamedTuple):
    path: Path  # that they come from
    trajectory: Trajectory
    mounting: np.ndarray  # of the lidar, on what the poses are of


class Fixes(NamedTuple):
    rows: np.ndarray  # (N, 4): the time in nanoseconds, longitude, latitude and altitude
    antenna: np.ndarray  # its pose in the lidar's frame


class Streams(NamedTuple):
    lidars: list[Lidar]
    cameras: list[tuple[Camera, Files]]
    poses: Poses | None
    scratch: ScratchFolder | None = None  # holds the files, if they come from a bag
    pose_fault: str | None = None  # why the poses that it has cannot be used
    fixes: Fixes | None = None  # of a GNSS receiver, that the poses are to be placed by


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


def pair_frames(root: Path, streams: Streams) -> tuple[list[Sample], ImageTimes]:
    """A frame for each cloud of the first lidar or, with none, for each name that an image has."""
    pictures = {camera.name: own for camera, own in streams.cameras}
    files = sorted((x for each in pictures.values() for x in each.values()), key=natural_order)
    clouds = streams.lidars[0].files if streams.lidars else dict.fromkeys(x.stem for x in files)
    times: ImageTimes = {}
    for name, own in pictures.items():
        timed = nearest_in_time(list(clouds), own)
        if timed is not None:
            pictures[name] = {frame: path for frame, (path, _) in timed.items()}
            times.update({(name, frame): time for frame, (_, time) in timed.items()})
        if streams.scratch and pictures[name].keys().isdisjoint(clouds):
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
        return str(path) if streams.scratch else path.relative_to(root).as_posix()

    unused = [x.stem if streams.scratch else within(x) for x in files if x not in used]
    warn_unused(root, "these images belong to no frame", unused)

    def cameras_of(frame: str) -> list[Camera]:
        found = ((camera, pictures[camera.name].get(frame)) for camera, _ in streams.cameras)
        return [dataclasses.replace(x, image=within(at) if at else None) for x, at in found]

    frames = [
        Sample(name, Sweep(within(points) if points else ""), {}, cameras=cameras_of(name))
        for name, points in clouds.items()
    ]
    own_times = times_in_names(list(clouds))
    if own_times is not None:  # by name, 1.25 would follow 1.5
        frames = [frames[at] for at in own_times.argsort(kind="stable")]
    return frames, times

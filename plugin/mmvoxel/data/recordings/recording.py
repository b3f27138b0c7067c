"""Makes a folder or a bag into frames: pairs its sensors, and gives each frame its pose."""

from __future__ import annotations

import os
import posixpath
from pathlib import Path
from typing import Any, NamedTuple, Sequence

import numpy as np

from ...errors import InputError, blaming
from ...io.bags import is_bag
from ...io.files import ScratchFolder
from ...io.points import read_points
from ...io.points.raw import layout_options
from ...io.projection import Projection
from ...progress import warn
from ..index import Sample
from ..trajectory import Motion, pose_fault, upright_fault
from .bag import read_bag
from .folder import read_folder
from .frame_poses import pose_frames
from .lidar_rig import join_lidars
from .options import RecordingOptions
from .streams import ImageTimes, pair_frames


class Recording(NamedTuple):
    root: Path
    frames: list[Sample]
    posed: list[Sample]  # all of them, if it has no poses
    unposed: list[Sample]
    has_poses: bool
    is_geographic: bool
    scratch: ScratchFolder | None  # holds a bag's files

    def move_under(self, folder: Path) -> str:
        """Makes its paths relative to `folder`, and its frames' names unique. Returns its name."""
        name = Path(os.path.relpath(self.root, folder)).as_posix()
        if name != ".":
            for sample in self.frames:
                sample.token = f"{name}/{sample.token}"
                sample.frame.points = sample.frame.points and f"{name}/{sample.frame.points}"
                for camera in sample.cameras:
                    camera.image = camera.image and posixpath.join(name, camera.image)
        return name


def _check_poses(path: Path, posed: list[Sample], has_map: bool) -> None:
    sweeps = [each.frame for each in posed]
    tilt = upright_fault(sweeps)
    fault = pose_fault(sweeps) or (tilt if has_map else None)
    if fault:
        raise InputError(f"{path}: {fault}")
    if tilt:
        warn(f"{path}: {tilt}.")


def _allow_for_motion(
    root: Path, frames: list[Sample], taken: ImageTimes, motion: Motion | None, mounting: np.ndarray
) -> None:
    """Places each timed image's camera where it was, and not where it is at the frame's time."""
    timed = [(x, camera) for x in frames for camera in x.cameras if (camera.name, x.token) in taken]
    if not timed:
        return
    if not (motion and motion.is_dense):
        warn(
            f"{root}: {len(timed):,} images have times of their own, but there are no poses within "
            "2 s of each other, so the vehicle's motion until the sweep is not allowed for."
        )
        return
    wanted = np.array([taken[camera.name, sample.token] for sample, camera in timed])
    for (sample, camera), pose in zip(timed, motion.at(wanted) @ mounting):
        camera.camera_to_lidar = np.linalg.inv(sample.frame.pose) @ pose @ camera.camera_to_ego


class RecordingReader:
    """Reads recordings that share their flags, and so one projection.

    A bag's files go into a temporary folder in `scratch`, and its images only `with_cameras`.
    """

    def __init__(
        self, given: dict[str, Any], scratch: Path | None = None, with_cameras: bool = True
    ) -> None:
        self.options, self.point_options = RecordingOptions.split(given)
        self.projection = Projection(self.options.origin, self.options.projection)
        self._scratch, self._with_cameras = scratch, with_cameras

    def read(self, root: Path, has_map: bool = False) -> Recording:
        if is_bag(root):
            streams = read_bag(root, self.options, ScratchFolder(self._scratch), self._with_cameras)
        else:
            streams = read_folder(root, self.options, self.projection)
        frames, image_times = pair_frames(root, streams)
        posed, unposed, motion, poses = frames, [], None, streams.poses
        mounting = poses.mounting if poses else np.eye(4)
        if poses:
            with blaming(poses.path):
                found, motion = pose_frames(poses.trajectory, frames, poses.path)
            posed = [each for each in frames if each.token in found]
            unposed = [each for each in frames if each.token not in found]
            for sample in posed:
                sample.frame.timestamp, pose = found[sample.token]
                sample.frame.pose = pose @ mounting
            _check_poses(poses.path, posed, has_map)
        _allow_for_motion(root, posed, image_times, motion, mounting)
        of_lidar = motion and Motion(motion.times, motion.poses @ mounting)
        no_deskew, tokens = bool(self.options.no_deskew), {each.token for each in unposed}
        join_lidars(root, frames, tokens, streams, of_lidar, self.point_options, no_deskew)
        is_geographic = bool(poses and poses.trajectory.is_geographic)
        return Recording(root, frames, posed, unposed, bool(poses), is_geographic, streams.scratch)

    def _point_options_of(self, recording: Recording) -> dict[str, Any]:
        names = (each.frame.points for each in recording.posed)
        raw_files = [recording.root / name for name in names if name.lower().endswith(".bin")]
        given = self.point_options
        if not raw_files:
            return dict(given)
        largest = max(raw_files, key=lambda path: path.stat().st_size)
        read_points(largest, **given)
        return {**given, **layout_options(largest, given.get("load_dim"), given.get("dtype"))}

    def shared_point_options(self, recordings: Sequence[Recording]) -> dict[str, Any]:
        """One layout for every .bin file, so that a small or empty one is not guessed at."""
        found = {each.root: self._point_options_of(each) for each in recordings}
        fullest = max(found, key=lambda root: len(found[root]))
        for root, options in found.items():
            if any(found[fullest][key] != value for key, value in options.items()):
                raise InputError(
                    f"the .bin files of {fullest} have {found[fullest]}, and those of {root} "
                    f"{options}, but a dataset has one layout; save them alike"
                )
        return found[fullest]

"""The frames of a user's folder or bag: its clouds, poses and images, without any polylines."""

from __future__ import annotations

import os
import posixpath
import warnings
from pathlib import Path
from typing import Any, Iterable, NamedTuple, Sequence

import numpy as np

from ...errors import InputError, MissingFileError, PoseError
from ...io.bags import is_bag
from ...io.calibration import LIDARS_FILE, RIG_FILE
from ...io.files import ScratchFolder
from ...io.kitti import CALIBRATION_FILE, KittiCalibration, read_kitti_calibration
from ...io.points import natural_order, read_points
from ...io.points.raw import layout_options
from ...io.pose_files import Trajectory, read_mounting, read_poses
from ...io.projection import Projection
from ...io.times import times_in_names
from ...progress import note, warn_unused
from ..index import Sample
from ..trajectory import move_along_z, pose_fault, poses_at, upright_fault
from .bag import unpack
from .frame_poses import SPARSE_STEP, Pairing, pose_frames
from .frames import POSE_FILES, has_loose_clouds
from .lidar_rig import join_lidars
from .options import RecordingOptions
from .streams import ImageTimes, Sensors, find_sensors, pair_frames, point_folder

MAP_FILES = ("map.geojson", "map.osm")
MOUNTING_FILE = "sensor_to_vehicle.json"


class Recording(NamedTuple):
    root: Path
    frames: list[Sample]
    posed: list[Sample]  # all of them, if it has no poses
    unposed: list[Sample]
    has_poses: bool = False
    is_geographic: bool = False
    scratch: ScratchFolder | None = None  # holds a bag's files


class _Poses(NamedTuple):
    path: Path
    pairing: Pairing
    mounting: np.ndarray  # of the lidar, on what the poses are of
    is_geographic: bool = False


def _pair_poses(path: Path, frames: list[Sample], trajectory: Trajectory) -> Pairing:
    file_names = {each.token: Path(each.frame.points).name for each in frames}
    try:
        return pose_frames(trajectory, file_names, path)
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
    known = {*POSE_FILES, *MAP_FILES, MOUNTING_FILE, RIG_FILE, LIDARS_FILE, "times.txt"}
    stems = {Path(name).stem for name in known} - {"map"}  # --map may name any
    near = (x.name for x in root.glob("*.*") if x.stem.lower() in stems or x.name.lower() in known)
    warn_unused(root, "these files have no name that is read", sorted(set(near) - known))


def _kitti_calibration(root: Path) -> KittiCalibration | None:
    path = root / CALIBRATION_FILE
    found = read_kitti_calibration(path) if path.is_file() else None
    if path.is_file() and not found:
        warnings.warn(f"{path} is not used, as it has no Tr or Tr_velo_to_cam.", stacklevel=1)
    return found


def _as_the_lidars(trajectory: Trajectory, kitti: KittiCalibration, path: Path) -> Trajectory:
    """KITTI's poses are its camera's, in the first one's frame. Other tools give the lidar's."""
    if not move_along_z(trajectory.poses):
        return trajectory
    note(f"{path}: the poses are taken as camera 0's, and become the lidar's by {CALIBRATION_FILE}")
    turned = np.linalg.inv(kitti.lidar_to_camera) @ trajectory.poses @ kitti.lidar_to_camera
    return trajectory._replace(poses=turned)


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
        if not is_bag(root):
            self.options.refuse_bag_flags(root)
            _warn_of_near_misses(root)
            kitti = _kitti_calibration(root)
            sensors = find_sensors(root, kitti)
            frames, image_times = _frames_in_order(root, sensors)
            poses = self._poses_of_folder(root, frames, kitti, has_map)
            return self._assemble(root, sensors, frames, image_times, poses, has_map)
        scratch = ScratchFolder(self._scratch)
        sensors, trajectory, mounting = unpack(root, self.options, scratch.path, self._with_cameras)
        frames, image_times = _frames_in_order(root, sensors)
        poses = (
            _Poses(root, _pair_poses(root, frames, trajectory), mounting) if trajectory else None
        )
        recording = self._assemble(root, sensors, frames, image_times, poses, has_map)
        return recording._replace(scratch=scratch)

    def _poses_of_folder(
        self, root: Path, frames: list[Sample], kitti: KittiCalibration | None, has_map: bool
    ) -> _Poses | None:
        paths = list(filter(Path.is_file, (root / name for name in POSE_FILES)))
        mounting_file = self.options.sensor_to_vehicle
        if mounting_file is None and (root / MOUNTING_FILE).is_file():
            mounting_file = root / MOUNTING_FILE
        if mounting_file and not paths:
            raise InputError(f"{mounting_file} applies to poses, but {root} has none")
        if not paths:
            return None
        path, *others = paths
        warn_unused(root, f"{path.name} is read in place of", [x.name for x in others])
        try:
            trajectory = read_poses(path, self.projection)
            if kitti and not mounting_file:
                trajectory = _as_the_lidars(trajectory, kitti, path)
            pairing = _pair_poses(path, frames, trajectory)
        except InputError as error:
            if has_map or mounting_file or path.name != "poses.txt" or type(error) is PoseError:
                raise
            # Release 0.1.0 passed over a file of this name.
            warnings.warn(f"{error}. The frames go on without poses.", stacklevel=1)
            return None
        mounting = read_mounting(mounting_file) if mounting_file else np.eye(4)
        return _Poses(path, pairing, mounting, trajectory.is_geographic)

    def _assemble(
        self,
        root: Path,
        sensors: Sensors,
        frames: list[Sample],
        image_times: ImageTimes,
        poses: _Poses | None,
        has_map: bool,
    ) -> Recording:
        recording, motion = Recording(root, frames, frames, []), None
        if poses:
            found, motion = poses.pairing
            posed, unposed = ([x for x in frames if (x.token in found) == has] for has in (1, 0))
            for sample in posed:
                sample.frame.timestamp, pose = found[sample.token]
                sample.frame.pose = pose @ poses.mounting
            _check_poses(poses.path, posed, has_map)
            recording = Recording(root, frames, posed, unposed, True, poses.is_geographic)
        mounting = poses.mounting if poses else np.eye(4)
        _allow_for_motion(root, recording.posed, image_times, motion, mounting)
        moving = motion and (motion[0], motion[1] @ mounting)
        no_deskew, tokens = bool(self.options.no_deskew), {x.token for x in recording.unposed}
        join_lidars(root, frames, tokens, sensors, moving, self.point_options, no_deskew)
        return recording


def _frames_in_order(root: Path, sensors: Sensors) -> tuple[list[Sample], ImageTimes]:
    frames, image_times = pair_frames(root, sensors)
    times = times_in_names([each.token for each in frames])
    if times is not None:  # by name, 1.25 would follow 1.5
        frames = [frames[at] for at in times.argsort(kind="stable")]
    return frames, image_times


def recordings_in(root: Path) -> list[Path]:
    """The bag or folder itself or, if it has no frames of its own, those in it that have."""
    if is_bag(root):
        return [root]
    if not root.is_dir():
        raise MissingFileError(f"there is no folder {root}")

    def is_recording(folder: Path) -> bool:
        marks = (folder / name for name in ("polylines", RIG_FILE, *POSE_FILES))
        return bool(point_folder(folder)) or any(mark.exists() for mark in marks)

    entries = sorted(root.glob("[!.]*"), key=natural_order)
    bags = list(filter(is_bag, entries))
    inner = [root] * (is_recording(root) or has_loose_clouds(root))
    folders = [] if inner else [x for x in entries if x.is_dir() and x not in bags]
    inner = inner or list(filter(is_recording, folders))
    if inner:  # a folder is often a bag's own frames, unpacked
        warn_unused(root, "beside other frames, these bags are not read", [x.name for x in bags])
    others = [each.name for each in folders if (inner or bags) and each not in inner]
    warn_unused(root, "these folders hold no recording", others)
    return inner or bags or [root]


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
            camera.image = camera.image and posixpath.join(name, camera.image)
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
    return readers[fullest]

"""Makes a folder or a bag into frames: pairs its sensors, and gives each frame its pose."""

from __future__ import annotations

import contextlib
import os
import posixpath
from dataclasses import replace
from pathlib import Path
from typing import Any, Collection, NamedTuple, Sequence

import numpy as np

from ...errors import InputError, blaming
from ...io.bags import is_bag
from ...io.files import ScratchFolder, read_json
from ...io.points import read_points
from ...io.points.raw import layout_options
from ...io.projection import Projection
from ...progress import note, warn
from ..index import Sample, Sweep
from ..preparation import JoinedLidar, Preparation
from ..trajectory import Motion, heading_fault, pose_fault
from .bag import read_bag
from .folder import read_folder
from .frame_poses import frame_times, part_of, pose_frames
from .gnss import placed_on_earth
from .layout import PREPARATION_FILE
from .levelling import Level, find_level, level_cameras
from .lidar_rig import LidarSetup, RigReader, join_lidars
from .options import RecordingOptions
from .streams import ImageTimes, Poses, Streams, pair_frames
from .worlds import World, world_of


class Recording(NamedTuple):
    root: Path
    frames: list[Sample]
    posed: list[Sample]  # all of them, if it has no poses
    unposed: list[Sample]
    has_poses: bool
    is_geographic: bool
    scratch: ScratchFolder | None  # holds a bag's files
    level: Level
    lidars: list[LidarSetup]
    is_deskewed: bool | None  # whether the motion is out of its clouds; None if it is not known
    world: World | None
    pose_fault: str | None = None  # why it is read without the poses that it has
    misplaced: Collection[str] = ()  # posed frames that `needs_world` would drop or refuse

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


def _check_poses(
    path: Path, sweeps: list[Sweep], turn: np.ndarray, level: Level, needs_world: bool
) -> None:
    """A world whose z is not up spoils a map, but not the motion from one frame to the next."""
    sweeps = [Sweep("", each.timestamp, each.pose @ turn) for each in sweeps]
    fault = pose_fault(sweeps) or (level.fault if needs_world or level.spoils_motion else None)
    fault = fault or heading_fault(np.array([each.pose for each in sweeps]))
    if fault:
        raise InputError(f"{path}: {fault}")
    if level.fault:
        warn(f"{path}: {level.fault}.")


def _is_mounted(poses: Poses | None) -> bool:
    if poses is None:
        return False
    is_upright = np.median(poses.trajectory.poses[:, 2, 2]) > 0.5
    return bool(poses.trajectory.world or (is_upright and (poses.mounting != np.eye(4)).any()))


def _allow_for_motion(
    root: Path, frames: list[Sample], taken: ImageTimes, motion: Motion | None, is_needed: bool
) -> None:
    """Places each timed image's camera where it was, and not where it is at the frame's time."""
    timed = [(x, camera) for x in frames for camera in x.cameras if (camera.name, x.token) in taken]
    if not timed:
        return
    if not motion:
        fault = (
            f"{root}: {len(timed):,} images have times of their own, but there are no poses within "
            "2 s of each other to allow for the vehicle's motion until the sweep"
        )
        if is_needed:
            raise InputError(f"{fault}. Give such poses, or pass --no-deskew to do without")
        warn(f"{fault}.")
        return
    wanted = np.array([taken[camera.name, sample.token] for sample, camera in timed])
    for (sample, camera), pose in zip(timed, motion.at(wanted)):
        assert sample.frame.smooth_pose is not None
        camera.camera_to_lidar = (
            np.linalg.inv(sample.frame.smooth_pose) @ pose @ camera.camera_to_ego
        )


class RecordingReader:
    """Reads recordings that share their flags, and so one projection.

    A bag's files go into a temporary folder in `scratch`, and its images only `with_cameras`.
    Without `level`, frames stay the lidar's own, as models from before levelling had them.
    With `keeps_pose_faults`, a recording whose poses cannot be used is read without them.
    """

    def __init__(
        self,
        given: dict[str, Any],
        scratch: Path | None = None,
        with_cameras: bool = True,
        level: bool = True,
        keeps_pose_faults: bool = False,
    ) -> None:
        self.options, self.point_options = RecordingOptions.split(given)
        self.projection = Projection(self.options.origin, self.options.projection)
        self._scratch, self._with_cameras, self._levels = scratch, with_cameras, level
        self._keeps_pose_faults = keeps_pose_faults
        self._is_first = True

    def _with_poses(self, root: Path, streams: Streams) -> Streams:
        """Adds those of --odometry, and places them by the fixes."""
        options, poses = self.options, streams.poses
        if options.odometry:
            from .odometry import odometry  # here, as only this needs its extra

            if not streams.lidars:
                raise InputError(f"{root} has no lidar for --odometry; give poses with --poses")
            rig = RigReader(self.point_options, True, None, options.deskews)
            part = options.seconds or (0, np.inf), bool(streams.fixes)
            with blaming(root):
                poses = Poses(root, odometry(streams.lidars[0], rig, *part), np.eye(4))
        if streams.fixes:
            with blaming(f"{root}, its NavSatFix", ". To do without it, pass --gnss-topic none"):
                poses = placed_on_earth(poses, streams.fixes, self.projection)
        return streams._replace(poses=poses)

    def _level(
        self, streams: Streams, posed: list[Sample], motion: Motion | None, needs_world: bool
    ) -> tuple[Level, Motion | None]:
        """Checks the lidar's poses, and turns them and its motion into the level frame's."""
        poses, names = streams.poses, [each.token for each in posed]
        matrices = np.array([each.frame.pose for each in posed]) if poses else None
        lidar = next(iter(streams.lidars), None)
        level = find_level(lidar, names, matrices, _is_mounted(poses), self.point_options)
        turn = np.eye(4) if level.poses_are_level else level.turn.T
        if poses:
            _check_poses(poses.path, [x.frame for x in posed], turn, level, needs_world)
        if not self._levels:
            turn, level = np.eye(4), Level(np.eye(4))
        for sample in posed:
            sample.frame.pose = sample.frame.pose @ turn
        return level, motion and Motion(motion.times, motion.poses @ turn)

    def read(self, root: Path, needs_world: bool = False) -> Recording:
        """`needs_world` says that its frames will be laid on a map, or on one another."""
        options, is_first, self._is_first = self.options, self._is_first, False
        if options.poses and not is_first and not is_bag(root):
            raise InputError(f"--poses is for one folder; save those of {root} in it, as poses.csv")
        if is_bag(root):
            streams = read_bag(root, options, self.projection, self._scratch, self._with_cameras)
        else:
            streams = read_folder(root, self.options, self.projection)
        try:
            if streams.pose_fault:
                raise InputError(streams.pose_fault)
            return self._recording_of(root, self._with_poses(root, streams), needs_world)
        except InputError as error:
            has_poses = streams.poses or streams.pose_fault or options.odometry
            if self._keeps_pose_faults and has_poses:
                with contextlib.suppress(InputError):  # which shows that the poses are not to blame
                    unposed = self._recording_of(root, streams._replace(poses=None), False)
                    return unposed._replace(pose_fault=str(error))
            raise

    def _recording_of(self, root: Path, streams: Streams, needs_world: bool) -> Recording:
        frames, image_times = pair_frames(root, streams)
        posed, motion, poses = frames, None, streams.poses
        misplaced: Collection[str] = ()
        if poses:
            with blaming(poses.path):
                posed, motion, misplaced = pose_frames(poses, frames, needs_world)
        level, motion = self._level(streams, posed, motion, needs_world)
        if level.degrees:
            note(f"{root}: the lidar's tilt of {level.degrees:.1f} degrees is taken out")
        times = frame_times(frames)
        if motion:
            for sample, pose in zip(posed, motion.at(np.array([times[x.token] for x in posed]))):
                sample.frame.smooth_pose = pose
        motion = motion if motion and motion.is_dense else None
        with blaming(root):
            part = part_of(frames, posed if poses else [], self.options)
        frames, posed = ([x for x in each if x.token in part] for each in (frames, posed))
        times = {each.token: times[each.token] for each in frames}
        for sample in frames:
            level_cameras(sample, level.turn)
        _allow_for_motion(
            root, posed, image_times, motion, bool(poses) and not self.options.no_deskew
        )
        placed = {each.token for each in posed}
        unposed = [each for each in frames if each.token not in placed]
        mounted = [x._replace(mounting=level.turn @ x.mounting) for x in streams.lidars]
        rig = RigReader(self.point_options, bool(poses), motion, self.options.deskews)
        lidars, is_deskewed = join_lidars(
            root, frames, times, {x.token for x in unposed}, streams._replace(lidars=mounted), rig
        )
        is_geographic = bool(poses and poses.trajectory.is_geographic)
        world = world_of(poses.trajectory, posed) if poses else None
        return Recording(
            *(root, frames, posed, unposed, bool(poses), is_geographic, streams.scratch),
            *(level, lidars, is_deskewed, world, None, placed if level.fault else misplaced),
        )

    def _preparation_of(self, recording: Recording, reader: dict[str, Any]) -> Preparation:
        """That of an extracted folder starts from the raw sweeps, which its model will be given."""
        path, turn = recording.root / PREPARATION_FILE, recording.level.turn
        if path.is_file():
            with blaming(path):
                saved = Preparation.from_json(read_json(path))
            lidars = [replace(each, mounting=turn @ each.mounting) for each in saved.lidars]
            return replace(saved, lidars=lidars, levelling=turn @ saved.levelling)
        lidars = [JoinedLidar(name, pose, x and x._asdict()) for name, pose, x in recording.lidars]
        levelling = turn if self._levels else None
        return Preparation(reader, self.options.as_json(), lidars, levelling, recording.is_deskewed)

    def preparation(self, recordings: Sequence[Recording], reader: dict[str, Any]) -> Preparation:
        """With the rig of the first that was deskewed. One in which nothing moved shows less."""
        found = [self._preparation_of(each, reader) for each in recordings]
        first = max(found, key=lambda each: bool(each.deskewed))
        lidars = first.lidars if all(len(x.lidars) == len(first.lidars) for x in found) else ()
        deskewed = False if any(x.deskewed is False for x in found) else first.deskewed
        return replace(first, lidars=lidars, deskewed=deskewed)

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

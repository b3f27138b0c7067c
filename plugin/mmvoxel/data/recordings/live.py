"""Makes each frame of a live drive from its raw sweeps, its images and the poses around it."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any, Mapping, NamedTuple, Union

import numpy as np

from ...errors import InputError, blaming
from ...io.calibration import Camera, read_rig
from ...io.geometry import as_mounting
from ...io.points import read_fields
from ...progress import warn
from ..index import Index, Sample, Sweep
from ..preparation import JoinedLidar, Preparation
from ..sweeps import OLDEST_SWEEP, sweeps_for
from ..trajectory import DROPOUT, MAX_SPEED, Motion, pose_fault
from .as_trained import in_model_frame
from .frames import Frames, single_frame
from .levelling import level_cameras
from .lidar_rig import RawSweep, join_sweeps
from .point_times import Timing, time_column
from .pose_jumps import without_steps

Cloud = Union[np.ndarray, Mapping[str, Any]]
Times = Union[float, Mapping[str, float]]

MAX_SECONDS = 1e10  # the year 2286; in any smaller unit, today's time is beyond it


def _with_pixels(camera: Camera, image: np.ndarray | None) -> Camera:
    pixels = None if image is None else np.ascontiguousarray(image)
    if pixels is not None and (pixels.dtype != np.uint8 or pixels.shape[2:] != (3,)):
        raise InputError(
            f"the image of {camera.name!r} is {pixels.dtype} of shape {pixels.shape}, but it must "
            "be (height, width, 3) uint8 RGB"
        )
    return dataclasses.replace(camera, image=None, camera_to_lidar=None, pixels=pixels)


def _nanoseconds(time: float) -> int:
    if not abs(time) < MAX_SECONDS:
        raise InputError(f"time is {time!r}, but it must be in seconds")
    return int(time) * 10**9 + round((time - int(time)) * 1e9)


def _fields_of(sweep: object) -> dict[str, np.ndarray] | None:
    """Of a structured array, or of a dict of columns. None for anything else."""
    if isinstance(sweep, np.ndarray) and sweep.dtype.names:
        return {name: sweep[name].ravel() for name in sweep.dtype.names}
    if not isinstance(sweep, Mapping):
        return None
    fields = {name: np.asarray(values) for name, values in sweep.items()}
    if not all(each.ndim == 1 and not each.dtype.names for each in fields.values()):
        return None
    if len(set(map(len, fields.values()))) > 1:
        lengths = {name: len(values) for name, values in fields.items()}
        raise InputError(f"the fields have {lengths} values, but each needs one for every point")
    return fields


def _by_lidar(given: Mapping[str, Any]) -> dict[str, Any]:
    """A topic may leave out its first slash."""
    return {name.lstrip("/"): each for name, each in given.items()}


def _with_cloud(sweep: Sweep, cloud: np.ndarray) -> Sweep:
    return dataclasses.replace(sweep, source=lambda **options: cloud)


class LiveFrame(NamedTuple):
    frames: Frames  # of this one alone
    raw: list[RawSweep]
    poses: dict[int, np.ndarray]  # by time


class LiveFrames:
    """`rig` is a cameras.json, or an index whose first sample has the cameras."""

    def __init__(self, trained: Preparation, rig: Path | None, merges_sweeps: bool) -> None:
        self._trained, self._merges_sweeps = trained, merges_sweeps
        self._levelling = np.eye(4) if trained.levelling is None else trained.levelling
        self._lidars = trained.lidars or [JoinedLidar("", self._levelling)]
        self._rig, turn = Sample("", Sweep(""), {}), self._levelling
        if rig and rig.suffix == ".jsonl":
            index = Index(rig)
            self._rig = index[0]
            if index.preparation and index.preparation.levelling is not None:
                turn = turn @ index.preparation.levelling.T
        elif rig:
            self._rig.cameras = read_rig(rig)
        level_cameras(self._rig, turn)
        self.cameras = self._rig.cameras
        self.reset()

    def reset(self) -> None:
        self._earlier: list[Sweep] = []
        self._last_raw: list[RawSweep] = []
        self._poses: dict[int, np.ndarray] = {}

    def _with_pose(self, pose: np.ndarray, time: int) -> dict[int, np.ndarray]:
        checked = as_mounting(np.asarray(pose).tolist(), "pose")
        oldest = time - OLDEST_SWEEP - DROPOUT
        return {**{at: each for at, each in self._poses.items() if at >= oldest}, time: checked}

    def add_pose(self, pose: np.ndarray, time: float) -> None:
        self._poses = self._with_pose(pose, _nanoseconds(time))

    def _cameras_with(self, images: Mapping[str, np.ndarray | None]) -> list[Camera]:
        names = [camera.name for camera in self.cameras]
        if not (isinstance(images, Mapping) and set(images) <= set(names)):
            given = list(images) if isinstance(images, Mapping) else type(images).__name__
            raise InputError(f"images is {given}, but it must be a dict of the cameras {names}")
        if names and all(images.get(name) is None for name in names):
            raise InputError(f"the model needs images, but there is none from any of {names}")
        return [_with_pixels(camera, images.get(camera.name)) for camera in self.cameras]

    def _stamps(self, time: Times | None) -> list[int | None]:
        """By lidar."""
        if not isinstance(time, Mapping):
            return [None if time is None else _nanoseconds(time)] * len(self._lidars)
        times = (_by_lidar(time).get(each.name.lstrip("/")) for each in self._lidars)
        return [None if each is None else _nanoseconds(each) for each in times]

    def _raw_sweep(self, lidar: JoinedLidar, sweep: object, stamp: int) -> RawSweep:
        fields = _fields_of(sweep)
        if fields is None:
            raise InputError("it must have named fields: a structured array, or a dict of columns")
        points = read_fields(fields, self._trained.reader.get("columns"))
        if time_column(fields) and not self._trained.lidars:
            raise InputError(
                f"its points have times, in {time_column(fields)!r}, but the checkpoint does not "
                "record whether training deskewed by them. Deskew it yourself if so, and leave "
                "that field out"
            )
        if not lidar.timing:
            return RawSweep(points, stamp, lidar.mounting)
        timing = Timing(**lidar.timing)
        if timing.column not in fields:
            raise InputError(
                f"it has the fields {list(fields)}, but training took the vehicle's motion out by "
                f"{timing.column!r}. Add that field, or pass a deskewed cloud as a plain array"
            )
        return RawSweep(points, stamp, lidar.mounting, timing, fields[timing.column].copy())

    def _raw_sweeps(self, cloud: Cloud, stamps: list[int | None]) -> list[RawSweep]:
        """Empty for a plain array, which is joined and deskewed already."""
        names = [each.name.lstrip("/") for each in self._lidars]
        if _fields_of(cloud) is not None:
            given = {names[0]: cloud}
        elif isinstance(cloud, Mapping):
            given = _by_lidar(cloud)
        else:
            return []
        if given.keys() != set(names) or given[names[0]] is None:
            wanted = [each.name for each in self._lidars]
            raise InputError(
                f"the model trained on the lidars {wanted}, so cloud must be a dict of their "
                "sweeps. Any but the first may be None, if it gave no sweep"
                if any(names)
                else "the model trained on one lidar, so cloud must be just its sweep"
            )
        found = []
        for lidar, name, stamp in zip(self._lidars, names, stamps):
            if given[name] is None:
                warn(f"The frame has no sweep from {lidar.name!r}, and goes on without it.")
                continue
            with blaming(f"the sweep of {lidar.name!r}" if name else "the sweep"):
                if stamp is None and any(each is not None for each in stamps):
                    raise InputError("time has no entry for it")
                found.append(self._raw_sweep(lidar, given[name], stamp or 0))
        return found

    def _motion(self, poses: Mapping[int, np.ndarray], time: int | None) -> Motion:
        new = poses.keys() - {each.timestamp for each in self._earlier if each.timestamp != time}
        if time is None or not any(abs(at - time) <= DROPOUT for at in new):
            raise InputError(
                "the model merges earlier sweeps, so each frame needs its pose and time; if it "
                "trained without any, pass options=['dataset.sweeps=0']"
                if self._merges_sweeps
                else "the vehicle's motion must be taken out as in training, so each frame needs "
                "its pose and time"
            )
        times = sorted(poses)
        found = np.array([poses[at] for at in times])
        has_only_yaw = (found[:, 2, 2] > 1 - 1e-9).all()  # so they are the level frame's already
        motion = Motion(np.array(times), found if has_only_yaw else found @ self._levelling.T)
        if self._earlier:
            self._check_step(motion, self._earlier[-1].timestamp, time)
        return without_steps(motion)

    def _check_step(self, motion: Motion, before: int, time: int) -> None:
        if time <= before:
            raise InputError(
                f"time is {time * 1e-9} s, which is not after the frame before; to start another "
                "recording, call reset()"
            )
        if time - before > OLDEST_SWEEP:
            warn(
                f"A frame came over {OLDEST_SWEEP * 1e-9:g} s after the one before, so it has no "
                "earlier sweeps. Is the time in seconds?"
            )
            return
        start, end = motion.at(np.array([before, time]))[:, :3, 3]
        speed = np.linalg.norm(end - start) / ((time - before) * 1e-9)
        if speed > MAX_SPEED:
            raise InputError(
                f"the pose has moved at {speed:,.0f} m/s since the frame before; give it in metres "
                "and the time in seconds. If the localiser has jumped, call reset()"
            )
        fault = pose_fault([Sweep("", at, pose) for at, pose in zip(*motion)])
        if fault:
            raise InputError(fault)

    def _sweeps_for(self, frame: Sweep, motion: Motion) -> list[Sweep]:
        earlier = list(self._earlier)
        if earlier and self._last_raw:  # its motion was a guess, and is now known
            earlier[-1] = _with_cloud(earlier[-1], join_sweeps(self._last_raw, motion))
        found = sweeps_for(frame, earlier)
        if not found:
            return []
        poses = motion.at(np.array([each.timestamp for each in found]))
        return [dataclasses.replace(each, pose=pose) for each, pose in zip(found, poses)]

    def read(
        self,
        cloud: Cloud,
        images: Mapping[str, np.ndarray | None],
        pose: np.ndarray | None,
        time: Times | None,
    ) -> LiveFrame:
        """It changes nothing. Call `keep` once the frame has been used."""
        cameras, stamps = self._cameras_with(images), self._stamps(time)
        raw, stamp = self._raw_sweeps(cloud, stamps), stamps[0]
        poses = self._poses if pose is None else self._with_pose(pose, stamp or 0)
        is_moved = any(each.timing or each.time != raw[0].time for each in raw)
        motion = self._motion(poses, stamp) if is_moved or self._merges_sweeps else None
        if is_moved and len(poses) == 1:
            warn("One pose shows no motion, so this frame is not deskewed; see add_pose.")
        points = join_sweeps(raw, motion) if raw else in_model_frame(cloud, self._trained)
        frames = single_frame(points)
        frame, sweeps = frames.samples[0].frame, []
        frame.timestamp = stamp or 0
        if motion and self._merges_sweeps:
            (frame.pose,) = motion.at(np.array([stamp]))
            sweeps = self._sweeps_for(frame, motion)
        sample = Sample("live", frame, {}, sweeps, cameras, self._rig.lidar_to_ego)
        return LiveFrame(frames._replace(samples=[sample]), raw if is_moved else [], poses)

    def keep(self, frame: LiveFrame) -> None:
        (sample,) = frame.frames.samples
        self._earlier = [*reversed(sample.sweeps), sample.frame]
        self._last_raw, self._poses = frame.raw, frame.poses

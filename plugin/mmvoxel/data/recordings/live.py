"""Gives each frame of a live drive its images, its pose and the sweeps that came before it."""

from __future__ import annotations

import dataclasses
import warnings
from pathlib import Path
from typing import Mapping, Sequence

import numpy as np

from ...errors import InputError
from ...io.calibration import Camera, read_rig
from ...io.geometry import as_mounting
from ..index import Index, Sample, Sweep
from ..sweeps import OLDEST_SWEEP, sweeps_for
from .frames import Frames, single_frame

MAX_SECONDS = 1e10  # the year 2286; in any smaller unit, today's time is beyond it


def _with_pixels(camera: Camera, image: np.ndarray | None) -> Camera:
    pixels = None if image is None else np.ascontiguousarray(image)
    if pixels is not None and (pixels.dtype != np.uint8 or pixels.shape[2:] != (3,)):
        raise InputError(
            f"the image of {camera.name!r} is {pixels.dtype} of shape {pixels.shape}, but it must "
            "be (height, width, 3) uint8 RGB"
        )
    return dataclasses.replace(camera, image=None, camera_to_lidar=None, pixels=pixels)


class LiveFrames:
    """`rig` is a cameras.json, or an index whose first sample has the cameras."""

    def __init__(self, rig: Path | None, merges_sweeps: bool) -> None:
        self.merges_sweeps = merges_sweeps
        self.earlier: list[Sweep] = []
        self.cameras: Sequence[Camera] = ()
        self.lidar_to_ego = np.eye(4)
        if rig and rig.suffix == ".jsonl":
            first = Index(rig)[0]
            self.cameras, self.lidar_to_ego = first.cameras, first.lidar_to_ego
        elif rig:
            self.cameras = read_rig(rig)

    def read(
        self,
        cloud: np.ndarray,
        images: Mapping[str, np.ndarray | None],
        pose: np.ndarray | None,
        time: float | None,
    ) -> Frames:
        """The next frame alone. Call `keep` once it has been used."""
        names = [camera.name for camera in self.cameras]
        if not (isinstance(images, Mapping) and set(images) <= set(names)):
            given = list(images) if isinstance(images, Mapping) else type(images).__name__
            raise InputError(f"images is {given}, but it must be a dict of the cameras {names}")
        if names and all(images.get(name) is None for name in names):
            raise InputError(f"the model needs images, but there is none from any of {names}")
        cameras = [_with_pixels(camera, images.get(camera.name)) for camera in self.cameras]
        frames = single_frame(np.asarray(cloud))
        frame = frames.samples[0].frame
        if pose is not None:
            frame.pose = as_mounting(np.asarray(pose).tolist(), "pose")
        if time is not None:
            if not abs(time) < MAX_SECONDS:
                raise InputError(f"time is {time!r}, but it must be in seconds")
            frame.timestamp = int(time) * 10**9 + round((time - int(time)) * 1e9)
        if self.merges_sweeps and (pose is None or time is None):
            raise InputError(
                "the model merges earlier sweeps, so each frame needs its pose and time; if it "
                "trained without any, pass options=['dataset.sweeps=0']"
            )
        sample = Sample("live", frame, {}, self._sweeps_for(frame), cameras, self.lidar_to_ego)
        return frames._replace(samples=[sample])

    def _sweeps_for(self, frame: Sweep) -> list[Sweep]:
        if not self.earlier:
            return []
        gap = frame.timestamp - self.earlier[-1].timestamp
        if gap <= 0:
            raise InputError(
                f"time is {frame.timestamp * 1e-9} s, which is not after the frame before; to "
                "start another recording, call reset()"
            )
        if gap > OLDEST_SWEEP:
            warnings.warn(
                f"A frame came over {OLDEST_SWEEP * 1e-9:g} s after the one before, so it has no "
                "earlier sweeps. Is the time in seconds?",
                stacklevel=4,
            )
        return sweeps_for(frame, self.earlier)

    def keep(self, sample: Sample) -> None:
        if self.merges_sweeps:
            self.earlier = [*reversed(sample.sweeps), sample.frame]

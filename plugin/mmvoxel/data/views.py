"""A sample's images at the model's size, with the matrices that tie them to its points."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor

from ..checks import as_extents
from ..errors import InputError
from ..io.calibration import Camera
from ..io.images import read_image, undistorted
from ..progress import warn
from .index import Sample
from .jitter import Jitter

MEAN_COLOUR = (123.675, 116.28, 103.53)  # ImageNet's, which the model normalizes to 0
CANVAS_COLOUR = (0, 0, 128)  # MapTR pads with a bare 128, which OpenCV gives to blue alone
MAX_SIDE = 8192


class MissingImageWarning(UserWarning):
    """A camera has no image in a frame, which goes on without it."""


class Views(NamedTuple):
    """Of N cameras. A pixel (u, v) of `images` at a depth d is written (u d, v d, d, 1).

    The small ones are numpy's, so that DistributedDataParallel leaves them on the CPU.
    """

    pixels: Tensor  # (N, 3, H, W) RGB from 0 to 255: the images, or bytes that await `jitters`
    extents: np.ndarray  # (N, 2): an image's height and width before padding; 0 if it is missing
    pixel_to_lidar: np.ndarray  # (N, 4, 4), by the mounting alone, as MapTR lifts
    lidar_to_pixel: np.ndarray  # (N, 4, 4), with the vehicle's motion
    calibration: np.ndarray  # (N, 22) for the depth net: intrinsics, image scale and mounting
    jitters: Sequence[tuple[Jitter, int, int]] = ()  # each with the rows and columns that it is for

    @property
    def images(self) -> Tensor:
        """(N, 3, H, W) float32, as the model sees them, on the device of `pixels`."""
        if not self.jitters:
            return self.pixels
        images = torch.empty_like(self.pixels, dtype=torch.float32)
        for channel, mean in enumerate(MEAN_COLOUR):
            images[:, channel].fill_(mean)
        for image, pixels, (jitter, rows, columns) in zip(images, self.pixels, self.jitters):
            if rows:
                image[:, :rows, :columns] = jitter.apply(pixels[:, :rows, :columns])
        return images

    @property
    def present(self) -> np.ndarray:
        return self.extents[:, 0] > 0

    def moved(self, matrix: np.ndarray) -> Views:
        """The views of a scene whose points have been through this 4 x 4 transform."""
        return self._replace(
            pixel_to_lidar=matrix @ self.pixel_to_lidar,
            lidar_to_pixel=self.lidar_to_pixel @ np.linalg.inv(matrix),
        )


def mounted_pose(camera: Camera, sample: Sample) -> np.ndarray:
    """From the camera to the lidar, if the vehicle stood still."""
    return np.linalg.inv(sample.lidar_to_ego) @ camera.camera_to_ego


def _camera_to_pixel(camera: Camera, scale: float) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3] = np.diag([scale, scale, 1]) @ camera.intrinsics
    return matrix


def lidar_to_pixel(camera: Camera, sample: Sample, scale: float = 1.0) -> np.ndarray:
    pose = (
        mounted_pose(camera, sample) if camera.camera_to_lidar is None else camera.camera_to_lidar
    )
    return _camera_to_pixel(camera, scale) @ np.linalg.inv(pose)


def project(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """(N, 3) points give (N, 3) of u, v and depth. Behind the camera, u and v are NaN."""
    x, y, z = points[:, :3].T
    u, v, depth = (a * x + b * y + c * z + offset for a, b, c, offset in matrix[:3])
    ahead = np.where(depth > 1e-3, depth, np.nan)
    return np.stack([u / ahead, v / ahead, depth], 1)


def image_of(camera: Camera, root: Path) -> np.ndarray | None:
    """None if it is missing."""
    if camera.pixels is not None:
        return undistorted(camera.pixels, camera)
    path = root / (camera.image or "")
    return undistorted(read_image(path), camera, path) if camera.image and path.exists() else None


def describe_missing(camera: Camera, sample: Sample, root: Path) -> str:
    where = f" ({root / camera.image})" if camera.image else ""
    return f"The frame {sample.token!r} has no image from {camera.name!r}{where}"


def _calibration(camera: Camera, scale: float) -> list[float]:
    (fx, _, cx), (_, fy, cy), _ = camera.intrinsics
    return [fx, fy, cx, cy, scale, 0, 0, 0, scale, 0, *camera.camera_to_ego[:3].flat]


@dataclass
class ViewReader:
    """Each image is scaled, and then padded at its bottom and right."""

    size: Sequence[int]  # the height and width after padding
    scale: float | None = None  # by default, the largest at which an image fits
    canvas: Sequence[int] | None = None  # a height and width to pad to before scaling

    def __post_init__(self) -> None:
        self.size = as_extents("images.size", self.size, 2, 1)
        self.canvas = self.canvas and as_extents("images.canvas", self.canvas, 2, 1)
        has_sound_scale = self.scale is None or self.scale > 0
        if max([*self.size, *(self.canvas or ())]) > MAX_SIDE or not has_sound_scale:
            raise InputError(
                f"images is {vars(self)}; use sides up to {MAX_SIDE}, and a scale over 0"
            )

    def _scale_for(self, shape: Sequence[int] | np.ndarray) -> float:
        return self.scale or float(min(np.divide(self.size, (self.canvas or shape)[:2])))

    def _scaled(self, image: np.ndarray, name: str, dtype: np.dtype) -> np.ndarray:
        import cv2

        scale, shape = self._scale_for(image.shape), self.canvas or image.shape[:2]
        height, width = (max(1, int(side * scale + 1e-6)) for side in shape)
        if np.greater([height, width, *image.shape[:2]], [*self.size, *shape]).any():
            raise InputError(
                f"the image of {name!r} is {image.shape[0]} high and {image.shape[1]} wide, which "
                f"does not fit images={vars(self)}; raise its size or canvas, or leave scale out"
            )
        if self.canvas:
            below, beside = np.subtract(shape, image.shape[:2]).tolist()
            image = cv2.copyMakeBorder(
                image, 0, below, 0, beside, cv2.BORDER_CONSTANT, value=CANVAS_COLOUR
            )
        # A given scale is resampled as in MapTR, whose weights are used to its aliasing.
        method = cv2.INTER_LINEAR if self.scale or scale > 1 else cv2.INTER_AREA
        return cv2.resize(image.astype(dtype, copy=False), (width, height), interpolation=method)

    def read(self, sample: Sample, root: Path, jitter: np.random.Generator | None = None) -> Views:
        if not sample.cameras:
            raise InputError(
                f"the frame {sample.token!r} has no cameras, but the config reads images; run "
                "`mmvoxel create-data` again, on data with images and their calibration"
            )
        # Rounding to bytes is far less than the jitter. Without that, scaled values stay exact.
        images = np.empty((len(sample.cameras), 3, *self.size), np.uint8 if jitter else np.float32)
        images[:] = np.array(MEAN_COLOUR).astype(images.dtype).reshape(3, 1, 1)
        columns, jitters = [], []
        for camera, padded in zip(sample.cameras, images):
            image, extent = image_of(camera, root), [0, 0]
            rows = width = 0
            if image is None:
                message = f"{describe_missing(camera, sample, root)}, and goes on without it."
                warn(message, MissingImageWarning)
                # Its calibration still counts in a norm's statistics, so it needs a likely scale.
                scale = self._scale_for((camera.size or 2 * camera.intrinsics[:2, 2] + 1)[::-1])
            else:
                scale = self._scale_for(image.shape)
                pixels = self._scaled(image, camera.name, images.dtype)
                rows, width = pixels.shape[:2]
                padded[:, :rows, :width] = pixels.transpose(2, 0, 1)
                extent = [min(a, round(b * scale)) for a, b in zip((rows, width), image.shape)]
            if jitter:
                jitters.append((Jitter.draw(jitter), rows, width))
            lifting = mounted_pose(camera, sample) @ np.linalg.inv(_camera_to_pixel(camera, scale))
            calibration = np.array(_calibration(camera, scale), np.float32)
            columns.append((extent, lifting, lidar_to_pixel(camera, sample, scale), calibration))
        extents, pixel_to_lidar, to_pixel, calibrations = map(np.array, zip(*columns))
        return Views(
            torch.from_numpy(images), extents, pixel_to_lidar, to_pixel, calibrations, jitters
        )

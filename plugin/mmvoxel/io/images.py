"""Reads a camera's image, without its lens's distortion."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from .calibration import MAX_CAMERAS, Camera
from .files import check_file

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")


@functools.lru_cache(maxsize=MAX_CAMERAS)
def _undistortion(
    lens: str, intrinsics: tuple[float, ...], distortion: tuple[float, ...], size: tuple[int, int]
) -> Any:
    import cv2

    matrix, model = np.reshape(intrinsics, (3, 3)), cv2.fisheye if lens == "fisheye" else cv2
    return model.initUndistortRectifyMap(
        matrix, np.array(distortion), np.eye(3), matrix, size, cv2.CV_16SC2
    )


def read_image(path: Path, camera: Camera) -> np.ndarray:
    """(H, W, 3) uint8 RGB, as a pinhole camera with the same intrinsics would see it."""
    import cv2  # here, so that only cameras need it

    # A calibration is for the sensor's rows and columns, whichever way up EXIF says that they are.
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    image = cv2.imdecode(np.fromfile(path, np.uint8), flags) if check_file(path) else None
    if image is None:
        raise InputError(f"{path} is damaged, or is not an image; save it again, or remove it")
    size = image.shape[1], image.shape[0]
    if camera.size and size != camera.size:
        raise InputError(
            f"{path} is {size[0]} x {size[1]}, but the intrinsics of {camera.name!r} are for "
            f"{camera.size[0]} x {camera.size[1]}; scale the intrinsics and their size to it"
        )
    if camera.lens == "fisheye" or any(camera.distortion):
        maps = _undistortion(camera.lens, tuple(camera.intrinsics.flat), camera.distortion, size)
        image = cv2.remap(image, maps[0], maps[1], cv2.INTER_LINEAR)
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)

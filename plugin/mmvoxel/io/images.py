"""Reads a camera's image, without its lens's distortion."""

from __future__ import annotations

import contextlib
import functools
import re
from pathlib import Path
from typing import Any, Collection, Iterable

import numpy as np

from ..errors import InputError
from ..progress import warn
from .calibration import MAX_CAMERAS, Camera
from .files import check_file, writing

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
MAX_PIXELS = 2**30  # as in OpenCV


class DarkImageWarning(UserWarning):
    """A 16-bit image uses only its low bits."""


@functools.lru_cache(maxsize=MAX_CAMERAS)
def _undistortion(
    lens: str, intrinsics: tuple[float, ...], distortion: tuple[float, ...], size: tuple[int, int]
) -> Any:
    import cv2

    matrix, model = np.reshape(intrinsics, (3, 3)), cv2.fisheye if lens == "fisheye" else cv2
    return model.initUndistortRectifyMap(
        matrix, np.array(distortion), np.eye(3), matrix, size, cv2.CV_16SC2
    )


def _sound_jpeg(path: Path, content: np.ndarray) -> np.ndarray | None:
    """None if it is odd but not damaged. OpenCV would fill in what a damaged one lacks."""
    import simplejpeg

    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(content)
        if height * width > MAX_PIXELS:
            return None
        image = simplejpeg.decode_jpeg(content, "RGB", strict=True)
        return None if colours in ("CMYK", "YCCK") else image
    except ValueError as error:
        # Some cameras pad a sound image: by a few bytes, or by many that are all the same.
        spare = int((re.findall(r"(\d+) extraneous", str(error)) or [0])[0])
        before_end = content.tobytes().rpartition(b"\xff\xd9")[0]
        is_padded = spare and (spare < 100 or len(set(before_end[-spare:])) == 1)
        if re.search("Corrupt JPEG data|Premature end", str(error)) and not is_padded:
            raise InputError(f"{path} is damaged ({error}); copy it again, or remove it") from None
        return None


def read_image(path: Path) -> np.ndarray:
    """(H, W, 3) uint8 RGB."""
    import cv2

    check_file(path)
    content, image = np.fromfile(path, np.uint8), None
    if content[:2].tobytes() == b"\xff\xd8":
        image = _sound_jpeg(path, content)
    if image is not None:
        return image
    with contextlib.suppress(cv2.error):
        # A calibration is for the sensor's rows and columns, whichever way up EXIF says they are.
        image = cv2.imdecode(content, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    if image is None:
        raise InputError(f"{path} is damaged, or is not an image; save it again, or remove it")
    stored: Any = cv2.imdecode(content, cv2.IMREAD_ANYDEPTH) if image.max() < 64 else image
    if stored.dtype == np.uint16 and stored.any():
        bits = int(stored.max()).bit_length()
        warn(
            f"{path} is nearly black, as its values use {bits} of their 16 bits. If the camera "
            "gives fewer than 16, scale them to fill the file's range, or save 8 bits.",
            DarkImageWarning,
        )
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


def unused_bits(paths: Iterable[Path]) -> int:
    """The high bits that a camera of 10, 12 or 14 leaves 0 in all its 16-bit images."""
    import cv2

    peak = 0
    for path in paths:
        image = cv2.imread(str(path), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
        if image is None or image.dtype != np.uint16 or image.max() >= 2**14:
            return 0
        peak = max(peak, int(image.max()))
    return next(bits for bits in (6, 4, 2) if peak < 2 ** (16 - bits)) if peak else 0


def fill_range(paths: Collection[Path]) -> None:
    """Rewrites one camera's images if they leave bits unused, which would make them black."""
    import cv2

    bits = unused_bits(paths)
    for path in paths if bits else ():
        image: Any = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
        with writing(path):
            path.write_bytes(cv2.imencode(path.suffix, image << bits)[1].tobytes())


def undistorted(image: np.ndarray, camera: Camera, name: object = "the image") -> np.ndarray:
    """As a pinhole camera with the same intrinsics would see it."""
    import cv2  # here, so that only cameras need it

    size = image.shape[1], image.shape[0]
    if camera.size and size != camera.size:
        raise InputError(
            f"{name} is {size[0]} x {size[1]}, but the intrinsics of {camera.name!r} are for "
            f"{camera.size[0]} x {camera.size[1]}; scale the intrinsics and their size to it"
        )
    if camera.lens == "fisheye" or any(camera.distortion):
        maps = _undistortion(camera.lens, tuple(camera.intrinsics.flat), camera.distortion, size)
        image = cv2.remap(image, maps[0], maps[1], cv2.INTER_LINEAR)
    return image

"""What ROS's messages hold, as arrays and as the bytes of files."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

import numpy as np
from numpy.lib.recfunctions import repack_fields

from ...errors import InputError
from ..points.columns import MAX_COLUMNS

Message = Any  # rosbags makes its classes at run time, from the bag's own definitions

_FIELD_TYPES = dict(
    enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8", "u1"], 1)
)
_SUFFIXES = {b"\xff\xd8\xff": ".jpg", b"\x89PN": ".png", b"II*": ".tif", b"MM\x00": ".tif"}


def stamp_of(message: Message) -> int:
    """The header's, in nanoseconds."""
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec


def frame_of(message: Message) -> str:
    return message.header.frame_id.lstrip("/")


def _rows(message: Message, step: int, used: int) -> np.ndarray:
    """The bytes of a cloud or an image, without the padding after each row."""
    rows = message.height if used else 0
    step = step if rows > 1 and len(message.data) != rows * used else used  # some leave it wrong
    if step < used or len(message.data) < rows * step:
        raise InputError(
            f"it has {len(message.data):,} bytes, too few for {message.width} x {message.height}"
        )
    return np.ascontiguousarray(message.data[: rows * step].reshape(rows, step)[:, :used]).ravel()


def _count_of(field: Message, itemsize: int, cloud: Message) -> int:
    """Some drivers give the number of points as a field's count."""
    later = (each.offset for each in cloud.fields if each.offset > field.offset)
    fits = field.offset + field.count * itemsize <= min(later, default=cloud.point_step)
    is_like_x = any(each.name == "x" and each.count == field.count for each in cloud.fields)
    return field.count if field.count and fits and not is_like_x else 1


def cloud_records(message: Message) -> np.ndarray:
    """A PointCloud2 as (N,) records. A field of several values gives NAME_0, NAME_1 and so on."""
    if hasattr(message, "timebase"):  # Livox's CustomMsg
        rows = [(each.x, each.y, each.z, each.reflectivity, each.t) for each in message.points]
        return np.array(rows, [*((x, "f4") for x in ("x", "y", "z", "intensity")), ("t", "u4")])
    fields = {}
    for field in (each for each in message.fields if each.name != "_"):  # PCL's padding
        if field.datatype not in _FIELD_TYPES:
            raise InputError(f"its field {field.name!r} has the unknown type {field.datatype}")
        kind = np.dtype((">" if message.is_bigendian else "<") + _FIELD_TYPES[field.datatype])
        count = _count_of(field, kind.itemsize, message)
        for at in range(min(count, MAX_COLUMNS)):
            name = f"{field.name}_{at}" if count > 1 else field.name
            fields[name] = kind, field.offset + at * kind.itemsize
    if not message.width * message.height:
        fields = fields or dict.fromkeys("xyz", (np.dtype("f4"), 0))
        return np.zeros(0, [(name, kind) for name, (kind, _) in fields.items()])
    if not fields or max(x.itemsize + at for x, at in fields.values()) > message.point_step:
        raise InputError(f"its fields {list(fields)} do not fit {message.point_step} bytes a point")
    kinds, offsets = zip(*fields.values())
    record = dict(names=list(fields), formats=kinds, offsets=offsets, itemsize=message.point_step)
    content = _rows(message, message.row_step, message.width * message.point_step)
    return repack_fields(content.view(np.dtype(record)))  # type: ignore[call-overload]


def image_file(message: Message) -> tuple[str, bytes]:
    """The suffix and the content. A compressed image stays as it is, and a raw one is a PNG."""
    import cv2
    from rosbags.image import image as conversions

    if hasattr(message, "format"):
        content = message.data.tobytes()
        is_mosaic = re.match(r"bayer(?!.*compressed bgr)", message.format)
        if is_mosaic or content[:3] not in _SUFFIXES:
            raise InputError(f"its format is {message.format!r}, and not a plain JPEG, PNG or TIFF")
        return _SUFFIXES[content[:3]], content
    try:
        bits, _, _, channels = conversions.to_cvtype(message.encoding)
        content = _rows(message, message.step, message.width * channels * bits // 8)
        encoding = {"8UC1": "mono8", "8UC3": "bgr8"}.get(message.encoding, message.encoding)
        unpadded = dataclasses.replace(message, data=content, encoding=encoding)
        pixels = conversions.image_to_cvimage(unpadded, "bgr16" if bits == 16 else "bgr8")
        return ".png", cv2.imencode(".png", pixels)[1].tobytes()
    except (conversions.ImageError, cv2.error):
        raise InputError(f"its encoding {message.encoding!r} gives no colour image") from None


def pose_row(pose: Message) -> tuple[float, ...]:
    """Of a Pose or a Transform: x, y, z, and then the quaternion's x, y, z and w."""
    is_pose = hasattr(pose, "position")
    at, turn = (pose.position, pose.orientation) if is_pose else (pose.translation, pose.rotation)
    return at.x, at.y, at.z, turn.x, turn.y, turn.z, turn.w

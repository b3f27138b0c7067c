"""A bag's cameras: from their CameraInfo and tf, or from the user's rig."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path

import numpy as np
from PIL import Image

from ...errors import InputError, blaming
from ...io.bags import Bag, topics
from ...io.bags.messages import Message, frame_of
from ...io.calibration import Camera, make_camera, read_rig
from ...io.geometry import as_mounting
from ...io.ros_cameras import RosCamera, ros_camera
from ...progress import note, warn
from .options import RecordingOptions
from .transforms import TransformTree

OTHER_CAMERAS = "choose other cameras, or none, with --camera-topics"
REMEDY = f"give the cameras' calibration as --rig, or {OTHER_CAMERAS}"
OFF_CENTRE = 0.1  # of half the image
_KITTI_TOPIC = re.compile(r"/?kitti/camera_(gray|color)_(left|right)/image_raw")
_KITTI_SENSOR = 1392, 512


def _field(info: Message, name: str) -> list[float]:
    """ROS 1 has a CameraInfo's matrices in upper case."""
    return getattr(info, name if hasattr(info, name) else name.upper()).tolist()


def _fields(info: Message) -> dict[str, object]:
    return {**vars(info), "roi": vars(info.roi)}


def _lens_of(info: Message) -> list[object]:
    window = info.width, info.height, info.binning_x, info.binning_y, info.roi
    return [*window, _field(info, "k"), _field(info, "d")]


def _size_of(image: Path) -> tuple[int, int]:
    try:
        with Image.open(image) as opened:
            return opened.size
    except OSError:
        raise InputError(f"its image at {image.stem} s is damaged") from None


def _off_centre(camera: RosCamera) -> np.ndarray:
    centre = np.array(camera.lens["intrinsics"])[:2, 2]
    return np.abs(2 * centre / camera.lens["size"] - 1) > OFF_CENTRE


def _lens_for(topic: str, info: Message, size: tuple[int, int]) -> RosCamera:
    if not any(_field(info, "k")) and not any(_field(info, "p")):
        raise InputError("its matrices are all 0, so the camera was not calibrated")
    rectified = ros_camera(_fields(info), True, size)
    if _KITTI_TOPIC.match(topic) and size != _KITTI_SENSOR:
        note(f"{topic}: kitti2bag writes rectified images here, so they are read with P")
        return rectified._replace(turn=np.eye(4))  # and its tf is of the rectified cameras
    is_rectified = bool(re.search("(^|[/_])rect", topic))
    found = rectified if is_rectified else ros_camera(_fields(info), False, size)
    if tuple(found.lens["size"]) != size:
        width, height = found.lens["size"]
        raise InputError(
            f"it is for images of {width:g} x {height:g}, but those of {topic} are "
            f"{size[0]} x {size[1]}"
        )
    if _off_centre(found).all() and not _off_centre(rectified).any():
        raise InputError(
            f"its K does not fit the images of {topic}, but its P does, so they seem to be "
            "rectified already, though the topic's name has no 'rect'"
        )
    return found


class BagCameras:
    """`topics` are those of the images. `add` takes each CameraInfo of the bag."""

    def __init__(self, bag: Bag, options: RecordingOptions, are_read: bool) -> None:
        self._rig: dict[str, Camera] = {}  # by the images' topic, as is the next
        self._info_topics: dict[str, str] = {}
        self._infos: dict[str, Message] = {}
        if are_read and options.rig:
            if options.camera_topics is not None:
                raise InputError("--rig names the cameras' topics, so leave out --camera-topics")
            for camera in read_rig(options.rig):
                (topic,) = topics.named(bag, "--rig", [camera.name], "Image", "CompressedImage")
                self._rig[topic] = camera
        elif are_read:
            self._info_topics = topics.camera_topics(bag, options.camera_topics)
        elif options.rig or options.camera_topics:
            warn("No camera is read here, so --rig and --camera-topics do nothing.")
        self.topics = [*self._rig, *self._info_topics]

    def add(self, topic: str, info: Message) -> None:
        first = self._infos.setdefault(topic, info)
        if topic in self._info_topics.values() and _lens_of(first) != _lens_of(info):
            raise InputError("the calibration changes; give the right one as --rig")

    def _name_of(self, topic: str) -> str:
        """Its namespace, unless another camera has that too."""
        spaces = {x: re.sub(r"(/image\w*)?(/compressed)?$", "", x).strip("/") for x in self.topics}
        is_unique = [*spaces.values()].count(spaces[topic]) == 1
        return spaces[topic] if spaces[topic] and is_unique else topic

    def _in_frame(self, info: Message, frame: str) -> np.ndarray:
        """The raw camera's pose in its own frame, which for a stereo pair is the left one's."""
        infos = (each for each in self._infos.values() if frame_of(each) == frame)
        left = next((each for each in infos if not _field(each, "p")[3]), None)
        if not (left and _field(info, "p")[3]):
            return np.eye(4)
        own, shift = ros_camera(_fields(info), True), np.eye(4)
        shift[0, 3] = own.baseline
        return ros_camera(_fields(left), True).turn @ shift @ own.turn.T

    def camera(
        self, topic: str, frame: str, image: Path, tree: TransformTree, lidar: str
    ) -> Camera:
        """`frame` and `image` are those of one of its messages, and `lidar` is a frame."""
        if topic in self._rig:
            return dataclasses.replace(self._rig[topic], name=self._name_of(topic))
        info = self._infos[self._info_topics[topic]]
        frame = frame or frame_of(info)
        pose = tree.mounting(frame, lidar, REMEDY)
        with blaming(topic):
            size = _size_of(image)
        with blaming(self._info_topics[topic], f"; {REMEDY}"):
            found = _lens_for(topic, info, size)
            pose = as_mounting((pose @ self._in_frame(info, frame) @ found.turn).tolist(), "R")
            return make_camera(self._name_of(topic), pose, found.lens)

"""Unpacks a bag, one message at a time, into the files that a folder would have."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from pathlib import Path

import numpy as np

from ...errors import InputError, blaming
from ...io.bags import Bag, topics
from ...io.bags.messages import Message, cloud_records, frame_of, image_file, stamp_of
from ...io.calibration import Camera, make_camera, read_rig
from ...io.files import ScratchFolder, save_array, writing
from ...io.geometry import as_mounting
from ...io.pose_files import Trajectory, read_mounting
from ...io.ros_cameras import ros_camera
from ...progress import note, warn, warn_unused
from .options import RecordingOptions
from .streams import Lidar, Poses, Streams
from .transforms import Link, TransformTree


class _Sensor:
    """One topic's files, each named by its stamp."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.frame = folder, ""
        self.files: dict[str, Path] = {}
        self.repeats: list[str] = []

    def add(self, message: Message) -> None:
        stamp, frame = stamp_of(message), frame_of(message)
        if self.files and frame != self.frame:
            raise InputError(f"it is in both {self.frame!r} and {frame!r}; give each its own topic")
        self.frame, name = frame, f"{stamp // 10**9}.{stamp % 10**9:09d}"
        if name in self.files:
            self.repeats.append(name)
            return
        is_cloud = hasattr(message, "fields")
        suffix, content = (".npy", cloud_records(message)) if is_cloud else image_file(message)
        self.files[name] = path = self.folder / f"{name}{suffix}"
        with writing(path):
            self.folder.mkdir(parents=True, exist_ok=True)
            if isinstance(content, bytes):
                path.write_bytes(content)
            else:
                save_array(path, content)

    def check_stamps(self, place: str) -> None:
        if len(self.repeats) > len(self.files) / 10:
            raise InputError(
                f"{place} repeats the header's stamp {self.repeats[0]}, and {len(self.repeats):,} "
                "in all; set its driver to stamp each message"
            )
        warn_unused(place, "the messages that repeat a stamp are dropped", self.repeats)


class _Contents:
    """All that is read of a bag, in one pass."""

    def __init__(
        self, bag: Bag, options: RecordingOptions, folder: Path, with_cameras: bool
    ) -> None:
        self.options, self.tree = options, TransformTree(bag.path)
        self.lidars = topics.lidar_topics(bag, options.lidar_topics)
        self.rig: dict[str, Camera] = {}  # by topic, as are the next two
        self.infos: dict[str, str] = {}
        if with_cameras and options.rig:
            if options.camera_topics is not None:
                raise InputError("--rig names the cameras' topics, so leave out --camera-topics")
            for camera in read_rig(options.rig):
                (topic,) = topics.named(bag, "--rig", [camera.name], "Image", "CompressedImage")
                self.rig[topic] = camera
        elif with_cameras:
            self.infos = topics.camera_topics(bag, options.camera_topics)
        elif options.rig or options.camera_topics:
            warn("No camera is read here, so --rig and --camera-topics do nothing.")
        named = [*self.lidars, *self.rig, *self.infos]
        self.sensors = {topic: _Sensor(folder / str(at)) for at, topic in enumerate(named)}
        poses = bag.topics_of("Odometry")
        if options.pose_topic:
            poses = topics.named(bag, "--pose-topic", [options.pose_topic], *topics.POSE_KINDS)
        self.poses = {topic: Link(topic) for topic in poses}
        self.first: dict[str, Message] = {}  # messages of poses and of CameraInfo, by topic
        wanted = {*named, *poses, *bag.topics_of("CameraInfo", *topics.TF_KINDS)}
        for topic, message in bag.messages(wanted):
            with blaming(f"{bag.path}, a message of {topic}"):
                self._add(topic, message)
        for topic, sensor in self.sensors.items():
            sensor.check_stamps(f"{bag.path}: {topic}")

    def _add(self, topic: str, message: Message) -> None:
        if topic in self.sensors:
            self.sensors[topic].add(message)
        elif hasattr(message, "transforms"):
            self.tree.add(message, topic.endswith("static"))
        elif topic in self.poses:
            self.first.setdefault(topic, message)
            self.poses[topic].add(message, getattr(message.pose, "pose", message.pose))
        elif (
            _lens_of(self.first.setdefault(topic, message)) != _lens_of(message)
            and topic in self.infos.values()
        ):
            raise InputError("the calibration changes; give the right one as --rig")

    @property
    def lidar_frame(self) -> str:
        return self.sensors[self.lidars[0]].frame

    def _name_of(self, topic: str) -> str:
        """Its namespace, unless another camera has that too."""
        spaces = {x: re.sub(r"(/image\w*)?(/compressed)?$", "", x).strip("/") for x in self.sensors}
        is_unique = [*spaces.values()].count(spaces[topic]) == 1
        return spaces[topic] if spaces[topic] and is_unique else topic

    def _in_frame(self, info: Message, frame: str) -> np.ndarray:
        """The raw camera's pose in its own frame, which for a stereo pair is the left one's."""
        infos = (x for x in self.first.values() if hasattr(x, "roi") and frame_of(x) == frame)
        left = next((each for each in infos if not _field(each, "p")[3]), None)
        if not (left and _field(info, "p")[3]):
            return np.eye(4)
        own, shift = ros_camera(vars(info), True), np.eye(4)
        shift[0, 3] = own.baseline
        return ros_camera(vars(left), True).turn @ shift @ own.turn.T

    def camera(self, topic: str) -> Camera:
        if topic in self.rig:
            return dataclasses.replace(self.rig[topic], name=self._name_of(topic))
        info, remedy = self.first[self.infos[topic]], "give the cameras' calibration as --rig"
        frame = self.sensors[topic].frame or frame_of(info)
        pose = self.tree.mounting(frame, self.lidar_frame, remedy)
        with blaming(self.infos[topic], f"; {remedy}"):
            is_rectified = bool(re.search("(^|[/_])rect", topic))
            found = ros_camera(vars(info), is_rectified)
            pose = as_mounting((pose @ self._in_frame(info, frame) @ found.turn).tolist(), "R")
            return make_camera(self._name_of(topic), pose, found.lens)

    def motion(self) -> tuple[Trajectory | None, str, str]:
        """The poses, the frame that they are of, and where they come from."""
        options, body = self.options, (self.options.body_frame or self.lidar_frame).lstrip("/")
        world = options.world_frame or self.tree.world_of(body)
        if options.pose_topic and options.world_frame:
            raise InputError("--pose-topic has a world of its own, so leave out --world-frame")
        if world and not options.pose_topic:
            found = self.tree.trajectory(body, world.lstrip("/"))
            if found.times is None:
                raise self.tree.fault(
                    f"{body!r} never moves in {world!r}; choose another --world-frame"
                )
            return found, body, f"tf, in the frame {world!r}"
        if len(self.poses) > 1:
            raise InputError(
                f"it has the poses {', '.join(self.poses)}; choose one with --pose-topic"
            )
        for topic, link in self.poses.items():
            child = options.body_frame or getattr(self.first[topic], "child_frame_id", "")
            if not child:
                raise self.tree.fault(
                    f"{topic} does not say what it is the pose of; give --body-frame"
                )
            found = self.tree.trajectory_of(link, in_map=not options.pose_topic)
            return found, child.lstrip("/"), f"{topic}, in the frame {found.world!r}"
        if options.body_frame or self.tree.moves_apart_from(body):
            raise self.tree.fault(
                f"no tf chain leads from a world to {body!r}; record /tf_static too, or give "
                "--body-frame and --sensor-to-vehicle"
            )
        return None, body, ""

    def mounting(self, body: str) -> np.ndarray:
        file = self.options.sensor_to_vehicle
        if file and body == self.lidar_frame:
            raise InputError(f"{file} applies to a body's poses; name its frame with --body-frame")
        remedy = "give the lidar's pose in that as --sensor-to-vehicle"
        return read_mounting(file) if file else self.tree.mounting(self.lidar_frame, body, remedy)


def _field(info: Message, name: str) -> list[float]:
    """ROS 1 has a CameraInfo's matrices in upper case."""
    return getattr(info, name if hasattr(info, name) else name.upper()).tolist()


def _lens_of(info: Message) -> list[object]:
    return [info.width, info.height, _field(info, "k"), _field(info, "d")]


def read_bag(
    path: Path, options: RecordingOptions, scratch: ScratchFolder, with_cameras: bool
) -> Streams:
    with contextlib.closing(Bag(path)) as bag:
        contents = _Contents(bag, options, scratch.path, with_cameras)
    lidars, cameras, frame = [], [], contents.lidar_frame
    with blaming(path):
        for topic, sensor in contents.sensors.items():
            if topic in contents.lidars:
                pose = contents.tree.mounting(sensor.frame, frame, "record /tf_static too")
                lidars.append(Lidar(topic, sensor.files, pose))
            else:
                cameras.append((contents.camera(topic), sensor.files))
        trajectory, body, source = contents.motion()
        mounting = contents.mounting(body)
    read = ", ".join(contents.sensors)
    note(f"{path}: {read}, in the frame {frame!r}; poses from {source or 'nowhere'}")
    return Streams(lidars, cameras, trajectory and Poses(path, trajectory, mounting), scratch)

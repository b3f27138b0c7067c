"""Unpacks a bag, one message at a time, into the files that a folder would have."""

from __future__ import annotations

import contextlib
from pathlib import Path

import numpy as np
from scipy.ndimage import minimum_filter1d

from ...errors import InputError, blaming
from ...io.bags import Bag, topics
from ...io.bags.messages import Message, cloud_records, frame_of, image_file, stamp_of
from ...io.files import ScratchFolder, save_array, writing
from ...io.images import fill_range
from ...io.pose_files import Trajectory, read_mounting, read_poses
from ...io.projection import Projection
from ...progress import note, warn, warn_unused
from .bag_cameras import OTHER_CAMERAS, BagCameras
from .options import RecordingOptions
from .streams import GIVE_POSES, Fixes, Lidar, Poses, Streams
from .transforms import Link, TransformTree, is_odometry

OTHER_CLOCK = 5 * 10**9  # in nanoseconds: more than any driver's delay


def _name_of(stamp: int) -> str:
    return f"{stamp // 10**9}.{stamp % 10**9:09d}"


class _Sensor:
    """One topic's files, each named by its stamp."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.frame = folder, ""
        self.files: dict[str, Path] = {}
        self.repeats: list[str] = []
        self.times: list[tuple[int, int]] = []  # of each file: its stamp, and its receipt

    def add(self, message: Message, receipt: int) -> None:
        stamp, frame = stamp_of(message), frame_of(message)
        if self.files and frame != self.frame:
            raise InputError(f"it is in both {self.frame!r} and {frame!r}; give each its own topic")
        self.frame, name = frame, _name_of(stamp)
        if name in self.files:
            self.repeats.append(name)
            return
        self.times.append((stamp, receipt))
        is_cloud = hasattr(message, "fields") or hasattr(message, "points")
        suffix, content = (".npy", cloud_records(message)) if is_cloud else image_file(message)
        self.files[name] = path = self.folder / f"{name}{suffix}"
        with writing(path):
            self.folder.mkdir(parents=True, exist_ok=True)
            if isinstance(content, bytes):
                path.write_bytes(content)
            else:
                save_array(path, content)

    def take_recorders_clock(self, place: str) -> None:
        """A cloud is sent as its sweep ends, and the quickest nearby was delayed least."""
        stamps, receipts = np.array(self.times).T
        lags = receipts - stamps - (int(np.median(np.diff(stamps))) if len(stamps) > 1 else 0)
        moved = stamps + lags[0] + minimum_filter1d(lags - lags[0], 201)
        self.files = dict(zip(map(_name_of, moved.tolist()), self.files.values()))
        warn(
            f"{place} has a clock of its own, so its stamps are moved by {lags.min() * 1e-9:,.3f} "
            "s, as its receipts suggest. They are still late by its driver's delay."
        )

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
        self.cameras = BagCameras(bag, options, with_cameras)
        named = [*self.lidars, *self.cameras.topics]
        self.sensors = {topic: _Sensor(folder / str(at)) for at, topic in enumerate(named)}
        poses = bag.topics_of("Odometry")
        if options.pose_topic:
            poses = topics.named(bag, "--pose-topic", [options.pose_topic], *topics.POSE_KINDS)
        self.poses = {topic: Link(topic) for topic in poses}
        self.first: dict[str, Message] = {}  # messages of poses and fixes, by topic
        self.gnss = topics.gnss_topics(bag, options.gnss_topic, bool(options.odometry))
        self.fixes: list[tuple[float, ...]] = []
        self.lags: dict[str, int] = {}  # from stamp to receipt, by the other topics and tf's frames
        wanted = {*named, *poses, *self.gnss, *bag.topics_of("CameraInfo", *topics.TF_KINDS)}
        for topic, receipt, message in bag.messages(wanted):
            remedy = f"; {OTHER_CAMERAS}" if topic in self.cameras.topics else ""
            with blaming(f"{bag.path}, a message of {topic}", remedy):
                self._add(topic, receipt, message)
        for topic, sensor in self.sensors.items():
            sensor.check_stamps(f"{bag.path}: {topic}")

    def _add(self, topic: str, receipt: int, message: Message) -> None:
        if topic not in self.sensors and not topic.endswith("static"):
            for each in getattr(message, "transforms", [message]):
                self.lags[getattr(each, "child_frame_id", topic)] = receipt - stamp_of(each)
        if topic in self.sensors:
            self.sensors[topic].add(message, receipt)
        elif topic in self.gnss:
            self.first.setdefault(topic, message)
            place = message.longitude, message.latitude
            if message.status.status >= 0 and np.isfinite(place).all() and any(place):
                self.fixes.append((stamp_of(message), *place, message.altitude))
        elif hasattr(message, "transforms"):
            self.tree.add(message, topic.endswith("static"))
        elif topic in self.poses:
            self.first.setdefault(topic, message)
            self.poses[topic].add(message, getattr(message.pose, "pose", message.pose))
        else:
            self.cameras.add(topic, message)

    @property
    def lidar_frame(self) -> str:
        return self.sensors[self.lidars[0]].frame

    def check_frame(self) -> None:
        frame = self.lidar_frame
        if self.options.sensor_to_vehicle:  # which says where the clouds are, whatever their frame
            return
        worlds = {"map", "world", *(x for link in self.poses.values() for x in link.parents)}
        is_carried = self.poses or self.tree.world_of(frame)  # so what travels in it is tracked
        is_world = frame in worlds or is_odometry(frame) or not is_carried
        if is_world and self.tree.has_travel_in(frame, self.poses.values()):
            raise self.tree.fault(
                f"the clouds of {self.lidars[0]} are in {frame!r}, a world that the vehicle moves "
                "through, as a SLAM node's are. Choose or record the driver's own topic, whose "
                "clouds are in the lidar's frame"
            )

    def has_own_clock(self, lidar: _Sensor, poses: Poses | None) -> bool:
        """Whether what its clouds are matched to has the recorder's clock, and it has another."""
        times, lags = np.array(lidar.times), np.array(list(self.lags.values()))
        lag, in_file = np.diff(times).min(), self.options.poses and poses and poses.trajectory.times
        if isinstance(in_file, np.ndarray):  # which has no receipts, but may cover the lidar's
            stamps, receipts = ((in_file.min() < times) & (times < in_file.max())).sum(0)
            return bool(abs(lag) > OTHER_CLOCK and receipts > stamps)
        return bool((abs(lags) < OTHER_CLOCK).any() and (abs(lags - lag) > OTHER_CLOCK).all())

    def found_fixes(self) -> Fixes | None:
        if not (self.fixes or (self.gnss and self.options.gnss_topic)):
            warn_unused("The drive is not placed on the earth", "there is no fix in", self.gnss)
            return None
        antenna = np.eye(4)
        with contextlib.suppress(InputError):  # few bags say where it is
            antenna = self.tree.mounting(frame_of(self.first[self.gnss[0]]), self.lidar_frame, "")
        return Fixes(np.reshape(self.fixes, (-1, 4)), antenna)

    def motion(self, projection: Projection) -> tuple[Trajectory | None, str, str]:
        """The poses, the frame that they are of, and where they come from."""
        options, body = self.options, (self.options.body_frame or self.lidar_frame).lstrip("/")
        if options.odometry:
            return None, body, "the lidar's odometry"
        if options.poses:
            return read_poses(options.poses, projection), body, str(options.poses)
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
        return None, body, f"nowhere; {GIVE_POSES}"

    def mounting(self, body: str) -> np.ndarray:
        file = self.options.sensor_to_vehicle
        if file and body == self.lidar_frame and not self.options.poses:
            raise InputError(f"{file} applies to a body's poses; name its frame with --body-frame")
        remedy = "give the lidar's pose in that as --sensor-to-vehicle"
        return read_mounting(file) if file else self.tree.mounting(self.lidar_frame, body, remedy)


def read_bag(
    path: Path, options: RecordingOptions, earth: Projection, folder: Path | None, use_images: bool
) -> Streams:
    scratch = ScratchFolder(folder)
    bag = Bag(path, scratch.path)
    contents = _Contents(bag, options, scratch.path, use_images)
    poses, source, fault = None, "", None
    try:
        contents.check_frame()
        trajectory, body, source = contents.motion(earth)
        mounting = contents.mounting(body)
        poses = trajectory and Poses(options.poses or path, trajectory, mounting)
    except InputError as error:
        fault = f"{path}: {error}"
    lidars, cameras, frame = [], [], contents.lidar_frame
    with blaming(path):
        for topic, sensor in contents.sensors.items():
            if topic in contents.lidars:
                pose = contents.tree.mounting(sensor.frame, frame, "record /tf_static too")
                if contents.has_own_clock(sensor, poses):
                    sensor.take_recorders_clock(f"{path}: {topic}")
                lidars.append(Lidar(topic, sensor.files, pose, bag.kinds[topic] == "CustomMsg"))
            else:
                fill_range(sensor.files.values())
                image = next(iter(sensor.files.values()))
                camera = contents.cameras.camera(topic, sensor.frame, image, contents.tree, frame)
                cameras.append((camera, sensor.files))
    read = ", ".join(contents.sensors)
    note(f"{path}: {read}, in the frame {frame!r}; poses from {source or 'nowhere'}")
    return Streams(lidars, cameras, poses, scratch, fault, contents.found_fixes())

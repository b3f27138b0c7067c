"""Writes bags with rosbags, as drivers would."""

import contextlib

import numpy as np
from scipy.spatial.transform import Rotation

KINDS = ("ros1", "ros2", "mcap")
PIXELS = np.tile(np.uint8([200, 120, 40]), (24, 32, 1))
LATENESS = 230_000_000  # of a receipt, in nanoseconds
_FIELD_TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"]
_TF = "geometry_msgs/TransformStamped[] transforms"
_LIVOX = {
    "CustomPoint": "uint32 offset_time, float32 x, float32 y, float32 z, uint8 reflectivity, "
    "uint8 tag, uint8 line",
    "CustomMsg": "std_msgs/Header header, uint64 timebase, uint32 point_num, uint8 lidar_id, "
    "uint8[3] rsvd, CustomPoint[] points",
}


def pose(x=0, y=0, z=0, yaw=0, pitch=0):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("yz", [pitch, yaw]).as_matrix(), (x, y, z)
    return matrix


def records(points, **more):
    names = ["x", "y", "z", "intensity"][: points.shape[1]]
    return np.rec.fromarrays([*np.float32(points).T, *more.values()], names=[*names, *more])


class BagWriter:
    """Each method takes the topic, the header's stamp in nanoseconds, and its frame."""

    def __init__(self, kind, writer):
        from rosbags.typesys import Stores, get_types_from_msg, get_typestore

        self._is_ros1, self._writer, self._connections = kind == "ros1", writer, {}
        self._store = get_typestore(Stores.ROS1_NOETIC if self._is_ros1 else Stores.ROS2_HUMBLE)
        self._store.register(get_types_from_msg(_TF, "tf2_msgs/msg/TFMessage"))
        self._store.register(get_types_from_msg("uint8[] buf", "ouster_ros/msg/PacketMsg"))
        self._livox = "livox_ros_driver" if self._is_ros1 else "livox_ros_driver2"
        for name, fields in _LIVOX.items():
            text = fields.replace(", ", "\n")
            self._store.register(get_types_from_msg(text, f"{self._livox}/msg/{name}"))
        self.lateness = 0  # of every receipt from now on, beyond the usual

    def make(self, kind, *values, **named):
        return self._store.types[kind.replace("/", "/msg/")](*values, **named)

    def _header(self, stamp, frame):
        time = self.make("builtin_interfaces/Time", *divmod(int(stamp), 10**9))
        return self.make("std_msgs/Header", *[0] * self._is_ros1, time, frame)

    def add(self, topic, stamp, message, receipt=None):
        kind = message.__msgtype__
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(
                topic, kind, typestore=self._store
            )
        encode = self._store.serialize_ros1 if self._is_ros1 else self._store.serialize_cdr
        late = int(stamp) + LATENESS * (1 + list(self._connections).index(topic) % 3)
        self._writer.write(
            self._connections[topic], receipt or late + self.lateness, encode(message, kind)
        )

    def _parts(self, matrix, place):
        turn = Rotation.from_matrix(matrix[:3, :3]).as_quat()
        return self.make(place, *matrix[:3, 3]), self.make("geometry_msgs/Quaternion", *turn)

    def tf(self, topic, stamp, parent, child, matrix):
        self._link(topic, stamp, parent, child, self._parts(matrix, "geometry_msgs/Vector3"))

    def _link(self, topic, stamp, parent, child, parts):
        moved = self.make("geometry_msgs/Transform", *parts)
        link = self.make(
            "geometry_msgs/TransformStamped", self._header(stamp, parent), child, moved
        )
        self.add(topic, stamp, self.make("tf2_msgs/TFMessage", [link]))

    def unset_tf(self, topic, stamp, parent, child):
        """As a node sends it before it has a pose: all zeros."""
        parts = (
            self.make("geometry_msgs/Vector3", 0, 0, 0),
            self.make("geometry_msgs/Quaternion", 0, 0, 0, 0),
        )
        self._link(topic, stamp, parent, child, parts)

    def odometry(self, topic, stamp, world, child, matrix):
        """With no child, it is a PoseStamped."""
        at = self.make("geometry_msgs/Pose", *self._parts(matrix, "geometry_msgs/Point"))
        header, still = self._header(stamp, world), self.make("geometry_msgs/Vector3", 0, 0, 0)
        if child is None:
            return self.add(topic, stamp, self.make("geometry_msgs/PoseStamped", header, at))
        twist = self.make("geometry_msgs/Twist", still, still)
        at = self.make("geometry_msgs/PoseWithCovariance", at, np.zeros(36))
        twist = self.make("geometry_msgs/TwistWithCovariance", twist, np.zeros(36))
        self.add(topic, stamp, self.make("nav_msgs/Odometry", header, child, at, twist))

    def cloud_message(self, stamp, frame, points, rows=1, padding=0):
        fields = [
            self.make(
                "sensor_msgs/PointField",
                name,
                at,
                1 + _FIELD_TYPES.index(kind.base.str[1:]),
                int(np.prod(kind.shape)),
            )
            for name, (kind, at) in points.dtype.fields.items()
        ]
        content = np.pad(
            np.frombuffer(points.tobytes(), "u1").reshape(rows, -1), [(0, 0), (0, padding)]
        )
        layout = points.dtype["x"].byteorder == ">", points.itemsize, content.shape[1]
        shape = rows, len(points) // rows
        return self.make(
            "sensor_msgs/PointCloud2",
            self._header(stamp, frame),
            *shape,
            fields,
            *layout,
            content.ravel(),
            False,
        )

    def cloud(self, topic, stamp, frame, points):
        self.add(topic, stamp, self.cloud_message(stamp, frame, points))

    def livox(self, topic, stamp, frame, points, seconds):
        made = [
            self.make(f"{self._livox}/CustomPoint", round(time * 1e9), *xyz, int(bright), 0, 0)
            for (*xyz, bright), time in zip(points.tolist(), seconds)
        ]
        head = self._header(stamp, frame), stamp, len(made), 0, np.zeros(3, "u1")
        self.add(topic, stamp, self.make(f"{self._livox}/CustomMsg", *head, made))

    def fix(self, topic, stamp, frame, longitude, latitude, altitude, status=0):
        head = self._header(stamp, frame), self.make("sensor_msgs/NavSatStatus", status, 1)
        place = latitude, longitude, altitude
        self.add(topic, stamp, self.make("sensor_msgs/NavSatFix", *head, *place, np.zeros(9), 0))

    def image_message(self, stamp, frame, pixels, encoding, padding=0):
        content = np.pad(pixels.view("u1").reshape(len(pixels), -1), [(0, 0), (0, padding)])
        layout = *pixels.shape[:2], encoding, pixels.dtype.byteorder == ">", content.shape[1]
        return self.make("sensor_msgs/Image", self._header(stamp, frame), *layout, content.ravel())

    def image(self, topic, stamp, frame, content, encoding):
        """From pixels, or from a file's bytes."""
        if not isinstance(content, bytes):
            return self.add(topic, stamp, self.image_message(stamp, frame, content, encoding))
        parts = self._header(stamp, frame), encoding, np.frombuffer(content, "u1")
        self.add(topic, stamp, self.make("sensor_msgs/CompressedImage", *parts))

    def camera_info(
        self, topic, stamp, frame, size, matrix, distortion=(), turn=None, projection=None, **window
    ):
        """`window` may have a `binning` in x and y, and a `region`: x, y, width and height."""
        projection = np.pad(matrix, [(0, 0), (0, 1)]) if projection is None else projection
        arrays = (
            np.ravel(x) * 1.0
            for x in (distortion, matrix, np.eye(3) if turn is None else turn, projection)
        )
        x, y, width, height = window.get("region", [0] * 4)
        region = self.make("sensor_msgs/RegionOfInterest", x, y, height, width, False)
        parts = self._header(stamp, frame), *size[::-1], "plumb_bob", *arrays
        binning = window.get("binning", (0, 0))
        self.add(topic, stamp, self.make("sensor_msgs/CameraInfo", *parts, *binning, region))


def bag_path(folder, kind):
    return folder / {"ros1": "drive.bag", "ros2": "drive", "mcap": "drive.mcap"}[kind]


@contextlib.contextmanager
def writing_bag(folder, kind="ros1"):
    from rosbags import rosbag1, rosbag2

    folder.mkdir(parents=True, exist_ok=True)
    if kind == "ros1":
        writer = rosbag1.Writer(bag_path(folder, kind))
    else:
        storage = rosbag2.StoragePlugin.MCAP if kind == "mcap" else rosbag2.StoragePlugin.SQLITE3
        writer = rosbag2.Writer(folder / "drive", version=9, storage_plugin=storage)
    with writer:
        yield BagWriter(kind, writer)
    if kind == "mcap":
        next(folder.glob("drive/*.mcap")).rename(bag_path(folder, kind))
        (folder / "drive/metadata.yaml").unlink()
        (folder / "drive").rmdir()

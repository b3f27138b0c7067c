"""Bags in the forms that recorders and converters leave them in."""

import json
import re
import shutil
import sqlite3

import numpy as np
import pytest
from PIL import Image

from bag_files import KINDS, BagWriter, bag_path, pose, records, writing_bag
from drives import PERIOD, START, vehicle_at, write_drive
from mmvoxel.data.index import Index
from mmvoxel.data.recordings.frames import frames_in
from mmvoxel.data.sweeps import SweepReader
from mmvoxel.data.views import image_of
from mmvoxel.errors import UserError
from mmvoxel.io.ros_cameras import read_ros_camera

pytestmark = [
    pytest.mark.needs("rosbags", "mcap"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]
CLOUD = np.random.default_rng(0).normal(size=(12, 4)).astype("f4")
FRAMES, MOUNTING = range(3), pose(1, 0, 0.5, 0.3)
OPTICAL = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])


def _record(bag, frames=FRAMES, is_first=True):
    if is_first:
        bag.tf("/tf_static", START + frames[0] * PERIOD, "base_link", "lidar", MOUNTING)
    for at in frames:
        bag.tf("/tf", START + at * PERIOD, "odom", "base_link", vehicle_at(at / 10))
        bag.cloud("/points", START + at * PERIOD, "lidar", records(CLOUD))


def _bag(folder, kind, *args):
    with writing_bag(folder, kind) as bag:
        _record(bag, *args)
    return bag_path(folder, kind)


def _assert_has_frames(path, numbers=FRAMES):
    frames = frames_in(path)
    assert len(frames.posed()) == len(numbers)
    for at, sample in zip(numbers, frames.samples):
        np.testing.assert_allclose(sample.frame.pose, vehicle_at(at / 10) @ MOUNTING, atol=1e-5)
        assert np.array_equal(SweepReader(frames.root).read(sample.frame), CLOUD)
    return frames


class _McapWriter:
    """MCAP's own writer, in the place of rosbags'."""

    def __init__(self, writer, kind):
        self.writer, self._is_ros1 = writer, kind == "ros1"

    def add_connection(self, topic, name, typestore):
        name, encoding = (name.replace("/msg/", "/"), "ros1") if self._is_ros1 else (name, "cdr")
        schema = self.writer.register_schema(name, "ros1msg" if self._is_ros1 else "ros2msg", b"")
        return self.writer.register_channel(topic, encoding, schema)

    def write(self, channel, time, content):
        self.writer.add_message(channel, time, bytes(content), time)


def _mcap(path, kind="ros2", record=_record, **options):
    from mcap.writer import Writer

    with open(path, "wb") as file:
        writer = Writer(file, chunk_size=500, **options)
        writer.start(profile=kind)
        record(BagWriter(kind, _McapWriter(writer, kind)))
        writer.finish()
    return path


def _packed(path):
    import zstandard

    packed = path.with_name(f"{path.name}.zstd")
    packed.write_bytes(zstandard.compress(path.read_bytes()))
    path.unlink()
    return packed


@pytest.mark.parametrize("kind", ["ros1", "ros2"])
def test_an_mcap_with_any_of_its_optional_parts(kind, tmp_path):
    from mcap.writer import CompressionType, IndexType

    bare = dict(index_types=IndexType.NONE, use_statistics=False, use_summary_offsets=False)
    for options in (
        {},
        dict(index_types=IndexType.CHUNK),  # with no message indexes
        dict(use_chunking=False),  # rosbag2's "fastwrite"
        dict(compression=CompressionType.LZ4, repeat_channels=False),
        dict(**bare, repeat_channels=False, repeat_schemas=False),
    ):
        _assert_has_frames(_mcap(tmp_path / "drive.mcap", kind, **options))


@pytest.mark.parametrize("kind", KINDS)
def test_a_lone_packed_file(kind, tmp_path):
    path = bag_path(_bag(tmp_path / "new", kind).parent.rename(tmp_path / "100% #1?"), kind)
    file = next(path.glob("*.db3")) if path.is_dir() else path
    _assert_has_frames(file)
    _assert_has_frames(_packed(file))
    _assert_has_frames(tmp_path / "100% #1?")


@pytest.mark.parametrize("mode", ["FILE", "MESSAGE"])
def test_a_folder_that_rosbag2_compressed(mode, tmp_path):
    from rosbags import rosbag2

    writer = rosbag2.Writer(tmp_path / "drive", version=9)
    writer.set_compression(rosbag2.CompressionMode[mode], rosbag2.CompressionFormat.ZSTD)
    with writer:
        _record(BagWriter("ros2", writer))
    _assert_has_frames(tmp_path / "drive")


def test_metadata_that_a_recorder_left_wrong(tmp_path):
    path = _bag(tmp_path, "ros2")
    metadata = path / "metadata.yaml"
    whole = metadata.read_text()
    for text in (whole.replace("sqlite3", '""'), re.sub(r"count: \d+", "count: 0", whole), ""):
        assert text != whole
        metadata.write_text(text)
        _assert_has_frames(path)
    metadata.write_text(whole.replace("- drive.db3", "- drive.db3\n  - drive_1.db3"))
    with pytest.raises(UserError, match=r"lists drive_1\.db3, which is not there"):
        frames_in(path)


def test_a_killed_recorders_last_messages_are_read_from_its_log(tmp_path):
    file = _bag(tmp_path, "ros2") / "drive.db3"
    database = sqlite3.connect(file, isolation_level=None)
    last = database.execute("SELECT * FROM messages ORDER BY id DESC LIMIT 2").fetchall()
    database.execute("DELETE FROM messages WHERE id >= ?", [last[-1][0]])
    database.execute("PRAGMA journal_mode=WAL")
    database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", last)
    (tmp_path / "killed").mkdir()
    for name in ("drive.db3", "drive.db3-wal"):
        shutil.copy(file.with_name(name), tmp_path / "killed")
    database.close()
    _assert_has_frames(tmp_path / "killed")


def test_topics_of_other_types_and_encodings(tmp_path):
    def odd_topics(bag):
        writer = bag._writer.writer
        for topic, name, encoding in [
            ("/wheels", "mine/msg/Odometry", "cdr"),
            ("/cloud", "foxglove.PointCloud", "protobuf"),
        ]:
            channel = writer.register_channel(
                topic, encoding, writer.register_schema(name, "", b"?")
            )
            writer.add_message(channel, START, b"?", START)

    path = tmp_path / "drive.mcap"
    _assert_has_frames(_mcap(path, record=lambda bag: (odd_topics(bag), _record(bag))))
    with pytest.raises(UserError, match=r"not encoded as ROS's.*PointCloud, as protobuf"):
        frames_in(_mcap(path, record=odd_topics))


def _split(folder, kind, names, starts=(0, 10, 20)):
    """Only the first file has /tf_static, unless they are separate drives."""
    for name, start in zip(names, starts):
        is_first = start - 10 not in starts
        _bag(folder / "new", kind, range(start, start + 10), is_first).rename(folder / name)
    (folder / "new").rmdir()
    return [folder / name for name in names]


SPLIT = {
    "-O": ("ros1", ["drive_9.bag", "drive_10.bag", "drive_11.bag"]),
    "-o": ("ros1", [f"a_2024-05-01-10-00-0{at}_{at}.bag" for at in range(3)]),
    "no metadata": ("mcap", [f"rosbag2_2024_05_01-10_00_00_{at}.mcap" for at in range(3)]),
}


@pytest.mark.parametrize("name", SPLIT)
def test_split_files_are_one_recording(name, tmp_path, command):
    files = _split(tmp_path, *SPLIT[name])
    (recording,) = _assert_has_frames(tmp_path, range(30)).recordings
    _assert_has_frames(recording.root, range(30))
    _assert_has_frames(files[2], range(20, 30))
    assert re.search(r"\.\.\d+\.\w+: 20 samples", command("inspect", *files[1:])[1])
    (tmp_path / "map.geojson").write_text(json.dumps({"lane": [[[-99, -9], [199, 60]]]}))
    assert (
        command("create-data", "custom", *files, "--out", tmp_path / "out", "--workers", 1)[0] == 0
    )
    assert len(Index(tmp_path / "out/train.jsonl")) == 24


def test_numbered_drives_stay_apart(tmp_path):
    _split(tmp_path, "ros1", [f"drive_{at}.bag" for at in range(3)], (0, 10, 200))
    roots = [each.root.name for each in frames_in(tmp_path).recordings]
    assert roots == ["drive_0..1.bag", "drive_2.bag"]
    _bag(tmp_path, "ros1", range(400, 403), False).rename(tmp_path / "drive_3.bag")
    with pytest.raises(UserError, match="tf_static"):
        frames_in(tmp_path / "drive_3.bag", needs_world=True)


@pytest.mark.parametrize("name", ["poses.txt", "cameras.json"])
def test_a_bag_beside_a_folders_files(name, tmp_path, recwarn):
    _bag(tmp_path / "monday", "ros1")
    (tmp_path / "monday" / name).write_text("0 0 0 0 0 0 0 1")
    for path in (tmp_path, tmp_path / "monday"):
        _assert_has_frames(path)
    said = " ".join(str(each.message) for each in recwarn)
    assert ("--poses or --sensor-to-vehicle names them (1): poses.txt" in said) == ("poses" in name)


def _late_clouds(bag, stamp, at):
    bag.tf("/tf", stamp, "odom", "lidar", at)
    bag.cloud("/points", stamp + 60 * 10**9, "lidar", records(CLOUD))


def _in_odom(bag, stamp, at):
    bag.tf("/tf", stamp, "odom", "base_link", at)
    bag.cloud("/points", stamp, "odom", records(CLOUD))


def _in_a_drifting_odom(bag, stamp, at):
    _in_odom(bag, stamp, at)
    bag.tf("/tf", stamp, "map", "odom", pose(at[0, 3] / 100))


def _in_a_slam_nodes_world(bag, stamp, at):
    bag.odometry("/Odometry", stamp, "camera_init", "body", at)
    bag.cloud("/cloud_registered", stamp, "camera_init", records(CLOUD))


@pytest.mark.parametrize(
    "step, cause",
    [
        (_late_clouds, r"the frames from 1700000060\.000 .* by ROS's clock"),
        (_in_odom, "are in 'odom', a world that the vehicle moves through"),
        (_in_a_drifting_odom, "are in 'odom', a world"),
        (_in_a_slam_nodes_world, "are in 'camera_init', a world"),
    ],
)
def test_inspect_shows_the_clouds_and_says_why_they_have_no_pose(step, cause, tmp_path, command):
    with writing_bag(tmp_path) as bag:
        for at in FRAMES:
            step(bag, START + at * PERIOD, vehicle_at(at / 10))
    path, picture = bag_path(tmp_path, "ros1"), tmp_path / "top.png"
    status, said = command("inspect", path, "--picture", picture)
    assert status == 1 and "3 samples" in said and picture.exists() and re.search(cause, said)
    assert not re.search("header|tf_static|No problem", said)
    assert re.search(f"error: .*{cause}", command("stitch", path, "--out", tmp_path / "a.vrt")[1])


def test_clouds_in_the_frame_of_a_vehicle_with_wheels_are_not_in_a_world(tmp_path):
    with writing_bag(tmp_path) as bag:
        for at in FRAMES:
            bag.tf("/tf", START + at * PERIOD, "base_link", "wheel", pose(1, 0, at / 50, pitch=at))
            bag.cloud("/points", START + at * PERIOD, "base_link", records(CLOUD))
    assert len(frames_in(bag_path(tmp_path, "ros1")).samples) == 3


SENSOR = np.array([[100.0, 0, 64], [0, 110, 48], [0, 0, 1]])
KITTI_K = np.array([[959.8, 0, 696.0], [0, 956.9, 224.2], [0, 0, 1]])
KITTI_P = np.array([[721.5, 0, 609.6, 44.9], [0, 721.5, 172.9, 0], [0, 0, 1, 0]])


def _camera_of(folder, topics, size, *info, **more):
    with writing_bag(folder) as bag:
        _record(bag, range(1))
        bag.tf("/tf_static", START, "lidar", "camera", OPTICAL)
        for topic in topics:
            bag.image(topic, START, "camera", np.full(size[::-1], 99, "u1"), "mono8")
        space = topics[0].rpartition("/")[0]
        bag.camera_info(f"{space}/camera_info", START, "camera", *info, **more)
    (camera,) = frames_in(bag_path(folder, "ros1")).samples[0].cameras
    return camera


@pytest.mark.parametrize("topic", ["/a/image_raw", "/a/image_rect"])
@pytest.mark.parametrize(
    "window, size, expected",
    [
        (dict(binning=(2, 4)), (64, 24), [50, 27.5, 32, 12]),
        (dict(region=(10, 30, 100, 40)), (100, 40), [100, 110, 54, 18]),
        (dict(region=(10, 30, 100, 40), binning=(2, 2)), (50, 20), [50, 55, 27, 9]),
        (dict(binning=(2, 2)), (128, 96), [100, 110, 64, 48]),  # the driver has allowed for it
    ],
)
def test_binning_and_a_region_of_interest(topic, window, size, expected, tmp_path):
    camera = _camera_of(tmp_path, [topic], size, (128, 96), SENSOR, **window)
    assert camera.size == size
    np.testing.assert_allclose(camera.intrinsics[[0, 1, 0, 1], [0, 1, 2, 2]], expected)


def test_rectified_images_on_a_raw_topic(tmp_path):
    info = (1242, 375), KITTI_K, [-0.37, 0.2, 0, 0, -0.07], pose(yaw=0.01)[:3, :3], KITTI_P
    camera = _camera_of(tmp_path, ["/kitti/camera_color_left/image_raw"], info[0], *info)
    assert camera.intrinsics[0, 0] == 721.5 and not camera.distortion
    np.testing.assert_allclose(camera.camera_to_ego, OPTICAL, atol=1e-9)
    with pytest.raises(UserError, match="its P does, so they seem to be rectified already"):
        _camera_of(tmp_path / "other", ["/front/image_raw"], info[0], *info)


def test_other_calibrations_as_they_are_recorded(tmp_path):
    size, unset, projection = (128, 96), np.zeros((3, 3)), np.pad(SENSOR, [(0, 0), (0, 1)])
    only_p = _camera_of(tmp_path / "a", ["/a/image_rect"], size, size, unset, (), unset, projection)
    twice = _camera_of(tmp_path / "b", ["/a/image", "/a/image/compressed"], size, size, SENSOR)
    assert np.array_equal(only_p.intrinsics, SENSOR) and twice.name == "a"
    with pytest.raises(
        UserError, match="for images of 128 x 96, but those of /a/image are 64 x 48"
    ):
        _camera_of(tmp_path / "c", ["/a/image"], (64, 48), size, SENSOR)
    with pytest.raises(UserError, match="the camera was not calibrated"):
        _camera_of(tmp_path / "d", ["/a/image"], size, size, unset)


def test_a_12_bit_camera_is_not_black(tmp_path, command):
    with writing_bag(tmp_path) as bag:
        _record(bag)
        bag.tf("/tf_static", START, "lidar", "camera", OPTICAL)
        bag.camera_info("/a/camera_info", START, "camera", (128, 96), SENSOR)
        for at, value in enumerate((800, 4095, 16)):
            pixels = np.full((96, 128), value, "u2")
            bag.image("/a/image", START + at * PERIOD, "camera", pixels, "mono16")
    frames = frames_in(bag_path(tmp_path, "ros1"))
    assert [image_of(x.cameras[0], frames.root).max() for x in frames.samples] == [50, 255, 1]

    folder = write_drive(tmp_path / "folder", 2)
    (folder / "images/a").mkdir(parents=True)
    for cloud in folder.glob("points/*"):
        Image.fromarray(pixels * 200).save(folder / f"images/a/{cloud.stem}.png")
    rig = {"a": {"intrinsics": SENSOR.tolist(), "camera_to_lidar": OPTICAL.tolist()}}
    (folder / "cameras.json").write_text(json.dumps(rig))
    assert "use only 12 bits" in command("create-data", "custom", folder, "--out", tmp_path)[1]


def test_a_calibration_file_is_not_misread(tmp_path):
    text = "%YAML:1.0\n---\nimage_width: 128\nimage_height: 96\nfisheye_model: 1\n"
    for name, values in dict(camera_matrix=SENSOR, distortion_coefficients=np.ones(4) / 9).items():
        text += f"{name}: !!opencv-matrix\n  dt: d\n  data: {values.ravel().tolist()}\n"
    (tmp_path / "a.yaml").write_text(text)
    assert read_ros_camera(tmp_path / "a.yaml", False).lens["lens"] == "fisheye"
    (tmp_path / "a.yaml").write_text(text + "image_width: 64\n")
    with pytest.raises(UserError, match="a key twice"):
        read_ros_camera(tmp_path / "a.yaml", False)

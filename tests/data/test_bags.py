"""ROS bags and MCAP files, as recordings."""

import gc
import json
import re
import tempfile
import tracemalloc

import numpy as np
import pytest

from bag_files import KINDS, PIXELS, bag_path, pose, records, writing_bag
from drives import DDAD, PERIOD, START, sweep, vehicle_at, wall_error, write_ddad, write_drive
from mmvoxel.data.datasets import custom
from mmvoxel.data.index import Index
from mmvoxel.data.recordings.frames import frames_in
from mmvoxel.data.sweeps import SweepReader
from mmvoxel.data.views import image_of
from support import ROOT
from training_runs import Command

pytestmark = [pytest.mark.needs("rosbags"), pytest.mark.filterwarnings("ignore::UserWarning")]
CLOUD = np.random.default_rng(0).normal(size=(12, 4)).astype("f4")
MOUNTING = pose(1, 0, 0.5, 0.3)
MATRIX = np.array([[50.0, 0, 16], [0, 50, 12], [0, 0, 1]])
OPTICAL = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])


def _same(first, second):
    np.testing.assert_allclose(first, second, rtol=0, atol=1e-5)


@pytest.mark.needs("data")
@pytest.mark.parametrize("kind", KINDS)
def test_ddad_as_a_bag_gives_the_folders_samples(kind, tmp_path):
    options = dict(val_share=0, workers=1, map_file=DDAD / "map.geojson")
    custom.convert(DDAD, tmp_path / "folder", **options)
    custom.convert(write_ddad(tmp_path, kind), tmp_path / "first", **options)
    (tmp_path / "first").rename(tmp_path / "moved")
    expected, found = (Index(tmp_path / x / "train.jsonl") for x in ("folder", "moved"))
    assert len(found) == len(expected) == 3 and found.classes == expected.classes
    for ours, theirs in zip(found, expected):
        assert float(ours.token) == float(theirs.token) and len(ours.sweeps) == len(theirs.sweeps)
        assert ours.frame.timestamp == theirs.frame.timestamp
        _same(ours.frame.pose, theirs.frame.pose)
        pairs = (found, ours), (expected, theirs)
        readers = [(SweepReader(x.root, x.reader, sweeps=2), sample) for x, sample in pairs]
        np.testing.assert_allclose(*(x.merge(s, x.read(s.frame)) for x, s in readers), atol=1e-4)
        for name, lines in theirs.polylines.items():
            np.testing.assert_allclose(np.vstack(ours.polylines[name]), np.vstack(lines), atol=2e-4)
        assert [x.name for x in ours.cameras] == [x.name for x in theirs.cameras]
        for a, b in zip(ours.cameras, theirs.cameras):
            for field in ("intrinsics", "size", "camera_to_ego", "camera_to_lidar"):
                _same(getattr(a, field), getattr(b, field))
            assert np.array_equal(image_of(a, found.root), image_of(b, expected.root))
    assert sorted(x.name for x in found.root.iterdir()) == [
        "mmvoxel-frames",
        "train.jsonl",
        "val.jsonl",
    ]


@pytest.mark.slow
@pytest.mark.needs("data")
def test_the_guide_goes_from_a_bag_to_a_models_geojson(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_ddad(tmp_path, "mcap")
    (tmp_path / "lines.geojson").write_bytes((DDAD / "map.geojson").read_bytes())
    guide = (ROOT / "docs/bags.md").read_text().partition("## What is read")[0]
    (config,) = re.findall(r"```python\n(.*?)```", guide, re.S)
    (tmp_path / "mine.py").write_text(config)
    commands = re.findall(r"mmvoxel (.*)", "".join(re.findall(r"```bash(.*?)```", guide, re.S)))
    assert [x.split()[0] for x in commands] == [
        "inspect",
        "stitch",
        "create-data",
        "train",
        "predict",
    ]
    one_epoch = "--cfg-options", "train_cfg.max_epochs=1"
    shorter = {"train": one_epoch, "predict": ("--score-thr", 0)}
    for name, *words in (each.replace("epoch_24", "epoch_1").split() for each in commands):
        Command(name, *words, *shorter.get(name, ())).wait()
    lines = json.loads((tmp_path / "predicted.geojson").read_text())["features"]
    places = np.vstack([each["geometry"]["coordinates"] for each in lines])
    assert np.abs(places - [111, -2262]).max() < 45 and (tmp_path / "ground.vrt").exists()


def _drive(folder, *steps, kind="ros1", frames=3):
    """Each step is called with the bag, a stamp and the vehicle's pose, for every frame."""
    with writing_bag(folder, kind) as bag:
        for at in range(frames):
            for step in steps:
                step(bag, START + at * PERIOD, vehicle_at(at / 10))
    return bag_path(folder, kind)


def lidar(topic="/points", frame="lidar"):
    return lambda bag, stamp, at: bag.cloud(topic, stamp, frame, records(CLOUD))


def fixed(parent="base_link", child="lidar", matrix=MOUNTING, topic="/tf_static"):
    return lambda bag, stamp, at: bag.tf(topic, stamp, parent, child, matrix)


def moving(parent="odom", child="base_link"):
    return lambda bag, stamp, at: bag.tf("/tf", stamp, parent, child, at)


def odometry(topic="/odom", child="base_link"):
    return lambda bag, stamp, at: bag.odometry(topic, stamp, "odom", child, at)


def image(topic="/front/image_raw", frame="front", content=PIXELS, encoding="rgb8"):
    return lambda bag, stamp, at: bag.image(topic, stamp, frame, content, encoding)


def info(topic="/front/camera_info", frame="front", matrix=MATRIX, **rest):
    return lambda bag, stamp, at: bag.camera_info(topic, stamp, frame, (32, 24), matrix, **rest)


def packets(bag, stamp, at):
    bag.add("/lidar_packets", stamp, bag.make("ouster_ros/PacketMsg", np.zeros(9, "u1")))


CAMERA = image(), info(), fixed("lidar", "front", OPTICAL)
SHIFT = pose(500, 20, 0, 1)
POSES = {
    "tf": ([moving(), fixed()], {}, np.eye(4)),
    "a fixed link on /tf": ([moving(), fixed(topic="/tf")], {}, np.eye(4)),
    "map over odom": ([moving(), fixed(), fixed("map", "odom", SHIFT)], {}, SHIFT),
    "not the earth": ([moving(), fixed(), fixed("earth", "odom", SHIFT)], {}, np.eye(4)),
    "a frame beside odom": (
        [moving(), fixed(), fixed("odom", "utm", SHIFT)],
        dict(world_frame="utm"),
        np.linalg.inv(SHIFT),
    ),
    "odometry, and wheels": ([odometry(), fixed(), moving("base_link", "wheel")], {}, np.eye(4)),
    "one of two": (
        [odometry(), odometry("/gnss", "antenna"), fixed()],
        dict(pose_topic="odom"),
        np.eye(4),
    ),
    "PoseStamped": (
        [odometry("/at", None), fixed()],
        dict(pose_topic="/at", body_frame="base_link"),
        np.eye(4),
    ),
    "a mounting from a file": (
        [moving()],
        dict(body_frame="base_link", sensor_to_vehicle=True),
        np.eye(4),
    ),
}


@pytest.mark.parametrize("name", POSES)
def test_where_poses_come_from(name, tmp_path):
    steps, options, world = POSES[name]
    if "sensor_to_vehicle" in options:
        options = {**options, "sensor_to_vehicle": tmp_path / "mounting.json"}
        options["sensor_to_vehicle"].write_text(json.dumps(MOUNTING.tolist()))
    frames = frames_in(_drive(tmp_path, lidar(), *steps), **options)
    assert len(frames.posed()) == 3
    for at, sample in enumerate(frames.samples):
        assert abs(sample.frame.timestamp - START - at * PERIOD) < 1000
        _same(sample.frame.pose, world @ vehicle_at(at / 10) @ MOUNTING)


def test_a_gap_in_one_link_leaves_frames_without_a_pose(tmp_path):
    def with_a_gap(bag, stamp, at):
        if not 5 <= (stamp - START) // PERIOD < 15:
            moving()(bag, stamp, at)

    def drifting(bag, stamp, at):
        bag.tf("/tf", stamp, "map", "odom", pose((stamp - START) * 1e-9))

    frames = frames_in(_drive(tmp_path, lidar(), fixed(), with_a_gap, drifting, frames=20))
    assert (len(frames.samples), len(frames.posed())) == (20, 10)
    _same(frames.samples[-1].frame.pose, pose(1.9) @ vehicle_at(1.9) @ MOUNTING)


def unstamped(bag, stamp, at):
    bag.add("/points", stamp, bag.cloud_message(0, "lidar", records(CLOUD)))


REFUSED = {
    "packets": ([packets], "", r"raw packets.* /lidar_packets \(ouster_ros/PacketMsg\)"),
    "no cloud": ([odometry()], "", r"no PointCloud2.* /odom \(Odometry\)"),
    "two clouds": ([lidar(), lidar("/rear")], "", "the clouds /points, /rear. Name one with"),
    "no such topic": ([lidar()], "--lidar-topics /top", r"has /top, .* /points \(PointCloud2\)"),
    "a broken chain": (
        [lidar(), moving()],
        "",
        r"'lidar'.*tf_static.* odom -> base_link \(moves\)",
    ),
    "a loose lidar": (
        [lidar(), odometry(), fixed("roof")],
        "",
        "joins 'lidar' to 'base_link'.* roof -> lidar",
    ),
    "a loose camera": ([lidar(), *CAMERA[:2]], "", "joins 'front' to 'lidar'; give .* --rig"),
    "a turning camera": (
        [lidar(), *CAMERA[:2], fixed(), moving("base_link", "front")],
        "",
        "must be fixed",
    ),
    "two parents": ([lidar(), fixed(), moving(), moving("map")], "", r"parents \['map', 'odom'\]"),
    "a loop": ([lidar(), fixed(), fixed("lidar", "base_link")], "", "its own ancestor"),
    "two odometries": ([lidar(), odometry(), odometry("/gnss")], "", "poses /gnss, /odom; choose"),
    "a pose of nothing": ([lidar(), odometry("/at", None)], "--pose-topic /at", "--body-frame"),
    "two worlds": (
        [lidar(), odometry()],
        "--pose-topic /odom --world-frame a",
        "leave out --world",
    ),
    "no stamps": ([unstamped], "", "repeats the header's stamp 0.0"),
    "two frames": ([lidar(), lidar(frame="rear")], "", "in both 'lidar' and 'rear'"),
    "one camera twice": ([lidar(), *CAMERA, image("/front/image_rect")], "", "are one camera"),
    "no calibration": ([lidar(), image(), info(matrix=np.zeros((3, 3))), CAMERA[2]], "", "--rig"),
    "a changing one": ([lidar(), *CAMERA, info(distortion=[1] * 5)], "", "calibration changes"),
    "another clock": (
        [lidar(), *CAMERA[1:], lambda bag, at, _: image()(bag, at + 10**10, _)],
        "",
        "front start at 1700000010",
    ),
    "video": ([lidar(), image(content=b"\0\0\1", encoding="h264"), info()], "", "is 'h264'"),
    "distances": (
        [lidar(), image(content=np.ones((2, 2), "f4"), encoding="32FC1"), info()],
        "",
        "'32FC1'",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bag_that_leaves_doubt_is_refused_with_what_it_has(name, tmp_path, command):
    steps, flags, cause = REFUSED[name]
    status, said = command("inspect", _drive(tmp_path, *steps), *flags.split())
    assert status == 1 and "drive.bag" in said and re.search(cause, said), said


def test_flags_that_would_do_nothing_are_refused(tmp_path, command):
    bag = _drive(tmp_path, lidar())
    (tmp_path / "folder").mkdir()
    np.save(tmp_path / "folder/1.npy", CLOUD)
    (tmp_path / "folder/poses.json").write_text(json.dumps({"1": np.eye(4).tolist()}))
    (tmp_path / "map.json").write_text("{}")
    for words, cause in [
        (
            ["inspect", tmp_path / "folder", "--pose-topic", "a"],
            "not a bag, so leave out --pose-topic",
        ),
        (["inspect", tmp_path / "folder/1.npy", "--no-deskew"], "leave out --no-deskew"),
        (["inspect", bag, bag], "take one path"),
        (["inspect", tmp_path / "absent.bag"], "there is no bag"),
        (["create-data", "custom", bag, "--out", tmp_path / "a"], "needs a map"),
        (
            ["create-data", "custom", bag, "--out", tmp_path / "a", "--map", tmp_path / "map.json"],
            "needs tf or",
        ),
        (["stitch", bag, "--out", tmp_path / "a.vrt"], "has no poses"),
    ]:
        assert cause in command(*words)[1]


@pytest.mark.parametrize("kind", KINDS)
def test_a_bag_that_is_cut_short_gives_a_clear_error(kind, tmp_path, command):
    path = _drive(tmp_path, lidar(), moving(), fixed(), kind=kind, frames=60)
    file = next(path.glob("*.db3")) if path.is_dir() else path
    whole = file.read_bytes()
    for size in (0, 9, len(whole) // 3, len(whole) * 3 // 4, len(whole) - 3000):
        file.write_bytes(whole[:size])
        status, said = command("inspect", path)
        assert status == 1 and re.search("is cut short, damaged .* mend it with", said), said


def test_cameras_by_their_info_or_by_a_rig(tmp_path):
    projection, turns = np.array([[40.0, 0, 15, 0], [0, 40, 11, 0], [0, 0, 1, 0]]), (0.1, -0.1)
    left, right = (dict(distortion=[-0.1, 0, 0, 0, 0], turn=pose(pitch=x)[:3, :3]) for x in turns)
    steps = [lidar(), image(), info(**left, projection=projection), CAMERA[2]]
    steps += [info("/right/camera_info", **right, projection=projection - 20 * np.eye(3, 4, 3))]
    steps += [image(f"/right/image_{x}", content=PIXELS // 2) for x in ("rectified", "raw")]
    path = _drive(tmp_path, *steps, image("/depth/image"), info("/depth/camera_info", "depth"))
    raw, rectified = (
        frames_in(path, camera_topics=["/front/image_raw", "/right/image_rectified"])
        .samples[0]
        .cameras
    )
    assert (raw.name, raw.distortion[0], rectified.name, rectified.distortion) == (
        "front",
        -0.1,
        "right",
        (),
    )
    _same(raw.camera_to_ego, OPTICAL)
    _same(rectified.intrinsics, projection[:, :3])
    _same(rectified.camera_to_ego, OPTICAL @ pose(pitch=-0.1) @ pose(0.5))
    (other,) = frames_in(path, camera_topics=["/right/image_raw"]).samples[0].cameras
    _same(other.camera_to_ego, rectified.camera_to_ego @ pose(pitch=-0.1))
    assert not frames_in(path, camera_topics=[]).samples[0].cameras

    record = dict(intrinsics=MATRIX.tolist(), camera_to_lidar=MOUNTING.tolist())
    path = _drive(
        tmp_path / "b", lidar(), image("/a/image_1"), image("/a/image_2", content=PIXELS // 2)
    )
    (tmp_path / "rig.json").write_text(json.dumps({"/a/image_1": record, "a/image_2": record}))
    frames = frames_in(path, rig=tmp_path / "rig.json")
    for camera, pixels in zip(frames.samples[0].cameras, (PIXELS, PIXELS // 2)):
        _same(camera.camera_to_ego, MOUNTING)
        assert np.array_equal(image_of(camera, frames.root), pixels)
    with pytest.warns(UserWarning, match="are depths, or lack a CameraInfo .* /a/image_1"):
        assert not frames_in(path).samples[0].cameras


def test_bags_among_other_files(tmp_path):
    path = _drive(tmp_path, lidar(), moving(), fixed(), kind="ros2")
    for name in ("gps.csv", "drive.bag.md5"):
        (tmp_path / name).write_text("1,2,3")
    (tmp_path / "map.geojson").write_text('{"lane": [[[0, 2], [9, 2]]]}')
    (path / "out/mmvoxel-frames").mkdir(parents=True)
    (path / "out/mmvoxel-frames/mine.txt").touch()
    custom.convert(tmp_path, path / "out", workers=1)
    gc.collect()
    frames = frames_in(path / "out/train.jsonl")
    assert np.array_equal(SweepReader(frames.root).read(frames.samples[0].frame), CLOUD)
    assert (path / "out/mmvoxel-frames/mine.txt").exists() and len(frames_in(tmp_path).samples) == 3
    write_drive(tmp_path / "velodyne", 1)
    with pytest.warns(UserWarning, match="these bags are not read"):
        assert len(frames_in(tmp_path).samples) == 1


def test_a_bags_lidars_are_merged_without_the_motion(tmp_path):
    rear = pose(-2, 0.5, -0.4, 2.5, 0.02)

    def spinning(bag, stamp, at):
        for topic, mounting, delay in (("top", MOUNTING, 0), ("rear", rear, 0.03)):
            points, offsets = sweep((stamp - START) * 1e-9 + delay, mounting)
            bag.cloud(
                topic, stamp + round(delay * 1e9), topic, records(points, time=np.float32(offsets))
            )

    steps = spinning, moving(), fixed(child="top"), fixed(child="rear", matrix=rear)
    frames = frames_in(_drive(tmp_path, *steps, kind="ros2"), lidar_topics=["top", "rear"])
    for sample in frames.samples:
        points = SweepReader(frames.root).read(sample.frame)
        assert len(points) > 2500 and max(wall_error(points, sample.frame.pose)) < 0.03


def test_memory_does_not_follow_the_length_and_no_file_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    (tmp_path / "scratch").mkdir()
    peaks, points = [], records(np.ones((30_000, 4)))

    def large(bag, stamp, at):
        bag.cloud("/points", stamp, "lidar", points)

    for frames in (3, 40, 160):  # the first imports things
        path = _drive(tmp_path / str(frames), large, moving(), fixed(), kind="mcap", frames=frames)
        tracemalloc.start()
        assert len(frames_in(path).samples) == frames
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    gc.collect()
    assert peaks[2] - peaks[1] < 3 * points.nbytes and not list((tmp_path / "scratch").iterdir())

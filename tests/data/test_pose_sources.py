"""Poses from a file, fixes of a GNSS receiver, Livox's messages, and a lidar's own clock."""

from pathlib import Path

import numpy as np
import pytest

from bag_files import KINDS, bag_path, pose, records, writing_bag
from drives import PERIOD, START, sweep, vehicle_at, wall_error, write_drive
from mmvoxel.data.recordings.frames import frames_in
from mmvoxel.data.recordings.gnss import placed_on_earth
from mmvoxel.data.recordings.streams import Fixes, Poses
from mmvoxel.errors import InputError
from mmvoxel.io.pose_files import Trajectory
from mmvoxel.io.projection import Projection

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.any_stack]
needs_bags = pytest.mark.needs("rosbags")


def _assert_placed_and_sharp(frames, count):
    assert len(frames.posed()) == count
    for sample in frames.posed():
        assert max(wall_error(sample.frame.source(), sample.frame.pose)) < 0.05


def _add_clouds(bag, behind=0):
    """Each is received as its sweep ends, or somewhat later."""
    for at, delay in enumerate([0.03, 0, 0.08, 0.01]):
        points, offsets = sweep(at / 10)
        stamp = START + at * PERIOD
        message = bag.cloud_message(stamp - behind, "lidar", records(points, t=np.float32(offsets)))
        bag.add("/points", stamp, message, receipt=stamp + PERIOD + round(delay * 1e9))


@needs_bags
@pytest.mark.parametrize("behind", [0, 55 * 86_400 * 10**9, -37 * 10**9])
@pytest.mark.parametrize("source", ["tf", "file"])
def test_a_lidar_gets_its_poses_whatever_its_clock(source, behind, tmp_path):
    with writing_bag(tmp_path) as bag:
        _add_clouds(bag, behind)
        for step in range(-5, 30 if source == "tf" else -5):
            bag.tf("/tf", START + step * PERIOD // 5, "map", "lidar", vehicle_at(step / 50))
    file = write_drive(tmp_path / "folder") / "poses.csv" if source == "file" else None
    _assert_placed_and_sharp(frames_in(bag_path(tmp_path, "ros1"), poses=file), 4)


@needs_bags
def test_stamps_stay_if_the_poses_share_the_lidars_clock(tmp_path):
    behind = 1000 * 10**9
    with writing_bag(tmp_path) as bag:
        _add_clouds(bag, behind)
        bag.tf("/tf", START, "lidar", "wheel", pose())
        for step in range(-5, 30):
            stamp = START + step * PERIOD // 5
            bag.lateness = behind
            bag.tf("/tf", stamp - behind, "map", "lidar", vehicle_at(step / 50))
    frames = frames_in(bag_path(tmp_path, "ros1"))
    assert frames.samples[0].frame.timestamp == START - behind
    _assert_placed_and_sharp(frames, 4)


@needs_bags
@pytest.mark.parametrize("kind", KINDS)
def test_livoxs_messages_are_read_and_deskewed(kind, tmp_path):
    with writing_bag(tmp_path, kind) as bag:
        for at in range(2):
            bag.livox("/livox/lidar", START + at * PERIOD, "livox_frame", *sweep(at / 10))
    frames = frames_in(bag_path(tmp_path, kind), poses=write_drive(tmp_path / "a") / "poses.csv")
    _assert_placed_and_sharp(frames, 2)
    assert set(frames.samples[0].frame.source()[:, 3]) == {10, 90}


def test_a_file_of_poses_wins_over_a_folders_own_and_makes_bare_clouds_a_recording(tmp_path):
    root = write_drive(tmp_path / "all/drive")
    file = (root / "poses.csv").rename(tmp_path / "slam.csv")
    (root / "poses.csv").write_text("not these")
    for path in root, root / "points":
        _assert_placed_and_sharp(frames_in(path, poses=file), 4)
    write_drive(tmp_path / "all/other")
    with pytest.raises(InputError, match="--poses is for one folder"):
        frames_in(tmp_path / "all", poses=file)


@pytest.mark.parametrize("name", ["slam.tum", "SLAM.TXT", "trajectory"])
def test_a_named_file_of_poses_needs_no_suffix(name, tmp_path):
    root = write_drive(tmp_path / "drive", 1)
    (tmp_path / name).write_text("1699999999.8 1 0 0 0 0 0 1\n1700000000.2 3 0 0 0 0 0 1")
    (sample,) = frames_in(root, poses=tmp_path / name, no_deskew=True).posed()
    assert sample.frame.pose[0, 3] == pytest.approx(2, abs=1e-4)


@needs_bags
def test_a_bag_with_no_poses_is_told_where_to_get_them(tmp_path, command):
    with writing_bag(tmp_path) as bag:
        _add_clouds(bag)
    words = "stitch", bag_path(tmp_path, "ros1"), "--out", tmp_path / "a.vrt"
    assert "pass --odometry to take them from the lidar, or --poses FILE" in command(*words)[1]
    assert "--odometry and --poses contradict" in command(*words, "--odometry", "--poses", "a")[1]
    assert "no topic of NavSatFix" in command(*words, "--gnss-topic", "/fix")[1]


def _drifting_drive(scale=1.0):
    """3 km of bends. Its poses' heading drifts by 6 degrees; a tenth of its fixes are far off."""
    rng, seconds = np.random.default_rng(0), np.arange(3000) / 10
    yaws, drift = 1 + np.sin(seconds / 30), seconds / 3000
    true, own = np.exp(1j * yaws).cumsum(), np.exp(1j * (yaws + drift - 1)).cumsum() * scale
    poses = np.array([pose(x.real, x.imag, 0, yaw) for x, yaw in zip(own, yaws + drift - 1)])
    times, projection = START + np.arange(3000) * PERIOD, Projection((49, 8.4))
    projection.placement()
    fixes = (true - 2 * np.exp(1j * yaws))[::5] + rng.normal(0, 1, (600, 2)) @ [1, 1j]
    fixes[::10] += 40
    degrees = projection.to_degrees(np.column_stack([fixes.real, fixes.imag]))
    rows = np.column_stack([times[::5], degrees, np.full(600, np.nan)])
    found = Poses(Path(), Trajectory(poses, times=times), np.eye(4))
    return (found, Fixes(rows, pose(-2)), projection), true, yaws


def test_fixes_take_the_drift_out_and_stray_ones_do_no_harm():
    given, true, yaws = _drifting_drive()
    poses = placed_on_earth(*given).trajectory.poses
    off = np.abs(poses[:, :2, 3] @ [1, 1j] - true)
    assert off.mean() < 0.4 and off.max() < 1 and not poses[:, 2, 3].any()
    assert np.abs(np.angle(poses[:, :2, 0] @ [1, 1j]) - yaws).max() < 0.015


def test_fixes_that_cannot_place_the_drive_are_refused():
    poses, fixes, projection = _drifting_drive(scale=1.6)[0]
    with pytest.raises(InputError, match="miss the path of the poses by"):
        placed_on_earth(poses, fixes, projection)
    with pytest.raises(InputError, match="where north is"):
        placed_on_earth(poses, fixes._replace(rows=fixes.rows[:2]), projection)
    with pytest.raises(InputError, match="gives no heading"):
        placed_on_earth(None, fixes, projection)

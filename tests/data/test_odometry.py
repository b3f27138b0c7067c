"""`--odometry`: poses from the lidar itself."""

import json
import shutil

import numpy as np
import pyproj
import pytest
from benchmarks.ray_casting import PERIOD

from bag_files import pose, records
from drives import DDAD, START
from mmvoxel.data.preparation import Preparation
from mmvoxel.data.recordings.as_trained import frames_as_trained
from mmvoxel.data.recordings.frames import frames_in
from mmvoxel.data.recordings.lidar_rig import RawSweep, deskewed
from mmvoxel.data.recordings.point_times import Timing
from mmvoxel.errors import InputError
from street_drives import SPEED, cloud, misses, true_motion, write_street

pytestmark = [pytest.mark.needs("kiss_icp", "rosbags"), pytest.mark.filterwarnings("ignore")]


def _poses(frames):
    return {each.token: each.frame.pose for each in frames.posed()}


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return write_street(tmp_path_factory.mktemp("street"), {at: cloud(at) for at in range(6)})


def test_a_drive_that_starts_at_speed_gets_the_same_poses_in_every_run_and_part(bag):
    whole, part = frames_in(bag, odometry=True), frames_in(bag, odometry=True, metres=(6, 11))
    assert len(whole.posed()) == 6 and misses(whole).max() < 0.1
    np.testing.assert_allclose(whole.posed()[0].frame.pose, np.eye(4), atol=1e-9)
    assert whole.preparation.deskewed and whole.preparation.flags == {"odometry": True}
    assert list(_poses(part)) == list(_poses(whole))[3:5]
    assert all((pose == _poses(whole)[name]).all() for name, pose in _poses(part).items())


@pytest.mark.slow
@pytest.mark.parametrize("mounting", ["tilted", "hanging"])
def test_the_world_is_level_however_the_lidar_is_mounted(mounting, tmp_path):
    path = write_street(tmp_path, {at: cloud(at, mounting=mounting) for at in range(6)})
    poses = np.array(list(_poses(frames_in(path, needs_world=True, odometry=True)).values()))
    assert np.abs(poses[:, 2, 3]).max() < 0.15 and poses[:, 2, 2].min() > 0.9999
    assert np.linalg.norm(poses[-1, :3, 3]) == pytest.approx(SPEED / 2, abs=0.15)


@pytest.mark.slow
def test_clouds_that_a_driver_has_deskewed_are_not_deskewed_again(tmp_path):
    clouds = {}
    for at in range(6):
        raw, stamp = cloud(at), START + at * PERIOD
        points = np.column_stack([raw.x, raw.y, raw.z, raw.intensity])
        whole = RawSweep(points, stamp, np.eye(4), Timing("time", 1, "stamp"), raw.time)
        clouds[at] = records(deskewed(whole, stamp, true_motion()), time=raw.time, ring=raw.ring)
    frames = frames_in(write_street(tmp_path, clouds), odometry=True)
    assert frames.preparation.lidars[0].timing["deskewed_to"] == "stamp"
    assert misses(frames).max() < 0.1


@pytest.mark.slow
def test_empty_clouds_and_a_short_gap_are_bridged(tmp_path):
    clouds = {at: cloud(at) for at in (0, 1, 2, 3, 4, 5, 14, 15, 16)}
    clouds[0] = clouds[3] = cloud(0)[:0]
    frames = frames_in(write_street(tmp_path, clouds), odometry=True)
    assert len(frames.posed()) >= 7 and misses(frames).max() < 0.2


@pytest.mark.slow
@pytest.mark.parametrize(
    "scene, later, cause",
    [("tunnel", 0, "too few walls"), ("elsewhere", 0, "do not fit"), ("street", 21, "gap of over")],
)
def test_lost_odometry_is_refused_and_the_parts_around_are_not(scene, later, cause, tmp_path):
    clouds = {at: cloud(at) for at in range(3)}
    clouds.update({later + at: cloud(later + at, scene) for at in range(3, 7)})
    clouds.update({later + at: cloud(later + at) for at in range(7, 11)})
    path = write_street(tmp_path, clouds)
    with pytest.raises(InputError, match=f"lost after 0.2 s, where .*{cause}.*--seconds"):
        frames_in(path, odometry=True)
    for seconds in (0, 0.2), ((later + 8) / 10, np.inf):
        frames = frames_in(path, odometry=True, seconds=seconds)
        assert len(frames.posed()) == 3 and misses(frames).max() < 0.15


@pytest.mark.slow
def test_a_model_predicts_with_the_odometry_that_it_was_trained_with(bag, tmp_path):
    trained = Preparation(flags={"odometry": True})
    assert len(frames_as_trained(bag, trained, False, False, seconds=(0, 0.1)).posed()) == 2
    for at in range(2):
        np.save(tmp_path / f"{START + at * PERIOD}.npy", cloud(at))
    assert frames_as_trained(tmp_path, trained, False, False, odometry=True).preparation.deskewed
    file = tmp_path / "given.json"
    file.write_text(json.dumps({"1700000000.000000000": pose(7).tolist()}))
    (only,) = frames_as_trained(bag, trained, False, False, poses=file, no_deskew=True).posed()
    assert only.frame.pose[0, 3] == 7


def test_a_drive_that_is_all_tunnel_is_refused_but_can_be_inspected(tmp_path, command):
    path = write_street(tmp_path, {at: cloud(at, "tunnel") for at in range(3)})
    status, said = command("inspect", path, "--odometry")
    assert status == 1 and "too few walls" in said and "3 samples" in said


@pytest.mark.needs("data")
@pytest.mark.parametrize("has_times", [True, False])
def test_ddads_real_sweeps_get_their_steps(has_times, tmp_path):
    for at, path in enumerate(sorted(DDAD.glob("points/*"))):
        shutil.copy(path, tmp_path / (path.name if has_times else f"{at}.npy"))
    found, true = (
        np.array(list(_poses(each).values()))
        for each in (frames_in(tmp_path, odometry=True), frames_in(DDAD, with_cameras=False))
    )
    steps = [(np.linalg.inv(each[:-1]) @ each[1:])[:, :3, 3] for each in (found, true)]
    assert np.linalg.norm(steps[0] - steps[1], axis=1).max() < 0.1


@pytest.mark.slow
def test_fixes_place_the_drive_and_its_extracted_folder_on_the_earth(tmp_path, command):
    stamps = START + np.arange(8) * PERIOD
    east_north = true_motion().at(stamps)[:, :2, 3] @ [1, 1j] * np.exp(2j)
    to_degrees = pyproj.Proj(proj="tmerc", lat_0=49, lon_0=8.4, datum="WGS84")

    def add_fixes(bag):
        bag.fix("/fix", START - PERIOD, "gnss", 0, 0, 0, status=-1)
        for stamp, place in zip(stamps, east_north):
            bag.fix("/fix", stamp, "gnss", *to_degrees(place.real, place.imag, inverse=True), 120)

    path = write_street(tmp_path, {at: cloud(at) for at in range(8)}, add_fixes)
    assert command("extract", path, "--odometry", "--out", tmp_path / "plain")[0] == 0
    poses = np.array(list(_poses(frames_in(tmp_path / "plain", origin=(49, 8.4))).values()))
    assert np.abs(poses[:, :2, 3] @ [1, 1j] - east_north).max() < 0.1
    assert np.angle(poses[0, :2, 0] @ [1, 1j]) == pytest.approx(2, abs=0.01)
    assert poses[:, 2, 3] == pytest.approx(120, abs=0.2)
    unplaced = frames_in(path, odometry=True, gnss_topic="none", seconds=(0, 0.1))
    assert not unplaced.recordings[0].is_geographic

"""Whatever the mounting, the clocks and the localiser, frames are right or are refused."""

import dataclasses
import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bag_files import bag_path, pose, records, writing_bag
from drives import START
from mmvoxel.data.datasets import custom
from mmvoxel.data.ground import ground_plane
from mmvoxel.data.index import Index
from mmvoxel.data.recordings.frames import frames_in
from mmvoxel.data.recordings.point_times import state_of
from mmvoxel.data.recordings.pose_jumps import between_senders, without_steps
from mmvoxel.data.sweeps import SweepReader
from mmvoxel.data.trajectory import Motion
from mmvoxel.errors import InputError
from mmvoxel.io.geometry import make_pose
from mmvoxel.io.points import read_points
from random_drives import LAYOUTS, ODOM_TO_MAP, Drive, mounted
from support import DATA

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.any_stack]
needs_bags = pytest.mark.needs("rosbags")
FOLDER = Drive(layout="poses.txt")


def folder(root, **changes):
    drive = dataclasses.replace(FOLDER, **changes)
    return drive, drive.write(root / "drive")


def assert_right(drive, frames, count=None):
    errors = drive.errors(frames)
    assert len(errors) == (count or drive.frames)
    assert errors[:, 0].max() < 0.05 and errors[:, 1].max() < 3 + np.degrees(2 * drive.sway)


def convert(root, out, **options):
    return Index(custom.convert(root, out, val_share=0, workers=1, **options)[0])


def write_map(path, to_world=ODOM_TO_MAP, **lines):
    """The lines are in the yard. By default, it has one kerb along the drive."""
    lines = lines or {"kerb": [[-40, 4], [99, 4]]}
    moved = {k: [(x @ to_world[:2, :2].T + to_world[:2, 3]).tolist()] for k, x in lines.items()}
    path.write_text(json.dumps(moved))
    return path


def rewrite_poses(root, change, header="time x y z qx qy qz qw"):
    rows = np.loadtxt(root / "poses.txt", skiprows=1)
    np.savetxt(root / "poses.txt", change(rows), "%.7f", header=header, comments="")


@needs_bags
@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100))
def test_a_random_drive_has_its_walls_within_5_cm_or_is_refused(seed, tmp_path):
    drive = Drive.random(seed)
    try:
        frames = frames_in(drive.write(tmp_path / "drive"), needs_world=True)
    except InputError:
        assert drive.fault in ("two senders", "no rings", "no mounting", "sparse")
        return
    assert_right(drive, frames, len(frames.posed()) if drive.fault in ("spike", "jump") else None)


@needs_bags
@pytest.mark.parametrize("layout", [x for x in LAYOUTS if x != "odom"])
def test_a_localisers_step_moves_the_frames_and_bends_no_wall(layout, tmp_path):
    drive = Drive(layout=layout, step=pose(0.8), frames=5)
    assert_right(drive, frames_in(drive.write(tmp_path / "drive")))


def test_an_index_merges_its_sweeps_across_a_step(tmp_path):
    drive, root = folder(tmp_path, step=pose(0.8), mounting=mounted(pitch=15))
    index = convert(root, tmp_path / "out", map_file=write_map(tmp_path / "map.json"))
    assert_right(drive, frames_in(index.path))


def test_a_jump_is_named_and_its_frames_are_left_out(tmp_path):
    drive, root = folder(tmp_path, fault="spike", pose_rate=20)
    with pytest.warns(UserWarning) as caught:
        assert_right(drive, frames_in(root), 5)
    said = " ".join(str(each.message) for each in caught)
    assert "the poses jump (2): by 50" in said and f"no pose (1): {START + 3 * 10**8}" in said


def test_only_the_longer_side_of_a_lasting_jump_is_laid_on_a_map(tmp_path):
    drive, root = folder(tmp_path, fault="jump")
    assert_right(drive, frames_in(root, needs_world=True), 5)


@needs_bags
def test_two_senders_of_one_link_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"'base_link', in 'odom'.* 16.\d\d m apart.* two senders"):
        frames_in(Drive(fault="two senders", frames=2).write(tmp_path / "a"))
    with writing_bag(tmp_path) as bag:
        for at in range(2):
            bag.tf("/tf_static", START, "base_link", "lidar", pose(z=1 + at))
            bag.tf("/tf", START + at * 10**8, "odom", "base_link", pose(at))
        bag.cloud("/points", START, "lidar", records(np.ones((3, 4))))
    with pytest.raises(InputError, match=r"'lidar' is on /tf_static.* two senders"):
        frames_in(bag_path(tmp_path, "ros1"))


@pytest.mark.parametrize("noise, jitter", [(0.3, 0), (0.02, 0), (0, 0.008)])
def test_noise_and_late_stamps_are_neither_two_senders_nor_steps(noise, jitter):
    rng, seconds = np.random.default_rng(0), np.arange(3000) / 50
    poses = Drive(speed=20).vehicle_at(seconds)
    poses[:, :2, 3] += rng.normal(0, noise, (3000, 2))
    motion = Motion(((seconds + rng.uniform(-jitter, jitter, 3000)) * 1e9).astype(int), poses)
    assert between_senders(motion) is None
    assert np.array_equal(without_steps(motion).poses, poses)


def test_a_pose_that_is_repeated_until_the_next_is_no_standstill(tmp_path):
    def held(rows):
        rows[:, 1:] = rows[::5, 1:].repeat(5, 0)[: len(rows)]
        return rows

    drive, root = folder(tmp_path, pose_rate=100)
    rewrite_poses(root, held)
    assert_right(drive, frames_in(root))


def test_the_sweep_before_a_dropout_does_not_head_for_the_pose_after_it(tmp_path):
    drive, root = folder(tmp_path, frames=2)
    far_on = [START * 1e-9 + 9, 300, -60, 4, 0, 0, 1, 0]
    rewrite_poses(root, lambda rows: [*rows[rows[:, 0] < START * 1e-9 + 0.12], far_on])
    assert_right(drive, frames_in(root))


@pytest.mark.parametrize("has_rings", [True, False])
@pytest.mark.parametrize(
    "moment, name", [(None, None), (0, "stamp"), (0.05, "middle"), (0.1, "end")]
)
def test_the_cloud_shows_whether_it_is_deskewed_and_to_when(moment, name, has_rings, tmp_path):
    drive, root = folder(tmp_path, deskewed_to=moment, has_rings=has_rings, frames=2)
    frames = frames_in(root)
    assert frames.recordings[0].lidars[0].timing.deskewed_to == name
    assert_right(drive, frames)


@pytest.mark.parametrize("moment, flag", [(None, "deskew"), (0, "no_deskew")])
def test_a_cloud_that_does_not_show_it_needs_a_flag(moment, flag, tmp_path, command):
    drive, root = folder(tmp_path, deskewed_to=moment, fault="no rings", frames=2)
    status, said = command("stitch", root, "--out", tmp_path / "a.vrt")
    assert status == 1 and "Pass --deskew if" in said and "or --no-deskew if" in said
    assert_right(drive, frames_in(root, **{flag: True}))
    assert "contradict" in command("inspect", root, "--deskew", "--no-deskew")[1]


def test_a_time_that_is_kept_as_a_feature_still_deskews(tmp_path):
    drive, root = folder(tmp_path, frames=2)
    assert_right(drive, frames_in(root, columns=[*"xyz", "intensity", "t"]))


@pytest.mark.parametrize(
    "name",
    ["sensor_to_vehicle.JSON", "sensor_to_vehicle.yaml", "poses.TXT", "times.TXT", "calib.TXT"],
)
def test_a_file_of_poses_or_their_mounting_is_not_passed_over_for_its_name(name, tmp_path):
    _, root = folder(tmp_path, layout="the vehicle's poses.txt", frames=1)
    for path in root.glob(name.split(".")[0] + ".*"):
        path.unlink()
    (root / name).touch()
    with pytest.raises(InputError, match=f"{name} is not read"):
        frames_in(root)


def test_poses_that_lead_into_the_road_are_refused_even_with_no_map(tmp_path):
    _, root = folder(tmp_path, mounting=mounted(pitch=15), fault="no mounting", sway=0.005)
    with pytest.raises(InputError, match="do not keep z up"):
        frames_in(root)


def test_a_parked_vehicle_is_not_asked(tmp_path):
    drive, root = folder(tmp_path, fault="no rings", speed=0.001, frames=2)
    assert_right(drive, frames_in(root))


@pytest.mark.needs("data")
def test_real_clouds_show_that_they_are_deskewed():
    from pyarrow import feather

    def poses_in(path):
        table = feather.read_table(path)
        turns = Rotation.from_quat(np.column_stack([table[f"q{x}"] for x in "xyzw"])).as_matrix()
        return table, make_pose(turns, np.column_stack([table[f"t{x}_m"] for x in "xyz"]))

    log = DATA / "av2/sensor/val/7fab2350-7eaf-3b7e-a39d-6937a4c1bede"
    sensors, mountings = poses_in(log / "calibration/egovehicle_SE3_sensor.feather")
    mounting = mountings[sensors["sensor_name"].to_pylist().index("up_lidar")]
    table, poses = poses_in(log / "city_SE3_egovehicle.feather")
    times, path = table["timestamp_ns"].to_numpy(), min(log.glob("sensors/lidar/*"))
    cloud = read_points(path, [*"xyz", "laser_number", "offset_ns"])
    cloud = cloud[cloud[:, 3] < 32]
    rest = cloud[:, 4] * 1e-9, cloud[:, 3], int(path.stem)
    of_lidar = (cloud[:, :3] - mounting[:3, 3]) @ mounting[:3, :3]
    assert state_of(of_lidar, *rest, Motion(times, poses @ mounting)) == "stamp"
    assert state_of(cloud[:, :3], *rest, Motion(times, poses)) is None  # in the vehicle's frame


@pytest.mark.needs("data")
@pytest.mark.parametrize("name", ["kitti/000000.bin", "nuscenes/one_sweep.pcd.bin"])
def test_a_real_road_shows_the_tilt(name):
    turn, up = Rotation.from_euler("y", 15, degrees=True), np.array([0.0, 0, 1])
    plane = ground_plane(turn.apply(read_points(DATA / name)[:, :3]), up)
    assert plane[:3] @ turn.apply(up) > np.cos(np.radians(2.5)) and abs(plane[3] - 1.75) < 0.1


@needs_bags
@pytest.mark.parametrize("tilt", [(0, 15), (180, 0), (0, 85)])
def test_frames_are_level_and_old_models_keep_the_lidars_frame(tilt, tmp_path):
    drive = Drive(mounted(*tilt), frames=4)
    path = drive.write(tmp_path)
    assert_right(drive, frames_in(path, needs_world=True))
    old = frames_in(path, level=False)
    np.testing.assert_allclose(
        old.samples[0].frame.pose, ODOM_TO_MAP @ drive.mounting, rtol=0, atol=1e-3
    )
    assert drive.errors(old)[:, 0].max() < 0.05


def test_a_hill_is_no_tilt(tmp_path):
    _, root = folder(tmp_path, slope=0.15, deskewed_to=0)
    assert all(each.frame.source is None for each in frames_in(root, needs_world=True).samples)


@pytest.mark.parametrize("tilt", [(0, 15), (180, 0)])
def test_with_no_poses_the_ground_levels_clouds_lines_and_cameras(tilt, tmp_path):
    drive, root = folder(tmp_path, mounting=mounted(*tilt, at=(0, 0, 1.8)), speed=0, frames=1)
    (root / "poses.txt").unlink()
    to_lidar = np.linalg.inv(drive.mounting)
    line = np.array([[2, 3, 0, 1], [20, 3, 0, 1]]) @ to_lidar[:3].T
    (root / "polylines").mkdir()
    lines = {"flat": [line[:, :2].tolist()], "raised": [line.tolist()]}
    (root / f"polylines/{START}.json").write_text(json.dumps(lines))
    index = convert(root, tmp_path / "out")
    points = SweepReader(index.root).read(index[0].frame)
    np.testing.assert_allclose(points[points[:, 3] == 0, 2], -1.8, atol=0.05)
    expected = np.array([[2, 3, -1.8], [20, 3, -1.8]])
    np.testing.assert_allclose(index[0].polylines["raised"][0], expected, atol=0.05)
    np.testing.assert_allclose(index[0].polylines["flat"][0], expected[:, :2], atol=0.05)

    camera = {"intrinsics": np.eye(3).tolist(), "camera_to_lidar": to_lidar.tolist()}
    (root / "cameras.json").write_text(json.dumps({"front": camera}))
    (root / "images/front").mkdir(parents=True)
    (root / f"images/front/{START}.png").touch()
    (found,) = frames_in(root).samples[0].cameras
    np.testing.assert_allclose(found.camera_to_ego, pose(z=-1.8), atol=0.01)


def test_poses_with_only_a_yaw_are_those_of_the_level_frame(tmp_path):
    drive, root = folder(tmp_path, mounting=mounted(pitch=15), fault="no mounting")
    assert_right(drive, frames_in(root, needs_world=True))


def test_a_world_that_starts_at_a_tilted_lidar_is_refused_by_stitch_too(tmp_path, command):
    def from_the_first(rows):
        poses = make_pose(Rotation.from_quat(rows[:, 4:]).as_matrix(), rows[:, 1:4])
        poses = np.linalg.inv(poses[0]) @ poses
        turns = Rotation.from_matrix(poses[:, :3, :3]).as_quat()
        return np.column_stack([rows[:, 0], poses[:, :3, 3], turns])

    _, root = folder(tmp_path, mounting=mounted(pitch=15), frames=2)
    rewrite_poses(root, from_the_first)
    write_map(root / "map.geojson", np.eye(4))
    for words in (["stitch"], ["create-data", "custom"]):
        status, said = command(*words, root, "--out", tmp_path / "a.vrt")
        assert status == 1 and "tilted by 15 degrees, but its first pose is level" in said
    assert not (tmp_path / "a.vrt").exists()


@needs_bags
def test_bags_in_their_own_odom_share_no_map_unless_one_continues_the_other(tmp_path, command):
    def write(name, first, origin):
        with writing_bag(tmp_path / name) as bag:
            for at in range(first, first + 3):
                bag.tf("/tf", START + at * 10**8, "odom", "lidar", pose(at - origin, 1))
                bag.cloud("/points", START + at * 10**8, "lidar", records(np.ones((3, 4))))
        return bag_path(tmp_path / name, "ros1").rename(tmp_path / f"{name}.bag")

    first, following, other = write("a", 0, 0), write("b", 3, 0), write("c", 600, 585)
    lines = write_map(tmp_path / "lines.json", np.eye(4))
    assert len(convert([first, following], tmp_path / "out", map_file=lines)) == 6
    with pytest.raises(InputError, match=r"a\.bag and .*c\.bag are in unrelated worlds"):
        convert([first, other], tmp_path / "other", map_file=lines)
    assert "unrelated worlds" in command("stitch", tmp_path, "--out", tmp_path / "a.vrt")[1]


def test_folders_that_both_start_at_the_origin_share_no_map(tmp_path):
    for name in "ab":
        (tmp_path / name / "points").mkdir(parents=True)
        np.save(tmp_path / name / "points/0.npy", np.ones((3, 4)))
        (tmp_path / name / "poses.csv").write_text("name,x,y,yaw\n0,0,0,0")
    lines = write_map(tmp_path / "map.geojson", np.eye(4))
    with pytest.raises(InputError, match="both start at the origin"):
        convert(tmp_path, tmp_path / "out")
    for name in "ab":
        (tmp_path / name / "map.geojson").write_text(lines.read_text())
    assert len(convert(tmp_path, tmp_path / "out")) == 2


@needs_bags
@pytest.mark.parametrize("layout", ["map, odom", "poses.txt"])
def test_a_quaternion_of_zeros_alone_is_dropped(layout, tmp_path):
    drive = Drive(layout=layout, fault="zeros", frames=4)
    with pytest.warns(UserWarning, match=r"dropped \(1\)"):
        assert_right(drive, frames_in(drive.write(tmp_path / "drive")))


def test_poses_too_far_apart_to_interpolate_are_refused(tmp_path):
    with pytest.raises(InputError, match="3 s apart"):
        frames_in(folder(tmp_path, fault="sparse", frames=2)[1])


@pytest.mark.parametrize("curvature", [0, 0.02])
@pytest.mark.parametrize("order", ["yzwx", "wxyz"])
def test_a_quaternion_in_another_order_is_refused(order, curvature, tmp_path):
    _, root = folder(tmp_path, curvature=curvature, frames=2)
    columns = [0, 1, 2, 3, *(4 + "xyzw".index(each) for each in order)]
    rewrite_poses(root, lambda rows: rows[:, columns], header="# a drive")
    with pytest.raises(InputError, match=f"heading disagrees.* as q{' q'.join(order)} it agrees"):
        frames_in(root)
    rewrite_poses(root, lambda rows: rows)  # a header that is wrong
    with pytest.raises(InputError, match="do not keep z up"):
        frames_in(root, needs_world=True)


def test_a_compass_heading_named_yaw_is_refused(tmp_path):
    def as_compass(rows):
        yaws = Rotation.from_quat(rows[:, 4:]).as_rotvec()[:, 2]
        return np.column_stack([rows[:, :4], np.pi / 2 - yaws])

    _, root = folder(tmp_path, curvature=0.08, speed=9, time_field="none")
    rewrite_poses(root, as_compass, header="time x y z yaw")
    with pytest.raises(InputError, match="as a compass heading does"):
        frames_in(root)


def test_frames_outside_the_labelled_area_are_left_out_and_counted(tmp_path, capsys):
    (tmp_path / "points").mkdir()
    for at in range(16):
        np.save(tmp_path / f"points/{at}.npy", np.ones((3, 4)))
    rows = [f"{at},{5 * at},0,0" for at in range(16)]
    (tmp_path / "poses.csv").write_text("\n".join(["name,x,y,yaw", *rows]))
    write_map(tmp_path / "map.geojson", np.eye(4), kerb=[[0, 4], [20, 4]])
    assert [each.token for each in convert(tmp_path, tmp_path / "a")] == list("01234")
    assert "11 of 16 frames lie outside the area" in capsys.readouterr().out
    # Where other classes are drawn, a frame with none of the chosen ones is truly empty.
    write_map(tmp_path / "map.geojson", np.eye(4), kerb=[[0, 4], [75, 4]], stop=[[9, -4], [9, 4]])
    index = convert(tmp_path, tmp_path / "b", classes=["stop"])
    assert len(index) == 16 and not index[15].polylines["stop"]

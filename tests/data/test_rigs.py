"""A folder's several lidars, their motion, and calibration as ROS and KITTI write it."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from bag_files import pose
from drives import vehicle_at, wall_error, write_drive
from mmvoxel.data.datasets import custom
from mmvoxel.data.index import Index
from mmvoxel.data.recordings.frames import frames_in
from mmvoxel.data.sweeps import SweepReader
from mmvoxel.data.views import lidar_to_pixel, project
from mmvoxel.io.calibration import read_rig

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CLOCKS = {
    "Ouster": lambda offsets, start: {"t": np.uint32(offsets * 1e9)},
    "Velodyne": lambda offsets, start: {"time": np.float32(offsets)},
    "Hesai": lambda offsets, start: {"timestamp": start + offsets},
    "Livox": lambda offsets, start: {"timestamp": (start + offsets) * 1e9},
    "milliseconds": lambda offsets, start: {"offset_time": np.float32(offsets * 1e3)},
    "a clock of its own": lambda offsets, start: {"t": start % 1000 + 777 + offsets},
}


def _errors(frames):
    reader = SweepReader(frames.root, frames.reader)
    return np.array([wall_error(reader.read(x.frame), x.frame.pose) for x in frames.samples])


@pytest.mark.parametrize("clock", CLOCKS)
def test_a_wall_that_the_motion_bent_is_straight(clock, tmp_path):
    root = write_drive(tmp_path, 2, clock=CLOCKS[clock])
    bent, straight = _errors(frames_in(root, no_deskew=True)), _errors(frames_in(root))
    print("bent by", bent[:, 0], "and then by", straight[:, 0])
    assert bent[:, 0].min() > 1 and straight.max() < 0.03


def test_times_of_no_sweep_are_refused_and_equal_ones_move_nothing(tmp_path):
    root = write_drive(tmp_path / "a", 1, clock=lambda offsets, start: {"t": offsets * 5})
    with pytest.raises(ValueError, match=r"in no unit is one sweep.*--no-deskew"):
        frames_in(root)
    root = write_drive(tmp_path / "b", 1, clock=lambda offsets, start: {"t": offsets * 0})
    with pytest.warns(UserWarning, match="these columns are not used"):
        assert frames_in(root).samples[0].frame.source is None
    with pytest.raises(ValueError, match="--deskew needs a time for each point"):
        frames_in(root, deskew=True)


def test_points_with_stray_times_alone_are_dropped(tmp_path):
    root = write_drive(tmp_path, 2, clock=CLOCKS["Velodyne"])
    frames = frames_in(root)
    counts = [len(SweepReader(root).read(each.frame)) for each in frames.samples]
    for path in root.glob("points/*"):
        points = np.load(path)
        points["time"][2:4] = 9, np.nan
        np.save(path, points)
    frames = frames_in(root)
    assert [len(SweepReader(root).read(each.frame)) + 2 for each in frames.samples] == counts
    assert _errors(frames).max() < 0.03
    points["time"][::3] = np.nan
    np.save(path, points)
    with pytest.raises(ValueError, match="have a 'time' that is not of that sweep"):
        _errors(frames_in(root))
    (root / "poses.csv").unlink()
    with pytest.warns(UserWarning, match="no timed poses"):
        assert frames_in(root).recordings[0].is_deskewed is False


def test_subfolders_are_merged_into_an_index_of_a_released_version(tmp_path):
    lidars = {"left": (pose(0, 1, -0.5, 1.5, 0.03), 0.02), "front": (pose(0.5, yaw=0.2), 0)}
    root = write_drive(tmp_path / "drive", 4, lidars)
    max(root.glob("points/left/*")).unlink()
    for _ in range(2):
        with pytest.warns(UserWarning, match=r"left: it has no cloud for these frames \(1\)"):
            custom.convert(root, tmp_path / "out", val_share=0, columns=[*"xyz", "intensity"])
    frames = frames_in(tmp_path / "out/train.jsonl")
    assert _errors(frames).max() < 0.03 and Index(tmp_path / "out/train.jsonl").version == 2
    sizes = [len(np.load(frames.root / each.frame.points)) for each in frames.samples]
    assert min(sizes[:3]) > 1.7 * sizes[3]
    assert frames.samples[1].sweeps[0].points == frames.samples[0].frame.points

    max(root.glob("points/front/*")).write_bytes(b"damaged")
    with pytest.raises(ValueError, match="truncated, corrupt"):
        custom.convert(root, tmp_path / "out", val_share=0)
    assert _errors(frames).max() < 0.03
    shutil.rmtree(root / "points/left")
    with pytest.raises(ValueError, match=r"has the lidars \['front', 'left'\]"):
        frames_in(root)


CALIBRATOR = """image_width: 640
image_height: 480
camera_name: narrow_stereo
camera_matrix:
  rows: 3
  cols: 3
  data: [500.,   0., 320.,
           0., 510., 240.,
           0.,   0.,   1.]
distortion_model: plumb_bob
distortion_coefficients: {rows: 1, cols: 5, data: [-0.2, 1e-02, 0, 0, 0]}
rectification_matrix: {rows: 3, cols: 3, data: [1, 0, 0, 0, 1, 0, 0, 0, 1]}
projection_matrix: {rows: 3, cols: 4, data: [450, 0, 318, 0, 0, 460, 239, 0, 0, 0, 1, 0]}
"""
ECHO = """header: {seq: 9, frame_id: "front"}
height: 480
width: 640
distortion_model: "plumb_bob"
D: [-0.2, 0.01, 0.0, 0.0, 0.0]
K: [500.0, 0.0, 320.0, 0.0, 510.0, 240.0, 0.0, 0.0, 1.0]
---
"""
OPENCV = "%YAML:1.0\n---\n" + CALIBRATOR.replace("matrix:", "matrix: !!opencv-matrix")


def _camera(folder, text, **keys):
    (folder / "front.yaml").write_text(text)
    record = dict(camera_info="front.yaml", camera_to_lidar=np.eye(4).tolist(), **keys)
    (folder / "cameras.json").write_text(json.dumps({"front": record}))
    return read_rig(folder / "cameras.json")[0]


@pytest.mark.parametrize("text", [CALIBRATOR, ECHO, OPENCV], ids=["calibrator", "echo", "opencv"])
def test_ros_calibration_files(text, tmp_path):
    camera = _camera(tmp_path, text)
    assert camera.intrinsics.tolist() == [[500, 0, 320], [0, 510, 240], [0, 0, 1]]
    assert (camera.size, camera.distortion) == ((640, 480), (-0.2, 0.01, 0, 0, 0))


def test_a_rectified_or_fisheye_or_faulty_calibration(tmp_path):
    camera = _camera(tmp_path, CALIBRATOR, rectified=True)
    assert camera.intrinsics[0].tolist() == [450, 0, 318] and not camera.distortion
    camera = _camera(tmp_path, CALIBRATOR.replace("plumb_bob", "equidistant"))
    assert (camera.lens, camera.distortion) == ("fisheye", (-0.2, 0.01, 0, 0))
    for text, keys, cause in [
        (CALIBRATOR.replace("plumb_bob", "omni"), {}, "distortion_model is 'omni'"),
        (CALIBRATOR.replace("510.,", ""), {}, "camera_matrix is .* must be 9 numbers"),
        (ECHO, dict(rectified=True), "projection_matrix is None"),
        (ECHO, dict(size=[1, 1]), "in the place of"),
        ("a: [", {}, "front.yaml: while parsing"),
        ("", {}, "not a camera's calibration"),
    ]:
        with pytest.raises(ValueError, match=cause):
            _camera(tmp_path, text, **keys)


TO_CAMERA = np.array([[0, -1, 0, 0.1], [0, 0, -1, -0.08], [1, 0, 0, -0.3], [0, 0, 0, 1]])
P2 = np.array([[700, 0, 60, 45], [0, 700, 20, -0.1], [0, 0, 1, 0.004]])


def _lines(**matrices):
    return "".join(f"{key}: {' '.join(map(str, x.flat))}\n" for key, x in matrices.items())


@pytest.mark.parametrize("of_objects", [False, True])
@pytest.mark.parametrize("poses_of", ["camera", "lidar"])
def test_a_kitti_sequence_as_it_comes(tmp_path, poses_of, of_objects):
    turn = pose(yaw=0.01)
    lidar = dict(R0_rect=turn[:3, :3], Tr_velo_to_cam=(turn.T @ TO_CAMERA)[:3])
    (tmp_path / "calib.txt").write_text(
        _lines(P0=P2, P2=P2, **(lidar if of_objects else dict(Tr=TO_CAMERA[:3])))
    )
    truths, rows = [np.linalg.inv(vehicle_at(0)) @ vehicle_at(at / 10) for at in range(3)], []
    for folder in ("velodyne", "image_2"):
        (tmp_path / folder).mkdir()
    for at, truth in enumerate(truths):
        np.save(tmp_path / f"velodyne/{at:06d}.npy", np.ones((5, 4)))
        Image.new("RGB", (120, 40)).save(tmp_path / f"image_2/{at:06d}.png")
        given = TO_CAMERA @ truth @ np.linalg.inv(TO_CAMERA) if poses_of == "camera" else truth
        rows.append(" ".join(map(str, given[:3].flat)))
    (tmp_path / "poses.txt").write_text("\n".join(rows))
    samples = frames_in(tmp_path).samples
    np.testing.assert_allclose([each.frame.pose for each in samples], truths, atol=1e-9)
    (camera,), point = samples[2].cameras, np.array([12, 1, -0.5, 1])
    u, v, depth = P2 @ TO_CAMERA @ point
    found = project(point[None], lidar_to_pixel(camera, samples[2]))
    np.testing.assert_allclose(found[0], [u / depth, v / depth, depth])
    assert camera.image == "image_2/000002.png"
    (tmp_path / "calib.txt").write_text("Tr: 1 0 0")
    with pytest.raises(ValueError, match=r"calib\.txt: Tr is '1 0 0', but it must be 12 numbers"):
        frames_in(tmp_path)


def test_a_parked_lidars_poses_stay_as_they_are_beside_a_calibration(tmp_path):
    for at in range(3):
        np.save(tmp_path / f"{at}.npy", np.ones((5, 4)))
    (tmp_path / "calib.txt").write_text(_lines(P0=0 * P2, Tr=TO_CAMERA))
    (tmp_path / "poses.csv").write_text("name,x,y,z,yaw\n0,20,5,1.8,0\n1,20,5,1.82,0\n2,20,5,1.8,0")
    assert frames_in(tmp_path).samples[0].frame.pose[:3, 3].tolist() == [20, 5, 1.8]


def test_a_frame_with_no_pose_is_not_moved(tmp_path):
    root = write_drive(tmp_path, 2)
    late = max(root.glob("points/*")).rename(root / "points/1700000060000000000.npy")
    frames = frames_in(root)
    points = SweepReader(root).read(frames.samples[1].frame)
    assert len(frames.posed()) == 1 and np.isin(points[:, 0], np.load(late)["x"]).all()


def test_a_lone_mounted_lidar_is_moved_and_the_unmoved_one_gives_the_frames(tmp_path):
    lidars = {"rear": (pose(-2, yaw=0.2), 0.02), "top": (np.eye(4), 0)}
    both = frames_in(write_drive(tmp_path / "a", 1, lidars))
    assert both.samples[0].token.endswith("000000000")
    del lidars["top"]
    root = write_drive(tmp_path / "b", 1, lidars)
    (raw,) = root.glob("points/rear/*")
    moved = SweepReader(root).read(frames_in(root, no_deskew=True).samples[0].frame)
    first = np.array([*np.load(raw)[0].tolist()[:3], 1])
    np.testing.assert_allclose(moved[0, :3], (lidars["rear"][0] @ first)[:3], atol=1e-4)

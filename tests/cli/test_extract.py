"""`mmvoxel extract`, parts of a recording, and the route in the stitched picture."""

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from bag_files import pose
from box_scenes import cloud, write_labelled
from drives import DDAD, vehicle_at, wall_error, write_ddad, write_drive
from mmvoxel.data.index import Index
from mmvoxel.data.recordings.as_trained import frames_as_trained
from mmvoxel.data.recordings.frames import frames_in
from mmvoxel.data.recordings.layout import recordings_in
from mmvoxel.data.sweeps import SweepReader
from mmvoxel.data.trajectory import distances_driven
from mmvoxel.diagnostics.expected_input import ExpectedInput
from rigs import write_folder

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.any_stack]


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    lidars = {"top": (np.eye(4), 0), "side": (pose(0, 1, 0, 0.5), 0.03)}
    return write_drive(tmp_path_factory.mktemp("drive"), 6, lidars)


def _assert_same_frames(found, expected):
    assert [x.token for x in found.samples] == [x.token for x in expected.samples]
    for new, old in zip(found.samples, expected.samples):
        np.testing.assert_allclose(new.frame.pose, old.frame.pose, atol=1e-4)
        clouds = [SweepReader(x.root).read(y.frame) for x, y in ((found, new), (expected, old))]
        np.testing.assert_allclose(clouds[0][:, :3], clouds[1][:, :3], atol=1e-4)
        for a, b in zip(*(sorted(x.cameras, key=lambda x: x.name) for x in (new, old))):
            assert (found.root / a.image).read_bytes() == (expected.root / b.image).read_bytes()
            assert (a.intrinsics == b.intrinsics).all() and a.distortion == b.distortion
            for key in "camera_to_ego", "camera_to_lidar":
                if getattr(b, key) is not None:
                    np.testing.assert_allclose(getattr(a, key), getattr(b, key), atol=1e-3)
        assert len(new.cameras) == len(old.cameras)


def test_the_folder_has_joined_and_deskewed_clouds_in_their_places(drive, tmp_path, command):
    assert command("extract", drive, "--out", tmp_path / "all")[0] == 0
    _assert_same_frames(frames_in(tmp_path / "all"), frames_in(drive))
    assert "is not empty" in command("extract", drive, "--out", tmp_path / "all")[1]
    assert (
        command("extract", drive, "--every", 2, "--seconds", 0.1, 1, "--out", tmp_path / "a")[0]
        == 0
    )
    frames = frames_in(tmp_path / "a")
    assert [x.token for x in frames.posed()] == [x.token for x in frames_in(drive).samples[1::2]]
    for sample in frames.posed():
        assert (
            max(wall_error(SweepReader(frames.root).read(sample.frame), sample.frame.pose)) < 0.05
        )


def test_workers_write_and_report_what_one_process_does(drive, tmp_path, command):
    results = []
    for workers in 1, 3:
        out, flag = tmp_path / str(workers), ("--workers", workers)
        assert command("extract", drive, "--out", out / "folder", *flag)[0] == 0
        assert command("stitch", drive, "--out", out / "ground.vrt", *flag)[0] == 0
        files = {x.relative_to(out): x.read_bytes() for x in out.rglob("*") if x.is_file()}
        results.append((files, command("inspect", drive, "--json", *flag)))
    assert len(results[0][0]) > 8 and results[0] == results[1]


def _clouds_for(trained, path):
    frames = frames_as_trained(path, trained, False, False)
    ExpectedInput(trained, 1, ()).check_recording(str(path), frames.preparation)
    return [SweepReader(frames.root, frames.reader).read(x.frame)[:, :4] for x in frames.samples]


def test_a_model_of_the_folder_takes_the_recordings_own_lidars(drive, tmp_path, command):
    folder, out = tmp_path / "folder", tmp_path / "data"
    assert command("extract", drive, "--out", folder)[0] == 0
    assert (
        command("create-data", "custom", folder, "--map", drive / "map.geojson", "--out", out)[0]
        == 0
    )
    trained = Index(out / "train.jsonl").preparation
    assert [x.name for x in trained.lidars] == ["top", "side"] and trained.deskewed
    np.testing.assert_allclose(*(_clouds_for(trained, x)[0] for x in (drive, folder)), atol=1e-4)


def test_a_model_of_the_folder_levels_raw_clouds_and_takes_their_columns(tmp_path, command):
    raw, folder, out = (tmp_path / name for name in ("raw", "folder", "data"))
    tilted = Rotation.from_euler("y", 0.2).apply(cloud()[:, :3])
    write_labelled(raw, points=np.column_stack([tilted, np.tile([1, 9], (len(tilted), 1))]))
    assert command("extract", raw, "--columns", 0, 1, 2, 4, "--out", folder)[0] == 0
    (write_labelled(tmp_path / "drawn") / "labels").rename(folder / "labels")
    (folder / "points").rename(folder / "lidar")
    assert command("create-data", "custom", folder, "--out", out)[0] == 0
    trained = Index(out / "train.jsonl").preparation
    for path in raw, raw / "points/a.npy", folder, folder / "lidar", folder / "lidar/a.pcd":
        np.testing.assert_allclose(_clouds_for(trained, path)[0], cloud(), atol=0.05)


def test_a_recording_may_be_named_like_a_labelling_tools_folder(tmp_path):
    for name in ("lidar", "other"):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "a.npy", cloud())
        (tmp_path / name / "poses.csv").write_text("name,x,y,yaw\na,0,0,0")
    assert recordings_in(tmp_path) == [tmp_path / "lidar", tmp_path / "other"]


@pytest.mark.parametrize("has_poses", [False, True])
def test_cameras_come_along_with_frames_that_have_no_times(has_poses, tmp_path, command):
    root = write_folder(tmp_path / "rig", distortion=[-0.2, 0, 0, 0])
    if has_poses:
        (root / "poses.csv").write_text("name,x,y,yaw\n1,0,0,0\n2,1,0,0\n10,2,0,0")
    assert command("extract", root, "--out", tmp_path / "out")[0] == 0
    assert (tmp_path / "out/poses.csv").exists() == has_poses
    _assert_same_frames(frames_in(tmp_path / "out"), frames_in(root))


@pytest.mark.slow
@pytest.mark.needs("rosbags", "data")
def test_ddads_bag_becomes_a_folder_with_the_same_frames(tmp_path, command):
    bag = write_ddad(tmp_path, "ros1")
    assert command("extract", bag, "--out", tmp_path / "out")[0] == 0
    assert len(list(tmp_path.glob("out/images/*/*"))) == len(list(DDAD.glob("images/*/*")))
    _assert_same_frames(frames_in(tmp_path / "out"), frames_in(bag))


def test_a_part_is_chosen_by_time_or_by_distance(drive, tmp_path, command):
    names = [each.token for each in frames_in(drive).samples]
    for part in {"seconds": (0.2, 0.4)}, {"metres": (3, 9)}:
        assert [each.token for each in frames_in(drive, **part).samples] == names[2:5]
    assert "no frame to use; it ends at 0.5" in command("inspect", drive, "--seconds", 3, 4)[1]
    rig = write_folder(tmp_path)
    assert "--seconds needs times" in command("inspect", rig, "--seconds", 0, 1)[1]
    assert "--metres needs poses" in command("inspect", rig, "--metres", 0, 1)[1]


def test_a_parked_vehicles_jitter_is_no_distance():
    xs = np.append(np.random.default_rng(0).normal(0, 0.05, 1000), np.arange(101) / 10)
    driven = distances_driven(np.array([pose(x) for x in xs]))
    assert driven[999] < 0.3 and driven[-1] == pytest.approx(10, abs=0.2)


def test_the_stitched_picture_shows_the_route(drive, tmp_path, command):
    assert command("stitch", drive, "--out", tmp_path / "a.vrt")[0] == 0
    pixels = np.asarray(Image.open(tmp_path / "a-tiles/0_0.png"))[::-1]
    y, x = np.array((pixels == [255, 0, 0, 255]).all(2).nonzero()) / 10
    assert (x.min(), x.max()) == pytest.approx((0, vehicle_at(0.5)[0, 3]), abs=0.15)
    assert np.abs(y - x**2 / 400).max() < 0.15 and len(x) >= 99

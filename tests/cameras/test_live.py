"""`LivePredictor`, fed arrays, beside `mmvoxel predict` on the same frames' index."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import bag_files
from mmvoxel.data.datasets import custom
from mmvoxel.data.index import Index, write_index
from mmvoxel.data.preparation import Preparation
from mmvoxel.data.recordings.frames import frames_in
from mmvoxel.data.recordings.levelling import level_cameras
from mmvoxel.data.recordings.live import LiveFrames
from mmvoxel.export.maps import differences
from mmvoxel.io.calibration import read_rig
from mmvoxel.predict import LivePredictor, MapPredictor
from mmvoxel.train.config import load_index_task
from onnx_files import as_polylines, save_responsive
from rigs import write_folder
from support import DATA
from training_runs import tiny_config

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DDAD = DATA / "ddad/scene_02"
CLOUD = np.random.default_rng(0).random((900, 4)) * [20, 10, 1, 9]


def _untrained(folder, index, settings, has_cameras):
    config = tiny_config(folder)
    text = config.read_text().replace(
        "lidar_small", "fusion_small" if has_cameras else "lidar_small"
    )
    config.write_text(f"{text}dataset = {settings}\n")
    torch.save(load_index_task(config).build_model().state_dict(), folder / "first.pth")
    return config, save_responsive(config, folder / "first.pth", index, folder / "model.pth")


@pytest.fixture(scope="module")
def lidar_model(simulated_root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    return _untrained(folder, simulated_root / "val.jsonl", dict(sweeps=2), has_cameras=False)


@pytest.mark.needs("torchvision", "data")
def test_ddads_frames_one_by_one_give_what_predict_gives(tmp_path, command):
    custom.convert(DDAD, tmp_path, val_share=0, workers=1)
    index = tmp_path / "train.jsonl"
    settings = dict(images=dict(size=(64, 96)), sweeps=2, remove_close=3.0)
    model = _untrained(tmp_path, index, settings, has_cameras=True)
    assert command("predict", *model, index, "--out-dir", tmp_path, "--score-thr", 0)[0] == 0
    for rig in (DDAD / "cameras.json", index):
        live, buffer = LivePredictor(*model, rig), np.zeros((10**6, 4), np.float32)
        for sample in Index(index):
            cloud = np.load(DDAD / f"points/{sample.token}.npy")
            buffer[: len(cloud)] = cloud
            images = {x.name: np.asarray(Image.open(DDAD / x.image)) for x in sample.cameras}
            frame = buffer[: len(cloud)], images, sample.frame.pose, float(sample.token)
            found = live(*frame, score_thr=0)
            (expected,) = tmp_path.glob(f"{sample.token}*.json")
            expected = as_polylines(json.loads(expected.read_text())["vectors"])
            assert max(differences(as_polylines(found), expected)) < 1e-4
        live.reset()
        assert max(differences(as_polylines(live(*frame, score_thr=0)), expected)) > 1e-3


@pytest.mark.needs("torchvision")
def test_a_lens_is_straightened_and_a_missing_image_is_named(tmp_path):
    folder = write_folder(tmp_path / "data", distortion=[-0.3, 0, 0, 0])
    (folder / "images/back/1.png").unlink()
    model = _untrained(tmp_path, folder, dict(images=dict(size=(64, 96))), has_cameras=True)
    live, cloud = LivePredictor(*model, folder / "cameras.json"), np.load(folder / "points/1.npy")
    front = np.asarray(Image.open(folder / "images/front/1.png"))
    with pytest.warns(UserWarning, match="no image from 'back'"):
        found = live(cloud, {"front": front}, score_thr=0)
    assert found == next(MapPredictor(*model).predict_dataset(folder, score_thr=0))[1]
    for given, cause in [
        ((cloud, {"left": front}), r"dict of the cameras \['front', 'back'\]"),
        ((cloud, [front, front]), "images is list"),
        ((cloud, {}), "needs images"),
        ((cloud, {"front": front / 255}), "is float64 of shape"),
        ((cloud, {"front": front[::2]}), "is 320 x 90, but the intrinsics"),
        ((None, {"front": front}), "give a cloud"),
    ]:
        with pytest.raises(ValueError, match=cause):
            live(*given)
    with pytest.raises(ValueError, match="give the calibration"):
        LivePredictor(*model)


def test_it_merges_the_sweeps_that_the_config_asks_for(lidar_model):
    live, merged = LivePredictor(*lidar_model), []
    for step in range(12):
        pose = np.eye(4)
        pose[0, 3] = step
        found = live(CLOUD, pose=pose, time=1.7e9 + step / 8, score_thr=0)
    for back in range(3):
        merged.append(np.column_stack([CLOUD - [back, 0, 0, 0], np.full(900, back / 8)]))
    expected = MapPredictor(*lidar_model)(np.vstack(merged), score_thr=0, merged=True)
    assert max(differences(as_polylines(found), as_polylines(expected))) < 1e-3
    with pytest.warns(UserWarning, match="over 2 s after"):
        alone = live(CLOUD, pose=pose, time=1.7e9 + 9, score_thr=0)
    assert alone == MapPredictor(*lidar_model)(CLOUD, score_thr=0) != found


@pytest.mark.parametrize(
    "frame, cause",
    [
        (dict(time=None), "needs its pose and time"),
        (dict(pose=None), "needs its pose and time"),
        (dict(time=5), r"not after the frame before; .* reset\(\)"),
        (dict(time=17 * 10**17), "must be in seconds"),
        (dict(time=np.nan), "must be in seconds"),
        (dict(pose=np.diag([2, 1, 1, 1])), "scales or mirrors"),
        (dict(pose=np.eye(4) + np.eye(4, k=-3)), "is transposed"),
        (dict(cloud=CLOUD[:, :2]), r"must be \(N, 3 or more\)"),
        (dict(cloud=np.zeros(3, "f4,f4,f4")), "no column 'x'"),
        (dict(images={"front": None}), r"cameras \[\]"),
    ],
)
def test_a_bad_frame_is_refused_and_forgotten(lidar_model, frame, cause):
    sound = dict(cloud=CLOUD, pose=np.eye(4), time=5.1, score_thr=0)
    live, undisturbed = LivePredictor(*lidar_model), LivePredictor(*lidar_model)
    for each in (live, undisturbed):
        each(**{**sound, "time": 5})
    with pytest.raises(ValueError, match=cause):
        live(**{**sound, **frame})
    assert live(**sound) == undisturbed(**sound)


@pytest.mark.needs("torchvision")
def test_a_rig_unlike_the_one_of_training_is_refused(tmp_path):
    folder = write_folder(tmp_path / "data")
    model = _untrained(tmp_path, folder, dict(images=dict(size=(64, 96))), has_cameras=True)
    for ignored in ([], ["camera"]):
        predictor = MapPredictor(*model, options=[f"ignore_mismatch={ignored}"])
        norm = predictor.as_module().model.camera_branch.depth_net.calibration_norm
        norm.num_batches_tracked.fill_(200)
        assert next(predictor.predict_dataset(folder))
        norm.running_mean += 1e5
        if ignored:
            assert next(predictor.predict_dataset(folder))
        else:
            with pytest.raises(ValueError, match="far from any that the model trained on"):
                next(predictor.predict_dataset(folder))


def test_cameras_are_levelled_with_the_clouds_however_they_are_given(tmp_path):
    folder, turn = write_folder(tmp_path / "data"), bag_files.pose(pitch=0.2)
    (sample, *_), rig = frames_in(folder).samples, folder / "cameras.json"
    level_cameras(sample, turn)
    about = dict(source="custom", root=folder, map_range=None)
    index = write_index(
        tmp_path / "a.jsonl", [sample], preparation=Preparation(levelling=turn), **about
    )
    raw = read_rig(rig)[0].camera_to_ego
    for levelling, expected in [(turn, turn @ raw), (None, raw)]:
        for given in (rig, index):
            front, _ = LiveFrames(Preparation(levelling=levelling), given, False).cameras
            np.testing.assert_allclose(front.camera_to_ego, expected, atol=1e-8)

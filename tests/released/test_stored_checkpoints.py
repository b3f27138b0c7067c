"""Files that a release wrote. Never remake one: if it stops passing, write a migration.

0.1.0.pth holds a model's arguments and weights, a cloud, and its prediction. RELEASE-RUNNER/ holds
the first of a run's two epochs, the config that the run saved, and in vectors.json its prediction
for that cloud. RELEASE-data/ is a dataset, with what its last item held. RELEASE-branch.npz holds
a branch file, a cloud and its map. b5a653b's checkpoints have the same form as fb99961's.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import rigs
from mmvoxel import MapDataset, MapTRv2Lidar, StaticBranch
from mmvoxel.data.recordings.frames import frames_in
from mmvoxel.predict import MapPredictor
from mmvoxel.train.checkpoints import read_checkpoint
from mmvoxel.train.weights import IMPLIES_CAP, implies_cap
from training_runs import HOST, Command, refusal, train

HERE = Path(__file__).parent
each_release = pytest.mark.parametrize("release", ["0.1.0", "fb99961"])


def test_released_weights_predict_what_they_did():
    checkpoint = read_checkpoint(HERE / "0.1.0.pth")
    stored = checkpoint.content
    model = MapTRv2Lidar(**stored["arguments"])
    model.load_state_dict(checkpoint.weights)
    (found,) = model.predict([stored["points"]])
    np.testing.assert_allclose(found.lines, stored["lines"], atol=1e-3)
    np.testing.assert_allclose(found.scores, stored["scores"], atol=1e-4)


@pytest.mark.parametrize("run", sorted(HERE.glob("*/vectors.json")), ids=lambda x: x.parent.name)
def test_either_runners_checkpoint_predicts_what_it_did(run):
    predictor = MapPredictor(run.with_name("config.py"), run.with_name("epoch_1.pth"))
    found = predictor(read_checkpoint(HERE / "0.1.0.pth").content["points"].numpy(), score_thr=0)
    stored = json.loads(run.read_text())
    for key, allowed in {"pts": 1e-3, "confidence_level": 1e-5, "type": 0}.items():
        np.testing.assert_allclose(*([x[key] for x in y] for y in (found, stored)), 0, allowed)


def test_an_index_of_version_2_gives_the_item_that_it_did():
    folder, options = HERE / "fb99961-data", dict(sweeps=2, images=dict(size=(32, 64)))
    item = MapDataset(folder, "train.jsonl", rigs.BOX, ["kerb"], **options)[2]
    (line,) = item["polylines"].lines
    views = item["views"]
    found = dict(views._asdict(), images=views.images, points=item["points"], lines=line)
    stored = np.load(folder / "last_item.npz")
    for name in stored:
        np.testing.assert_allclose(np.asarray(found[name]), stored[name], 0, 1e-5, err_msg=name)


def test_an_index_with_saved_frames_and_a_projection_gives_the_item_that_it_did():
    folder = HERE / "b5a653b-data"
    item = MapDataset(folder, "train.jsonl", rigs.BOX, ["kerb"], sweeps=2)[2]
    stored = np.load(folder / "last_item.npz")
    np.testing.assert_allclose(item["points"], stored["points"], 0, 1e-5)
    np.testing.assert_allclose(item["polylines"].lines, [stored["lines"]], 0, 1e-5)
    projection = frames_in(folder / "train.jsonl").projection
    assert projection.placement()
    np.testing.assert_allclose(projection.to_degrees(np.zeros((1, 2))), [[8.4, 49]])


def test_the_branch_of_a_split_export_gives_the_map_that_it_did():
    stored = np.load(HERE / "b5a653b-branch.npz")
    bev, _ = StaticBranch.load(stored["branch"].tobytes())([torch.from_numpy(stored["points"])])
    np.testing.assert_allclose(bev, stored["bev"], 1e-5, 1e-5)


@each_release
@pytest.mark.needs("tensorboard")
@pytest.mark.slow
def test_a_releases_run_resumes_and_scores(release, simulated_root, tmp_path):
    work = shutil.copytree(HERE / f"{release}-{HOST}", tmp_path / "work")
    config, data = work / "config.py", ("--data-root", simulated_root)
    assert "after epoch 1 and step 2" in train(config, work, "--resume", *data)
    steps = [x["step"] for x in torch.load(work / "epoch_2.pth")["optimizer"]["state"].values()]
    assert set(map(int, steps)) == {4}
    assert implies_cap(read_checkpoint(work / "epoch_2.pth"))
    assert "mAP: " in Command("test", config, work / "epoch_1.pth", *data).wait()


@each_release
@pytest.mark.parametrize(
    "option", ["map_classes=[boundary,divider,ped_crossing]", "dataset.intensity_scale=1"]
)
def test_the_config_in_a_releases_checkpoint_tells_what_it_means(release, simulated_root, option):
    run = HERE / f"{release}-mmengine"  # its mmcv 1.x runner stored no config
    words = run / "epoch_1.pth", "--data-root", simulated_root, "--cfg-options", option
    setting = option.partition("=")[0].rpartition(".")[2]
    assert f"{setting} was" in refusal("test", run / "config.py", *words)


@pytest.mark.parametrize(
    "version, options, cap",
    [
        (1, [], 20000),
        (1, ["model.lidar_encoder.voxelize.max_voxels=None"], None),
        (2, [], None),
        ("resumed", [], 20000),
    ],
)
def test_a_checkpoint_keeps_the_cap_that_its_config_implied(version, options, cap, tmp_path):
    run, caps = HERE / f"fb99961-{HOST}", r"""["']max_voxels["']: \(90000, 120000\),"""
    text, count = re.subn(caps, "", (run / "config.py").read_text())
    (tmp_path / "config.py").write_text(text)
    stored = read_checkpoint(run / "epoch_1.pth")
    meta = {"mmvoxel": {**stored.meta["mmvoxel"], "version": 1 if version == 1 else 2}, "cfg": text}
    if version == "resumed":
        meta[IMPLIES_CAP] = True
    torch.save({"state_dict": stored.weights, "meta": meta}, tmp_path / "model.pth")
    predictor = MapPredictor(tmp_path / "config.py", tmp_path / "model.pth", options=options)
    assert count == 1 and predictor.as_module().model.lidar_branch.voxelize.max_voxels == (cap, cap)

"""Checkpoints that a release wrote. Never remake one: if it stops passing, write a migration.

RELEASE.pth holds a model's arguments and weights, a cloud, and its prediction. RELEASE-HOST/ holds
the first of a run's two epochs, and the config that the run saved.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from mmvoxel import MapTRv2Lidar
from mmvoxel.hosts.checkpoints import read_checkpoint
from training_runs import HOST, Command, refusal, train

HERE = Path(__file__).parent
each_release = pytest.mark.parametrize("release", ["0.1.0"])


@each_release
def test_a_releases_checkpoint_predicts_what_it_did(release):
    checkpoint = read_checkpoint(HERE / f"{release}.pth")
    stored = checkpoint.content
    model = MapTRv2Lidar(**stored["arguments"])
    model.load_state_dict(checkpoint.weights)
    (found,) = model.predict([stored["points"]])
    np.testing.assert_allclose(found.lines, stored["lines"], atol=1e-3)
    np.testing.assert_allclose(found.scores, stored["scores"], atol=1e-4)


@each_release
@pytest.mark.needs("tensorboard")
def test_a_releases_run_resumes_and_scores(release, simulated_root, tmp_path):
    work = shutil.copytree(HERE / f"{release}-{HOST}", tmp_path / "work")
    config, data = work / "config.py", ("--data-root", simulated_root)
    assert "after epoch 1 and step 2" in train(config, work, "--resume", *data)
    steps = [x["step"] for x in torch.load(work / "epoch_2.pth")["optimizer"]["state"].values()]
    assert set(map(int, steps)) == {4}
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

"""MapTR's head is the default, and weights of the light one open by what they show."""

import shutil
from pathlib import Path

import pytest
import torch

from mmvoxel import MapTRv2Lidar
from mmvoxel.predict import MapPredictor
from mmvoxel.train.checkpoints import read_checkpoint
from mmvoxel.train.config import load_index_task
from support import ROOT

RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture(scope="module")
def light():
    return read_checkpoint(RELEASED / "0.1.0.pth")


def test_the_default_is_maptrs(light):
    assert "head.locate.weight" in MapTRv2Lidar(**light.content["arguments"]).state_dict()


@pytest.mark.any_stack
def test_shipped_configs_keep_their_heads():
    for path in ROOT.glob("configs/mm*/maptrv2_*.py"):
        is_light = "_lidar_" in path.name and "maptr_head" not in path.name
        variant = load_index_task(path).weight_settings()["head.variant"]
        assert variant == ("light" if is_light else "maptr"), path


def test_a_config_that_names_no_head_takes_the_checkpoints(light, tmp_path):
    run = shutil.copytree(RELEASED / "0.1.0-mmengine", tmp_path / "run")
    model = run / "config.py", run / "epoch_1.pth"
    assert MapPredictor(*model).as_module().model.head.is_light
    with pytest.raises(ValueError, match=r"head\.variant was light and is now maptr"):
        MapPredictor(*model, options=["model.head.variant=maptr"])


def test_the_head_does_not_change_under_an_optimizer(light):
    model = MapTRv2Lidar(**light.content["arguments"])
    _optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with pytest.raises(ValueError, match=r"head=dict\(variant='light'\)"):
        model.load_state_dict(light.weights)

"""A PV-RCNN learns KITTI's frame 000008 through the point ops. With -s, it prints the figures."""

import pickle

import numpy as np
import pytest

import kitti_scene
import kitti_set
from training_runs import Command

pytestmark = [pytest.mark.slow, pytest.mark.needs("mmdet3d", "data"), pytest.mark.only_on("lite")]
CONFIG = "mmvoxel::mmengine/detectors/pv_rcnn_overfit.py"


def _best_overlaps(root, work, *options):
    """Of each labelled car with the six surest boxes, and how sure the next box is."""
    flags = "--data-root", root, "--work-dir", work
    Command("train", CONFIG, *flags, "--seed", 0, *options).wait(seconds=900)
    Command("test", CONFIG, work / "epoch_1.pth", *flags, "--out", work / "boxes.pkl").wait()
    found = pickle.loads((work / "boxes.pkl").read_bytes())[0]["pred_instances_3d"]
    scores, order = found["scores_3d"].sort(descending=True)
    overlaps = kitti_scene.overlaps_of_cars(found["bboxes_3d"].tensor[order[:6]].numpy())
    print("3D IoU of each car:", overlaps.round(2), "scores:", np.round(scores[:8].numpy(), 2))
    return overlaps


def test_it_finds_the_six_cars_and_one_that_has_not_learnt_finds_none(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    root = kitti_set.build_labelled(tmp_path / "kitti")
    assert _best_overlaps(root, tmp_path / "trained").min() > 0.7
    one_step = "--cfg-options", "train_dataloader.dataset.times=1"
    assert _best_overlaps(root, tmp_path / "control", *one_step).max() < 0.5

"""mmdet3d's detectors through the commands, on a small dataset in KITTI's layout."""

import importlib
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import kitti_set
from mmvoxel.settings import dicts_in
from mmvoxel.standins.extensions.boxes import kitti_overlaps
from mmvoxel.train.config import apply_flags, read_config
from support import ROOT, python
from training_runs import (
    CHECKPOINTS,
    EPOCHS,
    HOST,
    Command,
    on_ranks,
    refusal,
    weights,
)

pytestmark = [pytest.mark.slow, pytest.mark.needs("mmdet3d", "data")]
POINTPILLARS = {
    "mmcv1": "mmdet3d::pointpillars/hv_pointpillars_secfpn_6x8_160e_kitti-3d-3class.py",
    "mmengine": "mmdet3d::pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class.py",
}[HOST]
SECOND = ROOT / f"configs/{HOST}/detectors/second.py"
# Two steps an epoch, and boxes however unsure the model is.
LOADER = "data" if HOST == "mmcv1" else "train_dataloader"
_SHORT = {
    "mmcv1": "samples_per_gpu=1 workers_per_gpu=0 train.times=1",
    "mmengine": "batch_size=1 num_workers=1 dataset.times=1",
}
SHORT = [f"{LOADER}.{each}" for each in _SHORT[HOST].split()]
SHORT += [f"{CHECKPOINTS}.interval=1", "model.test_cfg.score_thr=0"]


def _narrow(stages):
    """The dense half is mmdet3d's own, and would take most of the time."""
    widths = "backbone.out_channels", "neck.in_channels", "neck.out_channels"
    options = [f"backbone.layer_nums={[0] * stages}", *(f"{x}={[8] * stages}" for x in widths)]
    options += [f"bbox_head.{each}_channels={8 * stages}" for each in ("in", "feat")]
    return [f"model.{each}".replace(" ", "") for each in options]


NARROW, NARROW_PILLARS = _narrow(2), _narrow(3)


@pytest.fixture(autouse=True)
def without_numbas_compiler(monkeypatch):
    """On so little data, compiling takes longer than it saves."""
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")


@pytest.fixture(scope="module")
def kitti(tmp_path_factory):
    return kitti_set.build(tmp_path_factory.mktemp("kitti"))


def boxes_in(path):
    """Each sample's, from what --out wrote."""
    results = pickle.loads(path.read_bytes())
    found = [
        x["boxes_3d"] if HOST == "mmcv1" else x["pred_instances_3d"]["bboxes_3d"] for x in results
    ]
    return [each.tensor for each in found]


@pytest.mark.parametrize(
    "config",
    [
        pytest.param(POINTPILLARS, id="stock PointPillars", marks=pytest.mark.only_on("mmcv1")),
        pytest.param(SECOND, id="our SECOND", marks=pytest.mark.only_on("mmcv1", "mmcv2")),
    ],
)
def test_it_trains_resumes_and_writes_predictions(kitti, tmp_path, config):
    flags = "--data-root", kitti, "--work-dir", tmp_path, "--cfg-options", *SHORT
    flags += tuple(NARROW if config == SECOND else NARROW_PILLARS)
    said = Command("train", config, "--no-validate", *flags, f"{EPOCHS}=1").wait()
    assert "mmvoxel replaced" in said and "is skipped" not in said
    said = Command("train", config, "--resume", *flags, f"{EPOCHS}=2").wait()
    assert "after epoch 1 and step 2" in said and "Car_3D_AP40_moderate_strict" in said
    first, second = (weights(tmp_path / f"epoch_{epoch}.pth") for epoch in (1, 2))
    name = next(name for name, each in first.items() if each.dim() > 1)
    assert second[name].isfinite().all() and not torch.equal(first[name], second[name])
    moments = torch.load(tmp_path / "epoch_2.pth")["optimizer"]["state"].values()
    assert {int(each["step"]) for each in moments} == {4}

    outputs = "--out", tmp_path / "results.pkl", "--format-only"
    Command("test", config, tmp_path / "epoch_2.pth", *outputs, *flags).wait()
    found = boxes_in(tmp_path / "results.pkl")
    assert len(found) == 3 and all(len(each) and each.shape[1] == 7 for each in found)
    assert len(list(tmp_path.glob("results/**/00000?.txt"))) == 3


@pytest.mark.only_on("lite")
def test_mmdet3ds_own_script_trains_and_resumes_with_nothing_compiled(kitti, tmp_path):
    folder = Path(importlib.import_module("mmdet3d").__path__[0], ".mim")
    config = folder / "configs/second/second_hv_secfpn_8xb6-80e_kitti-3d-3class.py"
    (tmp_path / "data").mkdir()
    (tmp_path / "data/kitti").symlink_to(kitti)
    run = "-m", "mmvoxel", "run", "--replace", "mmcv", folder / "tools/train.py", config
    flags = "--work-dir", "work", "--cfg-options", *SHORT, *NARROW
    assert "stands in for mmcv._ext" in python(*run, *flags, f"{EPOCHS}=1", cwd=tmp_path)
    said = python(*run, "--resume", *flags, f"{EPOCHS}=2", cwd=tmp_path)
    assert "resumed epoch: 1, iter: 2" in said and "Car_3D_AP40_moderate_strict" in said


@pytest.mark.only_on("mmcv1", "lite")
def test_two_ranks_train_and_predict_as_one_does(kitti, tmp_path, free_port):
    flags = "--data-root", kitti, "--work-dir", tmp_path, "--cfg-options", *SHORT, *NARROW
    on_ranks(
        free_port, "train", SECOND, "--no-validate", "--sync_bn", "torch", *flags, f"{EPOCHS}=2"
    )
    model = "test", SECOND, tmp_path / "epoch_2.pth", "--format-only"
    on_ranks(free_port, *model, "--out", tmp_path / "two.pkl", *flags)
    Command(*model, "--out", tmp_path / "one.pkl", *flags).wait()
    one, two = boxes_in(tmp_path / "one.pkl"), boxes_in(tmp_path / "two.pkl")
    assert len(two) == 3 and all(map(torch.equal, one, two)) and not torch.equal(*one[:2])

    layer = "model.voxel_layer" if HOST == "mmcv1" else "model.data_preprocessor.voxel_layer"
    classes = "data.test.classes" if HOST == "mmcv1" else "test_dataloader.dataset.metainfo.classes"
    assert "voxel_size was" in refusal(*model, *flags, f"{layer}.voxel_size=[0.1,0.1,0.1]")
    assert "class_names was" in refusal(*model, *flags, f"{classes}=[Car,Cyclist,Pedestrian]")


@pytest.mark.only_on("mmcv1", "lite")
def test_a_huge_rate_stops_a_detector(kitti, tmp_path):
    rate = "optimizer.lr=1e30" if HOST == "mmcv1" else "optim_wrapper.optimizer.lr=1e30"
    flags = "--data-root", kitti, "--work-dir", tmp_path, "--cfg-options", *SHORT, *NARROW
    assert "training diverged" in refusal(
        "train", SECOND, "--no-validate", *flags, rate, f"{EPOCHS}=2"
    )


def test_data_root_moves_every_path_and_a_missing_folder_is_named(tmp_path):
    config = read_config(POINTPILLARS)
    apply_flags(config, data_root="/new")
    values = [value for each in dicts_in(config._cfg_dict) for value in each.values()]
    paths = [
        each for each in values if isinstance(each, str) and re.search("kitti.*pkl|data/", each)
    ]
    assert "/new/kitti_dbinfos_train.pkl" in paths and not [x for x in paths if "data/" in x]
    words = "train", POINTPILLARS, "--work-dir", tmp_path
    assert re.search("absent.*--data-root", refusal(*words, "--data-root", tmp_path / "absent"))
    assert "needs a GPU" in refusal(*words, "--amp")


def test_the_kitti_overlaps_are_those_of_mmdet3ds_cuda_kernel(tmp_path):
    """That kernel runs in numba's simulator."""
    rng = np.random.default_rng(0)
    boxes = rng.uniform([0, 0, 1, 1, -3], [3, 3, 4, 4, 3], (9, 5)).astype(np.float32)
    np.save(tmp_path / "boxes.npy", boxes)
    folder = "core/evaluation" if HOST == "mmcv1" else "evaluation/functional"
    kernel = f"{importlib.import_module('mmdet3d').__path__[0]}/{folder}/kitti_utils/rotate_iou.py"
    code = f"""
import runpy, numba, numpy as np
from numba import cuda
cuda.select_device = lambda device: None
overlaps = runpy.run_path({kernel!r})["rotate_iou_gpu_eval"]
boxes = np.load("boxes.npy")
np.save("found.npy", [overlaps(boxes[:5], boxes[5:], criterion) for criterion in (-1, 0, 1, 2)])
"""
    python("-c", code, env={"NUMBA_ENABLE_CUDASIM": 1}, cwd=tmp_path)
    ours = [kitti_overlaps(boxes[:5], boxes[5:], criterion) for criterion in (-1, 0, 1, 2)]
    assert np.count_nonzero(ours[0]) > 10
    np.testing.assert_allclose(ours, np.load(tmp_path / "found.npy"), atol=1e-4)

import math
import re

import numpy as np
import pytest
import torch

import mmvoxel
from mmvoxel.predict import MapPredictor
from mmvoxel.train.checkpoints import as_checkpoint, read_checkpoint
from mmvoxel.train.config import load_index_task
from mmvoxel.train.weights import load_all_weights, load_fitting_weights
from training_runs import OPTIMIZER, refusal, train, weights

BRANCH = "model.lidar_encoder"
XYZ = f"{BRANCH}.voxelize.coord_order=xyz"
REORDERED = "map_classes=[ped_crossing,divider,boundary]"


def load(loader, trained, *options, checkpoint=None):
    task = load_index_task(trained.config, options)
    model = task.build_model()
    return model, loader(model, checkpoint or read_checkpoint(trained.checkpoint), task)


@pytest.mark.parametrize(
    "option, setting",
    [
        (REORDERED, "map_classes"),
        ("point_cloud_range=[-12,-24,-1,12,24,3]", "point_cloud_range"),
        (f"{BRANCH}.voxelize.point_cloud_range=[-24,-12,-2,24,12,2]", "voxelize.point_cloud_range"),
        (f"{BRANCH}.voxelize.voxel_size=[0.4,0.4,0.5]", "voxel_size"),
        (XYZ, "coord_order"),
        ("dataset.intensity_scale=1", "intensity_scale"),
        ("data.test.intensity_scale=1", "intensity_scale"),
        ("model.bev_resolution=0.5", "bev_resolution"),
        ("model.head.heads=2 model.head.samples=8", "head.heads"),
        ("model.head.instances=12 model.head.extra_instances=20", "head.instances"),
        (f"{BRANCH}.backbone.encoder_paddings=[[1],[(1,0,1)],[1]]", "backbone.encoder_paddings"),
        (f"{BRANCH}.backbone.norm_cfg.eps=0.1", "backbone.norm_cfg.eps"),
    ],
)
def test_a_setting_that_changes_what_the_weights_mean_is_refused(trained, option, setting):
    with pytest.raises(ValueError, match=f"{setting} was .* and is now "):
        load(load_all_weights, trained, *option.split())


@pytest.mark.parametrize(
    "option",
    [
        f"{BRANCH}.voxelize.max_voxels=5000 {BRANCH}.voxelize.max_num_points=3",
        "model.head.dropout=0.5 model.loss.points=1 dataset.sweeps=2",
        f"model.head.samples=4 {BRANCH}.voxelize.coord_order=zyx",  # defaults, written out
        f"{BRANCH}.backbone.norm_cfg.type=SyncBN dataset.intensity_scale=0.2500001",
        "dataset.intensity_scale=1 ignore_mismatch=intensity_scale",
    ],
)
def test_other_settings_may_change(trained, option):
    model, _ = load(load_all_weights, trained, *option.split())
    assert torch.equal(
        model.head.point_embedding, weights(trained.checkpoint)["head.point_embedding"]
    )


def test_test_and_predict_refuse_reordered_classes(trained, simulated_root, tmp_path):
    model, options = (trained.config, trained.checkpoint), ("--cfg-options", REORDERED)
    assert "map_classes was" in refusal("test", *model, "--work-dir", tmp_path, *options)
    cloud = simulated_root / "points/val_000000.npy"
    assert "map_classes was" in refusal("predict", *model, cloud, "--out-dir", tmp_path, *options)
    assert not list(tmp_path.iterdir())


def test_weights_moved_to_the_other_axis_order_predict_the_same(trained, simulated_root, tmp_path):
    stored = torch.load(trained.checkpoint)
    stored["state_dict"] = mmvoxel.swap_axis_order(stored["state_dict"])
    torch.save(stored, tmp_path / "xyz.pth")
    cloud = simulated_root / "points/val_000000.npy"
    before = MapPredictor(trained.config, trained.checkpoint)(cloud, score_thr=0)
    after = MapPredictor(trained.config, tmp_path / "xyz.pth", options=[XYZ])(cloud, score_thr=0)
    np.testing.assert_allclose(after[0]["pts"], before[0]["pts"], atol=1e-3)
    with pytest.raises(ValueError, match="other axis order"):
        MapPredictor(trained.config, tmp_path / "xyz.pth")


@pytest.mark.parametrize("loader", [load_all_weights, load_fitting_weights])
def test_weights_that_are_not_finite_are_refused(trained, loader):
    checkpoint = read_checkpoint(trained.checkpoint)
    checkpoint.weights["head.point_embedding"][0, 0] = math.nan
    with pytest.raises(ValueError, match=r"head\.point_embedding is not finite"):
        load(loader, trained, checkpoint=checkpoint)


def test_a_bare_state_dict_loads_with_a_warning_and_must_be_whole(trained):
    bare = {f"module.{name}": each for name, each in weights(trained.checkpoint).items()}
    with pytest.warns(UserWarning, match="does not record its classes"):
        load(load_all_weights, trained, checkpoint=as_checkpoint("bare", bare))
    del bare["module.head.point_embedding"]
    with pytest.raises(ValueError, match=r"not in the checkpoint: head\.point_emb"), pytest.warns(
        UserWarning
    ):
        load(load_all_weights, trained, checkpoint=as_checkpoint("bare", bare))


def test_load_from_takes_other_classes_and_another_range_and_lists_what_it_skipped(
    trained, tmp_path
):
    options = "map_classes=[divider,boundary]", "point_cloud_range=[-12,-12,-1,12,12,3]"
    words = "--load-from", trained.checkpoint, "--cfg-options", *options, f"{OPTIMIZER}.lr=0"
    said = train(trained.config, tmp_path, *words)
    loaded, total = map(int, re.search(r"Loaded (\d+) of the model's (\d+) weights", said).groups())
    assert total - loaded == 6 and "point_cloud_range was" in said
    assert re.search(
        r"of another shape: head\.classify\.0\.2\.weight, .*mask_head\.1\.bias\n", said
    )
    before, after = weights(trained.checkpoint), weights(tmp_path / "epoch_2.pth")
    assert torch.equal(after["head.point_embedding"], before["head.point_embedding"])


def test_load_from_takes_another_branch(trained):
    _, account = load(
        load_fitting_weights,
        trained,
        f"{BRANCH}.backbone.encoder_channels=[[16],[32],[48,48]]",
        f"{BRANCH}.backbone.encoder_paddings=[[1],[1],[1,1]]",
    )
    assert "not in the checkpoint: lidar_branch.backbone.encoder_layers" in account


def test_load_from_refuses_the_other_axis_order_even_without_a_record(trained):
    bare = as_checkpoint("bare", weights(trained.checkpoint))
    with pytest.raises(ValueError, match=r"was zyx and is now xyz.*swap_axis_order"):
        load(load_fitting_weights, trained, XYZ, checkpoint=bare)


def test_load_from_refuses_a_file_in_which_nothing_fits(trained, tmp_path):
    torch.save({"state_dict": {"fc.weight": torch.ones(1)}}, tmp_path / "other.pth")
    options = "--work-dir", tmp_path, "--cfg-options", f"load_from={tmp_path}/other.pth"
    assert "no weight of" in refusal("train", trained.config, *options)


def test_a_later_releases_record_is_refused(trained):
    checkpoint = read_checkpoint(trained.checkpoint)
    checkpoint.meta["mmvoxel"]["version"] += 1
    with pytest.raises(ValueError, match="upgrade"):
        as_checkpoint("later", checkpoint.content)

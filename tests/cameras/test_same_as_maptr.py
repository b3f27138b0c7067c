"""Against what MapTR's own models give with the same made-up weights."""

import json
import re

import numpy as np
import pytest
import torch

import maptr_sample
from mmvoxel.train.checkpoints import as_checkpoint, read_checkpoint
from mmvoxel.train.config import load_index_task
from mmvoxel.train.weights import load_all_weights, load_fitting_weights
from support import DATA
from training_runs import EPOCHS, HOST, Command, refusal, tool, train

pytestmark = [pytest.mark.slow, pytest.mark.needs("torchvision", "data")]
# What a checkpoint of MapTR's holds of its config.
THEIR_CONFIG = """
map_classes = ['divider', 'ped_crossing', 'boundary']
model = dict(pts_bbox_head=dict(num_vec_one2one=50, encoder=dict(dbound=[1.0, 35.0, 0.5])))
data = dict(train=dict(pipeline=[dict(type='RandomScaleImageMultiViewImage', scales=[0.5])]))
"""


def config_of(kind):
    return f"mmvoxel::{HOST}/maptrv2_{kind}_nuscenes.py"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("maptr")
    maptr_sample.write_infos(root)
    Command("create-data", "maptr", root, "--out", root).wait()
    for kind in ("camera", "fusion"):
        weights = maptr_sample.made_up_weights(kind == "fusion")
        meta = {"config": THEIR_CONFIG, "epoch": 24, "iter": 9, "CLASSES": ["car"]}
        torch.save({"state_dict": weights, "meta": meta}, root / f"{kind}.pth")
    return root


@pytest.fixture(scope="module")
def expected():
    return np.load(DATA / "expected/maptrv2_outputs.npz")


def load(loader, root, kind, checkpoint, *options):
    task = load_index_task(config_of(kind), options, root)
    model = task.build_model()
    return (
        task,
        model,
        loader(model, read_checkpoint(root / f"{checkpoint}.pth"), task),
    )


@pytest.mark.parametrize("kind", ["camera", "fusion"])
def test_the_depth_the_map_and_the_logits(root, expected, kind):
    task, model, _ = load(load_all_weights, root, kind, kind)
    seen = {}
    model.camera_branch.register_forward_hook(lambda *call: seen.update(cameras=call[2]))
    model.head.register_forward_hook(lambda _, given, found: seen.update(bev=given[0], head=found))
    model.predict_samples([task.build_dataset("test")[0]])
    metres = (seen["head"].points[-1, 0] - 0.5) * torch.tensor([30, 60])
    for name, found, tolerance in [
        ("depth", seen["cameras"].depth_logits.softmax(1)[:, ::4], 1e-3),
        (f"{kind}_bev", seen["bev"][0, ::32, ::2, ::2], 1e-3),
        (f"{kind}_logits", seen["head"].logits[-1, 0], 1e-3),
        (f"{kind}_points", metres, 0.01),
    ]:
        np.testing.assert_allclose(found, expected[name], 0, tolerance, err_msg=name)


@pytest.mark.only_on("lite")
@pytest.mark.parametrize("kind", ["camera", "fusion"])
def test_from_an_info_file_to_the_results(root, expected, tmp_path, kind):
    flags = "--data-root", root, "--work-dir", tmp_path, "--show-dir", tmp_path
    tool("test.py", config_of(kind), root / f"{kind}.pth", *flags, env={"HF_HUB_OFFLINE": 1})
    (result,) = json.loads((tmp_path / "results.json").read_text())["results"]
    scores, pairs = torch.from_numpy(expected[f"{kind}_logits"]).sigmoid().flatten().topk(50)
    vectors = result["vectors"]
    np.testing.assert_allclose([each["confidence_level"] for each in vectors], scores, 0, 1e-3)
    for pair in pairs[:40].tolist():  # those near the cut may tie
        own = np.array([each["pts"] for each in vectors if each["type"] == pair % 3])
        assert np.abs(own - expected[f"{kind}_points"][pair // 3]).max((1, 2)).min() < 0.01
    assert (tmp_path / "sample.png").exists()


@pytest.mark.only_on("lite")
@pytest.mark.parametrize(
    "checkpoint, option, cause",
    [
        ("camera", "map_classes=[boundary,divider,ped_crossing]", "map_classes was"),
        ("camera", "point_cloud_range=[-30,-15,-10,30,15,10]", "point_cloud_range was"),
        ("camera", "dataset.images.scale=0.4", "images.scale was"),
        ("camera", "model.camera_encoder.depths=[2,70,1]", "depths was"),
        ("fusion", "model.head.dropout=0", "sensors was"),
    ],
)
def test_what_changes_the_weights_meaning_is_refused(root, checkpoint, option, cause):
    with pytest.raises(ValueError, match=cause):
        load(load_all_weights, root, "camera", checkpoint, option)


@pytest.mark.only_on("lite")
def test_weights_without_their_config_load_with_a_warning(root):
    task = load_index_task(config_of("camera"))
    bare = as_checkpoint("bare", torch.load(root / "camera.pth")["state_dict"])
    with pytest.warns(UserWarning, match="does not record its classes"):
        load_all_weights(task.build_model(), bare, task)


@pytest.mark.only_on("lite")
def test_the_other_axis_order_and_resuming_are_refused(root, tmp_path):
    zyx = "model.lidar_encoder.voxelize.coord_order=zyx"
    with pytest.raises(ValueError, match="other axis order"):
        load(load_fitting_weights, root, "fusion", "fusion", zyx)
    flags = "--data-root", root, "--work-dir", tmp_path, "--resume", root / "camera.pth"
    assert re.search("MapTR's own code.*--load-from", refusal("train", config_of("camera"), *flags))


@pytest.mark.only_on("lite")
def test_the_full_fusion_model_takes_a_step_from_the_camera_models_weights(root, tmp_path):
    flags = "--data-root", root, "--load-from", root / "camera.pth", "--no-validate"
    options = f"{EPOCHS}=1", "data.workers_per_gpu=0", "map_classes=[divider,boundary]"
    options += (
        "default_hooks.logger.interval=1",
        "model.camera_encoder.backbone.pretrained=absent",
    )
    said = train(config_of("fusion"), tmp_path, *flags, "--cfg-options", *options)
    assert "not in the checkpoint: lidar_branch." in said and "is skipped: " not in said
    assert all(float(re.search(rf"loss_{x}: (\S+)", said)[1]) > 0 for x in ("depth", "image_mask"))
    before, after = (
        torch.load(x)["state_dict"] for x in (root / "camera.pth", tmp_path / "epoch_1.pth")
    )
    steps = {
        name: float(
            (after[f"camera_branch.backbone.{name}"] - before[f"img_backbone.{name}"]).abs().max()
        )
        for name in ("layer1.0.conv1.weight", "layer4.0.bn1.running_mean", "layer4.0.conv1.weight")
    }
    # Adam's first step is the rate: a third of 6e-4 in the warm-up, and a tenth of that here.
    assert list(steps.values()) == [0, 0, pytest.approx(2e-5, rel=0.05)]

import re

import numpy as np
import pytest
import torch

from mmvoxel import MapDataset, MapTRv2
from mmvoxel.data.datasets import custom
from mmvoxel.maps.cameras.backbone import ImageBackbone
from mmvoxel.maps.cameras.branch import draw_grid_mask
from mmvoxel.maps.cameras.frustum import DepthBins, frustum_cells
from mmvoxel.maps.cameras.targets import NO_DEPTH, depth_targets, image_masks
from mmvoxel.train.config import load_index_task
from rigs import BOX, dataset_of, write_folder
from support import DATA, ROOT, assert_close
from training_runs import HOST

pytestmark = [
    pytest.mark.needs("torchvision"),
    pytest.mark.filterwarnings("ignore::mmvoxel.ops.EmptySampleWarning"),
]
SMALL = dict(name="resnet18", stages=2)


def tiny_model(**options):
    backbone = dict(SMALL, frozen_stages=0, frozen_norms=False)
    stages = dict(encoder_channels=((8,), (8,)), encoder_paddings=((1,), (1,)))
    return MapTRv2(
        BOX,
        dict(
            voxelize=dict(voxel_size=[0.5] * 3),
            backbone=dict(in_channels=5, output_channels=8, **stages),
        ),
        dict(backbone=backbone, depths=(1, 17, 1), depth_blocks=1, aspp_channels=4),
        ["kerb"],
        bev_resolution=2,
        head=dict(instances=3, extra_instances=6, points=4, width=16, layers=2, variant="maptr"),
        **options,
    )


@pytest.fixture(scope="module")
def item(tmp_path_factory):
    return dataset_of(write_folder(tmp_path_factory.mktemp("rig")))[0]


def with_cameras(item, rows):
    *arrays, jitters = item["views"]
    chosen = [jitters[row] for row in rows if jitters]
    return {**item, "views": item["views"]._make([*(each[rows] for each in arrays), chosen])}


def without_images(item, *present):
    return {
        **item,
        "views": item["views"]._replace(extents=item["views"].extents * np.c_[list(present)]),
    }


def test_a_missing_image_is_as_no_camera_and_no_sample_changes_another(item):
    branch = tiny_model().camera_branch.eval()
    batch = [without_images(item, False, False), without_images(item, False, True), item]
    together = branch([each["views"] for each in batch]).bev
    for found, alone in zip(together[1:], (with_cameras(item, [1]), with_cameras(item, [1, 0]))):
        assert_close(found, branch([alone["views"]]).bev[0], 1e-4)
    assert not together[0].detach().any() and not torch.allclose(together[1], together[2])


@pytest.mark.parametrize("case", ["whole", "one camera", "no data"])
def test_every_weight_has_a_gradient(item, case):
    sample = {
        "whole": item,
        "one camera": with_cameras(item, [0]),
        "no data": {**without_images(item, False, False), "points": torch.zeros(0, 5)},
    }[case]
    model = tiny_model()
    losses = model([sample])
    sum(losses.values()).backward()
    assert all(each.grad.isfinite().all() for each in model.parameters())
    assert [bool(losses[x]) for x in ("loss_depth", "loss_image_mask")] == [case != "no data"] * 2


@pytest.mark.skipif(not hasattr(torch, "autocast"), reason="needs torch 1.10")
def test_mixed_precision_trains_and_predicts(item, real_device):
    model = tiny_model(mixed_precision=True).to(real_device)
    # DistributedDataParallel moves every tensor of a sample.
    views = item["views"]._make(
        x.to(real_device) if torch.is_tensor(x) else x for x in item["views"]
    )
    item = {**item, "points": item["points"].to(real_device), "views": views}
    sum(model([item, item]).values()).backward()
    assert all(each.grad.isfinite().all() for each in model.parameters())
    assert np.isfinite(model.predict_samples([item])[0].lines).all()


def test_deterministic_mode_gives_the_same_lines(item, request):
    model = tiny_model()
    usual = model.predict_samples([item])[0]
    request.getfixturevalue("deterministic")
    np.testing.assert_allclose(model.predict_samples([item])[0].lines, usual.lines, atol=1e-3)


def test_a_blocks_depth_is_its_nearest_point_of_the_key_sweep(item):
    """Each lies on the ray through the front camera's spot, which is at (41, 62) after scaling."""
    camera, ray = torch.tensor([1.0, 0, 0]), torch.tensor([9, 3.5, -1.5]) / 9
    points = torch.zeros(5, 5)
    points[:, :3] = camera + ray * torch.tensor([9, 6.2, 3, 0.5, -4])[:, None]
    points[2, 4] = 0.1
    bins = depth_targets(points, item["views"], 8, DepthBins(1, 17, 0.5))
    assert (bins[0] != NO_DEPTH).nonzero().tolist() == [[7, 5]] and bins[0, 7, 5] == 10
    assert (depth_targets(points, item["views"], 8, DepthBins(1, 6, 0.5))[0] == NO_DEPTH).all()


def test_the_padding_has_no_depth(item):
    """The back camera's image is 96 wide, and is padded to 160."""
    aside = torch.tensor([[-8.0, 3.5, 0, 0, 0], [-8, 6, 0, 0, 0]])
    bins = depth_targets(aside, item["views"], 8, DepthBins(1, 17, 0.5))
    assert (bins[1] != NO_DEPTH).nonzero().tolist() == [[6, 10]]


def test_a_rig_unlike_the_one_of_training_gets_a_warning(item, recwarn):
    model, views = tiny_model(), item["views"]
    for _ in range(200):
        model.camera_branch.depth_net.calibration_norm(torch.from_numpy(views.calibration))
    model.predict_samples([item])
    assert not [each for each in recwarn if "trained on" in str(each.message)]
    with pytest.warns(UserWarning, match="far from any that the model trained on"):
        model.predict_samples(
            [{**item, "views": views._replace(calibration=views.calibration + 1)}]
        )


def test_the_manuals_config_for_another_rig_builds(tmp_path):
    (text,) = re.findall(r"```python\n(_base_.*?)```", (ROOT / "docs/cameras.md").read_text(), re.S)
    (tmp_path / "mine.py").write_text(text)
    assert load_index_task(tmp_path / "mine.py").build_model().bev_size == [80, 160]


def test_the_image_mask_follows_the_line_on_the_ground(item):
    front, back = image_masks(item, 8, ground_z=-1.5)[:, 0]
    assert front[7, 5] and 5 < front.sum() < 15 and not back.any()
    assert not image_masks(item, 8, ground_z=0)[0, 0, 7, 5]


def test_the_grid_mask_hides_about_a_quarter():
    hidden = torch.stack([~draw_grid_mask(48, 80) for _ in range(300)]).float()
    assert 0.2 < hidden.mean() < 0.33 and hidden.mean(0).min() > 0.1


def test_frozen_parts_keep_their_weights_and_statistics():
    backbone = ImageBackbone(**SMALL).train()
    backbone(torch.randn(2, 3, 32, 32)).sum().backward()
    trained = {name for name, each in backbone.named_parameters() if each.grad is not None}
    assert trained and all(
        x.startswith("layer2") and ("conv" in x or x.endswith("0.weight")) for x in trained
    )
    assert not backbone.layer2[0].bn1.running_mean.any()


def test_first_weights_come_from_a_folder_unless_a_checkpoint_gave_them(tmp_path):
    source = ImageBackbone("resnet18").state_dict()
    torch.save(source, tmp_path / "resnet18.pth")
    backbone = ImageBackbone(**SMALL, pretrained=str(tmp_path))
    assert "starts from" in backbone.load_pretrained()
    assert torch.equal(backbone.conv1.weight, source["conv1.weight"])
    absent = ImageBackbone(**SMALL, pretrained=str(tmp_path / "absent"))
    with pytest.raises(FileNotFoundError, match="no weights at"):
        absent.load_pretrained()
    absent.load_state_dict(backbone.state_dict())
    assert absent.load_pretrained() is None
    with pytest.raises(ValueError, match=r"has no layer1\.2\.conv1\.weight that fits"):
        ImageBackbone("resnet34", 1, str(tmp_path)).load_pretrained()
    with pytest.raises(ValueError, match="frozen parts, but nothing gives it weights"):
        ImageBackbone(**SMALL).load_pretrained()


@pytest.mark.needs("huggingface_hub", "safetensors")
def test_first_weights_come_from_the_hub():
    backbone = ImageBackbone(**SMALL, pretrained="hf://timm/resnet18.a1_in1k")
    assert "starts from" in backbone.load_pretrained() and backbone.bn1.running_mean.any()


@pytest.mark.parametrize(
    "path",
    [x for x in sorted(ROOT.glob(f"configs/{HOST}/*.py")) if "lidar" not in x.stem],
    ids=lambda x: x.stem,
)
def test_every_shipped_model_builds(path):
    sensors = ["camera"] if "camera" in path.stem else ["lidar", "camera"]
    assert load_index_task(path).build_model().sensors == sensors


@pytest.mark.parametrize(
    "option, cause",
    [
        ("dataset.images=None", "go together"),
        ("model.camera_encoder=None", "go together"),
        ("data.val.use_lidar=False", "needs use_lidar=True"),
        ("model.camera_encoder.depths=[0,9,1]", "depths is"),
        ("model.camera_encoder.width=9", "follows from the model"),
        ("model.camera_encoder.backbone.name=vgg", "one of resnet18"),
        ("model.head.variant=v2", "'light' or 'maptr'"),
    ],
)
def test_a_setting_that_cannot_hold_is_refused(option, cause):
    with pytest.raises(ValueError, match=cause):
        load_index_task(f"mmvoxel::{HOST}/maptrv2_fusion_nuscenes.py", [option]).build_model()


@pytest.mark.skipif(not hasattr(torch, "autocast"), reason="needs torch 1.10")
def test_mixed_precision_leaves_the_depth_net_in_float32(item, monkeypatch):
    monkeypatch.setattr("mmvoxel.maps.model.cpu_has_bfloat16", lambda: True)
    model, seen = tiny_model(mixed_precision=True), []
    for part in (model.camera_branch.neck, model.camera_branch.depth_net.depth):
        part.register_forward_hook(lambda _, x, y: seen.append(y.dtype))
    assert sum(model([item]).values()).isfinite() and seen == [torch.bfloat16, torch.float32]


@pytest.mark.parametrize("point", [(0, 0, -8.5), (-24.9, 0, 0), (0, -12.5, 0)])
def test_a_point_below_the_range_is_outside_but_for_weights_that_learned_otherwise(point):
    matrix = torch.zeros(1, 4, 4)
    matrix[0, :3, 3] = torch.tensor(point)

    def is_inside(branch):
        grid = DepthBins(1, 2, 1), [-24, -12, -3, 24, 12, 3], (24, 48), branch.cells_below_range
        return frustum_cells(matrix, (8, 8), (1, 1), *grid).item() >= 0

    branch, twin = tiny_model().camera_branch, tiny_model().camera_branch
    released = {k: x for k, x in branch.state_dict().items() if k != "cells_below_range"}
    twin.load_state_dict(branch.state_dict())
    branch.load_state_dict({}, strict=False)  # as from a lidar model
    assert not is_inside(twin) and not is_inside(branch)
    branch.load_state_dict(released)
    twin.load_state_dict(branch.state_dict())
    assert is_inside(branch) and is_inside(twin)


def test_without_a_ground_z_the_masks_follow_the_roads_camber(item):
    road = torch.nn.functional.pad(torch.rand(9999, 2) * 30 - 15, (0, 3))
    road[:, 2] = -1 - 0.08 * road[:, 1].abs().clamp(max=3)  # the line is at y = 3.5
    model, losses = tiny_model().eval(), {}
    for model.camera_branch.ground_z in (None, -1.24, -1):
        losses[model.camera_branch.ground_z] = model([{**item, "points": road}])["loss_image_mask"]
    assert losses[None] == losses[-1.24] != losses[-1]


@pytest.mark.needs("data")
def test_ddads_masks_lie_on_its_yellow_line(tmp_path):
    custom.convert(DATA / "ddad/scene_02", tmp_path, workers=1)
    box, images = [-24, -12, -3, 24, 12, 3], dict(size=(608, 960))
    item = MapDataset(tmp_path, "train.jsonl", box, ["lane"], images=images)[0]
    red, green, blue = item["views"].images[0, :, 400:, :480]  # the road ahead, to the left
    is_yellow = ((red > 200) & (green > 170) & (blue < red - 50)).float()[None]
    for ground_z, least, most in [(None, 0.9, 1), (-1.6, 0, 0.1)]:
        mask = image_masks(item, 8, ground_z)[0, :, 50:, :60]
        near = (
            torch.nn.functional.max_pool2d(mask, 7, 1, 3)
            .repeat_interleave(8, 1)
            .repeat_interleave(8, 2)
        )
        assert least <= (near * is_yellow).sum() / is_yellow.sum() <= most

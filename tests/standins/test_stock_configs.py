"""mmdet3d 1.4's own configs, after `replace_ops` alone."""

import re
from pathlib import Path

import pytest
import torch

import mmvoxel
import model_families
from mmvoxel.other_packages import package_folder
from support import ROOT, assert_close, python

pytestmark = [
    pytest.mark.slow,
    pytest.mark.needs("mmengine", "mmdet3d", "data"),
    pytest.mark.usefixtures("mmcv_replaced"),
]
FAMILIES = {each.name: each for each in model_families.families(model_families.MMDET3D)}
# A few families, and the ops that only they reach here. Together, all that mmdet3d's models call.
REACHED = {
    "3DSSD": "furthest_point_sampling_with_dist ball_query gather_points group_points boxes_all",
    "CenterPoint, deformable": "deform_conv_backward_input deform_conv_backward_parameters",
    "Cylinder3D": "dynamic_point_to_voxel_backward indice_conv_backward",
    "FCAF3D": "sort_vertices nms3d",
    "H3DNet": "three_nn three_interpolate_backward",
    "MinkUNet, spconv": "",
    "nuImages": "roi_align_backward",
    "PAConv": "knn assign_score_withk_backward",
    "Part-A2": "hard_voxelize roiaware_pool3d_backward boxes_part nms_rotated",
    "PointRCNN": "roipoint_pool3d",
    "PV-RCNN": "stack_ball_query stack_group_points_backward",
    "SMOKE": "modulated_deform_conv_backward",
    "SPVCNN": "",
}
# Fewer layers, heads or proposals reach the same ops. The docs' table is of the whole configs.
SMALLER = {
    "CenterPoint, deformable": dict(
        pts_backbone=dict(layer_nums=[0, 0, 0]),
        pts_bbox_head=dict(tasks=[dict(class_names=["car"])]),
    ),
    "FCAF3D": dict(backbone=dict(depth=18)),
    "MinkUNet, spconv": dict(backbone=dict(encoder_blocks=[1] * 4, decoder_blocks=[1] * 4)),
    "Part-A2": dict(
        backbone=dict(layer_nums=[0, 0]), train_cfg=dict(rcnn=dict(sampler=dict(num=16)))
    ),
    "PV-RCNN": dict(
        backbone=dict(layer_nums=[0, 0]), train_cfg=dict(rcnn=dict(sampler=dict(num=16)))
    ),
    "PointRCNN": dict(
        train_cfg=dict(rcnn=dict(sampler=dict(num=16))),
        test_cfg=dict(rpn=dict(nms_cfg=dict(nms_post=16))),
    ),
}


def test_the_docs_list_each_family_of_the_package():
    folders = {each.name for each in (package_folder("mmdet3d") / ".mim/configs").glob("*/")}
    listed = {each.config.partition("/")[0] for each in FAMILIES.values()}
    assert folders - listed == {"_base_", "benchmark", "monoflex"}
    rows = re.findall(r"\| (.+?) \| `\S+\.py` \| yes", model_families.PAGE.read_text())
    assert rows == list(FAMILIES)


def _smaller(family, folder):
    if family.name not in SMALLER:
        return family
    config = folder / Path(family.config).name
    config.write_text(f'_base_ = ["mmdet3d::{family.config}"]\nmodel = {SMALLER[family.name]}')
    return family._replace(config=str(config))


@pytest.mark.only_on("lite")
@pytest.mark.parametrize("target", sorted({FAMILIES[name].other_target for name in REACHED}))
def test_each_takes_a_step_and_predicts(target, tmp_path):
    group = [_smaller(FAMILIES[x], tmp_path) for x in REACHED if FAMILIES[x].other_target == target]
    for family, called in zip(group, model_families.run(group)):
        assert [op for op in REACHED[family.name].split() if op not in called] == [], family.name


@pytest.mark.only_on("mmcv2")
def test_also_beside_an_mmcv_that_has_no_cpu_kernel_for_it():
    model_families.run([FAMILIES["SECOND"], FAMILIES["VoteNet"]])  # each step must be finite


@pytest.mark.only_on("lite")
def test_train_picks_the_targets_that_a_config_needs():
    """Each in a process of its own, as mmdet3d chooses its libraries once."""
    code = """
import sys, stock_models
from mmvoxel.train.config import apply_flags, read_config
apply_flags(read_config("mmdet3d::" + sys.argv[1]))
print("labels:", stock_models.step_and_predict(sys.argv[1], **{sys.argv[2]: sys.argv[3]}))
"""
    ours = "model.data_preprocessor.type", "mmvoxel.VoxelDataPreprocessor"
    for name, library in ("MinkUNet V2", "torchsparse"), ("MinkUNet, MinkowskiEngine", "Minkowski"):
        said = python("-c", code, FAMILIES[name].config, *ours, paths=[ROOT, ROOT / "tests"])
        assert "labels: 6000" in said and re.findall("mmvoxel stands in for (.{9})", said) == [
            library[:9]
        ]


def test_an_op_that_we_lack_is_named():
    from mmcv.ops import chamfer_distance

    with pytest.raises(RuntimeError, match="chamfer_distance_forward"):
        chamfer_distance(torch.ones(1, 2, 2), torch.ones(1, 2, 2))


def test_mmdets_focal_loss_is_the_same_through_the_op_that_it_calls_on_a_gpu(monkeypatch):
    from mmdet.models.losses import FocalLoss

    class OnGpu(torch.Tensor):
        is_cuda = True

    logits, target = torch.randn(50, 3, requires_grad=True), torch.randint(4, (50,))
    expected = FocalLoss()(logits, target, torch.ones(50), avg_factor=7)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    found = FocalLoss()(logits.as_subclass(OnGpu), target, torch.ones(50), avg_factor=7)
    monkeypatch.undo()
    assert "SigmoidFocalLoss" in str(list(_history(found.grad_fn)))
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(each, logits)[0] for each in (found, expected)))


def _history(node):
    if node:
        yield node
        for earlier, _ in node.next_functions:
            yield from _history(earlier)


def test_mmdet3ds_own_encoder_gives_our_encoders_map():
    from mmdet3d.models import SparseEncoder

    theirs, ours = (each(4, [41, 32, 32]) for each in (SparseEncoder, mmvoxel.SparseEncoder))
    ours.load_state_dict(theirs.state_dict())
    coors = torch.ones(2, 40, 32, 32).nonzero().int()[torch.randperm(81920)[:999]]
    features, results = torch.randn(999, 4), []
    for encoder in (ours, theirs):
        bev = encoder(features, coors, 2)
        first = encoder.conv_input[0].weight
        gradient = torch.autograd.grad(bev.square().sum(), first)[0]
        results.append([bev, gradient if gradient.shape[0] == 3 else gradient.movedim(0, -1)])
    for found, expected in zip(*results):
        assert_close(found, expected, 1e-3)

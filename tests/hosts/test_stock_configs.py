"""mmdet3d 1.4's own configs, unedited, after `replace_ops` alone."""

import pytest
import torch

import mmvoxel
from stock_models import step_and_predict
from support import ROOT, assert_close, python

pytestmark = [
    pytest.mark.slow,
    pytest.mark.needs("mmengine", "mmdet3d", "data"),
    pytest.mark.usefixtures("mmcv_replaced"),
]
CONFIGS = """
second/second_hv_secfpn_8xb6-80e_kitti-3d-3class.py
dynamic_voxelization/second_dv_secfpn_8xb2-cosine-80e_kitti-3d-3class.py
pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class.py
dynamic_voxelization/pointpillars_dv_secfpn_8xb6-160e_kitti-3d-car.py
centerpoint/centerpoint_voxel01_second_secfpn_8xb4-cyclic-20e_nus-3d.py
centerpoint/centerpoint_pillar02_second_secfpn_8xb4-cyclic-20e_nus-3d.py
ssn/ssn_hv_secfpn_sbn-all_16xb2-2x_nus-3d.py
free_anchor/pointpillars_hv_fpn_head-free-anchor_sbn-all_8xb4-2x_nus-3d.py
regnet/pointpillars_hv_regnet-400mf_secfpn_sbn-all_8xb4-2x_nus-3d.py
mvxnet/mvxnet_fpn_dv_second_secfpn_8xb2-80e_kitti-3d-3class.py
cylinder3d/cylinder3d_4xb4-3x_semantickitti.py
"""


@pytest.mark.parametrize("name", CONFIGS.split())
def test_it_takes_a_step_and_predicts(name):
    assert step_and_predict(f"mmdet3d::{name}") > 0


def test_minkunet_runs_on_the_spconv_target():
    """In a process of its own, as mmdet3d chooses its backend once."""
    code = """
import mmvoxel.replace.mmcv, mmvoxel.replace.spconv, mmvoxel.registry, stock_models
config = "mmdet3d::minkunet/minkunet34_w32_spconv_8xb2-laser-polar-mix-3x_semantickitti.py"
ours = {"model.data_preprocessor.type": "mmvoxel.VoxelDataPreprocessor"}  # its own calls .cuda()
print("labels:", stock_models.step_and_predict(config, **ours))
"""
    assert "labels: 5746" in python("-c", code, paths=[ROOT, ROOT / "tests"])


def test_a_model_with_an_op_that_we_lack_names_it():
    with pytest.raises(RuntimeError, match="three_nn_forward"):
        step_and_predict("mmdet3d::sassd/sassd_8xb6-80e_kitti-3d-3class.py")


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

"""mmdet3d 1.4's own configs, unedited, after `replace_ops` alone."""

import re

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
# Those that the docs say run with nothing more.
CONFIGS = re.findall(r"`(\S+\.py)` \| yes \| \|", (ROOT / "docs/migration.md").read_text())


def test_the_docs_list_configs():
    assert len(CONFIGS) >= 11


@pytest.mark.parametrize("name", CONFIGS)
def test_it_takes_a_step_and_predicts(name):
    assert step_and_predict(f"mmdet3d::{name}") > 0


def test_minkunet_runs_on_the_spconv_target():
    """In a process of its own, as mmdet3d chooses its backend once."""
    code = """
import mmvoxel.replace.mmcv, mmvoxel.replace.spconv, mmvoxel.registry, stock_models
config = "mmdet3d::minkunet/minkunet34_w32_spconv_8xb2-laser-polar-mix-3x_semantickitti.py"
ours = {"model.data_preprocessor.type": "mmvoxel.VoxelDataPreprocessor"}
with mmvoxel.hosts.no_gpu.on_the_cpu():  # its own preprocessor calls .cuda()
    print("labels:", *(stock_models.step_and_predict(config, **each) for each in ({}, ours)))
"""
    assert "labels: 5746 5746" in python("-c", code, paths=[ROOT, ROOT / "tests"])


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

import importlib
import pickle
import sys

import numpy as np
import pytest
import torch

import mmvoxel
from mmvoxel.hosts.swap import replacement, targets
from support import GRID, RANGE, SIZE, assert_same, python


def _forget_the_choosers(monkeypatch):
    """Another test may have imported mmdet3d."""
    for name in targets.SPCONV.choosers:
        monkeypatch.delitem(sys.modules, name, raising=False)


@pytest.fixture
def spconv(monkeypatch):
    _forget_the_choosers(monkeypatch)
    with mmvoxel.replace_ops("spconv"):
        yield importlib.import_module("spconv")


def test_it_has_what_openpcdet_looks_for(spconv):
    from spconv.pytorch.conv import SparseConvolution

    assert float(spconv.__version__[2:]) >= 2.2
    spconv.constants.SPCONV_USE_DIRECT_TABLE = False
    conv = spconv.pytorch.SubMConv3d(2, 3, 3, algo=spconv.pytorch.ConvAlgo.Native)
    assert isinstance(conv, SparseConvolution) and isinstance(conv, spconv.pytorch.SparseModule)
    assert_same(pickle.loads(pickle.dumps(conv)).weight, conv.weight)
    with pytest.raises(NotImplementedError, match="has no SubMConv4d; install spconv"):
        spconv.pytorch.SubMConv4d(2, 3, 3)


def test_the_voxel_generators_give_the_ops_result(spconv):
    points = torch.randn(999, 4)
    expected = mmvoxel.ops.hard_voxelize(points, GRID, 2, 5000)
    assert_same(spconv.pytorch.utils.PointToVoxel(SIZE, RANGE, 4, 5000, 2)(points), expected)
    options = dict(
        voxel_size=SIZE, point_cloud_range=np.float32(RANGE), max_num_points=2, max_voxels=5000
    )
    found = spconv.utils.VoxelGeneratorV2(**options).generate(points.numpy())
    names = "voxels", "coordinates", "num_points_per_voxel"
    assert_same([torch.from_numpy(found[name]) for name in names], expected)


def test_undo_brings_back_what_was_there(monkeypatch):
    _forget_the_choosers(monkeypatch)
    before = {name: each for name, each in sys.modules.items() if name.startswith("spconv")}
    with mmvoxel.replace_ops("spconv"):
        assert (
            importlib.import_module("spconv.pytorch").SparseConvTensor
            is mmvoxel.sparse.SparseConvTensor
        )
    assert {name: each for name, each in sys.modules.items() if name.startswith("spconv")} == before


def test_it_is_refused_once_a_host_has_chosen_its_library(monkeypatch):
    monkeypatch.setattr(replacement, "_swaps", {})
    monkeypatch.setitem(sys.modules, "pcdet.utils.spconv_utils", np)
    with pytest.raises(ValueError, match="already chosen its sparse library"):
        mmvoxel.replace_ops("spconv")


@pytest.mark.needs("mmdet3d")
@pytest.mark.slow
def test_mmdet3ds_patch_converts_a_weight_once_and_leaves_our_own_layers_alone():
    code = """
import mmvoxel.replace.mmcv, mmvoxel.replace.spconv, mmvoxel, torch
from mmdet3d.models import SparseEncoder
ours = mmvoxel.SparseEncoder(4, [41, 8, 8])
theirs, again = SparseEncoder(4, [41, 8, 8]), SparseEncoder(4, [41, 8, 8])
conv = theirs.conv_input[0]
assert isinstance(conv, mmvoxel.sparse.SubMConv3d) and conv._version == 2
theirs.load_state_dict(dict(ours.state_dict()))  # mmcv's layout, and no version
again.load_state_dict(theirs.state_dict())
ours.load_state_dict(ours.state_dict())
inputs = torch.randn(2, 4), torch.tensor([[0, 20, 3, 3], [0, 21, 3, 4]]).int(), 1
maps = [each.eval()(*inputs) for each in (ours, theirs, again)]
assert maps[0].any() and all(torch.allclose(each, maps[0], atol=0, rtol=1e-3) for each in maps)
"""
    python("-c", code)

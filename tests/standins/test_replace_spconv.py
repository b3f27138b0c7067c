import importlib
import pickle
import sys

import numpy as np
import pytest
import torch

import mmvoxel
from mmvoxel.other_packages import package_folder
from mmvoxel.standins import replacement
from mmvoxel.standins.packages.spconv import SPCONV
from support import GRID, OUTSIDE, RANGE, SIZE, A, B, C, assert_close, assert_same, cloud, python


def _forget_the_choosers(monkeypatch):
    """Another test may have imported mmdet3d."""
    for name in SPCONV.choosers:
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


def test_points_learn_their_voxels_even_if_those_are_full(spconv):
    from cumm import tensorview

    utils, points = spconv.pytorch.utils, cloud(B, OUTSIDE, A, B, C)
    *found, rows = utils.PointToVoxel(SIZE, RANGE, 5, 2, 1).generate_voxel_with_id(points)
    assert rows.tolist() == [0, -1, 1, 0, -1]
    assert utils.gather_features_by_pc_voxel_id(torch.tensor([7, 8]), rows, 9).tolist() == [
        7,
        9,
        8,
        7,
        9,
    ]
    on_cpu = spconv.utils.Point2VoxelCPU3d(SIZE, RANGE, 5, 2, 1)
    views = on_cpu.point_to_voxel(tensorview.from_numpy(points.numpy()))
    assert_same([torch.from_numpy(each.numpy()) for each in views], found)


def some_tensor(spconv):
    dense = torch.randn(2, 4, 6, 2) * (torch.rand(2, 4, 6, 1) < 0.5)
    return spconv.SparseConvTensor.from_dense(dense.requires_grad_()), dense


def test_its_small_layers_and_tables(spconv):
    (x, _), relu = some_tensor(spconv), spconv.SparseReLU()
    branches = spconv.ConcatTable().add(spconv.Identity()).add(relu)
    added, joined = (
        spconv.SparseSequential(branches, table())(x)
        for table in (spconv.AddTable, spconv.JoinTable)
    )
    assert_same(added.features, x.features + x.features.relu())
    assert_same(joined.features, torch.cat([x.features, x.features.relu()], 1))
    chain = spconv.SparseSequential(spconv.SparseBatchNorm(2), spconv.SparseIdentity(), relu)
    assert_same(chain(x).features, torch.nn.BatchNorm1d(2)(x.features).relu())
    is_sparse = spconv.pytorch.modules.is_spconv_module
    assert list(map(is_sparse, (chain, relu, torch.nn.ReLU()))) == [True, True, False]


def test_averages_global_pools_and_sums_over_other_cells(spconv):
    (x, leaf), (other, _) = some_tensor(spconv), some_tensor(spconv)
    dense, occupied = leaf.movedim(-1, 1), (leaf.movedim(-1, 1) != 0).float()
    sums, counts = (
        torch.nn.functional.avg_pool2d(each, 3, 2, 1) for each in (dense * occupied, occupied)
    )
    for found, expected in [
        (spconv.SparseAvgPool2d(3, 2, 1)(x).dense(), sums / counts.clamp(min=1e-9)),
        (spconv.SparseGlobalAvgPool()(x), (dense * occupied).sum((2, 3)) / occupied.sum((2, 3))),
        (spconv.SparseGlobalMaxPool()(x.minus()), (99 * occupied - 99 - dense).amax((2, 3))),
        (spconv.pytorch.functional.sparse_add(x, other).dense(), dense * occupied + other.dense()),
    ]:
        assert_close(found, expected)
        assert_close(
            *(torch.autograd.grad(y.sum(), leaf, retain_graph=True)[0] for y in (found, expected))
        )


@pytest.mark.needs("spconv")
def test_each_of_spconvs_names_is_here_or_is_refused_by_name(monkeypatch):
    _forget_the_choosers(monkeypatch)
    files = package_folder("spconv").glob("pytorch/[a-z]*.py")
    names = [f"spconv.pytorch{x}" for x in ("", *(f".{file.stem}" for file in files))]
    theirs = {x: vars(importlib.import_module(x)) for x in names if "interpreter" not in x}
    with mmvoxel.replace_ops("spconv"):
        found, said = 0, []
        for module, name in ((x, name) for x in theirs for name in theirs[x] if name[0] != "_"):
            try:
                exec(f"from {module} import {name}", {})
                found += 1
            except ImportError as error:
                said.append(str(error))
    assert found > 80 and all("not among the names of mmvoxel's stand-in" in x for x in said)


def test_undo_brings_back_what_was_there(monkeypatch):
    _forget_the_choosers(monkeypatch)
    before = {name: each for name, each in sys.modules.items() if name.startswith("spconv")}
    with mmvoxel.replace_ops("spconv"):
        tensor = importlib.import_module("spconv.pytorch").SparseConvTensor
        assert issubclass(tensor, mmvoxel.sparse.SparseConvTensor)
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

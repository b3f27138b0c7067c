"""The forms that go into an ONNX file, run by torch, against the native ops."""

import pytest
import torch

from mmvoxel import ops, sparse
from mmvoxel._native import abi, tracing
from mmvoxel.checks import as_cap
from mmvoxel.ops import voxelize_kernels
from mmvoxel.ops.grid import unpack
from mmvoxel.ops.onnx_forms import cells, voxels
from sparse_cases import BEYOND_SPCONV, LAYERS, random_input
from support import assert_close, assert_same, random_case

pytestmark = [
    pytest.mark.any_stack,
    pytest.mark.skipif(not tracing.HAS_TORCH_LIBRARY, reason="needs torch 2.4"),
]


@pytest.fixture
def in_onnx_forms(monkeypatch):
    """Calls a function as the ONNX exporter would, but on real tensors."""

    def call(function, *arguments):
        with monkeypatch.context() as patch, torch.no_grad():
            patch.setattr(torch.compiler, "_is_compiling_flag", True)
            patch.setattr(tracing, "is_exporting_onnx", lambda: True)
            patch.setattr("mmvoxel._native.launch.Launcher.run", None)
            return function(*arguments)

    return call


@pytest.mark.parametrize("seed", range(40))
def test_voxelizing(seed):
    grid, points, max_points, max_voxels = random_case(seed)
    clouds = [points, points[:0], points.flip(0)] if seed % 3 else [points]
    where = clouds, *unpack(grid), len(clouds) > 1
    assert_same(voxels.dynamic_voxelize(*where), voxelize_kernels.dynamic_voxelize(*where))
    for kind in (abi.MEMBER_POINTS, abi.MEAN_POINT, abi.NO_FEATURES):
        caps = as_cap("", max_points), as_cap("", max_voxels)
        padded = seed % 4 == 0 and caps[1] < 10**6
        found = voxels.voxelize(*where, *caps, kind, padded, True)
        expected = voxelize_kernels.voxelize(*where, *caps, kind, padded, True)
        assert_same(found[1 : 4 + padded], expected[1 : 4 + padded])
        torch.testing.assert_close(found[0], expected[0], equal_nan=True)


@pytest.mark.parametrize("repeats", [0, 20])
@pytest.mark.parametrize("name", [*LAYERS, *BEYOND_SPCONV])
def test_sparse_layers(in_onnx_forms, name, repeats):
    layers = {**LAYERS, **BEYOND_SPCONV}[name](sparse)
    net, x = sparse.SparseSequential(*layers), random_input(layers[0], repeats=repeats)
    found, expected = in_onnx_forms(net, x), net(x)
    assert_same(found.indices, expected.indices)
    assert_close(found.features, expected.features)
    assert_close(in_onnx_forms(found.dense), expected.dense())


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_scattering_with_nan_and_the_largest_cells(in_onnx_forms, reduce):
    coors = torch.tensor([-1, 0, 1, 2**24 + 1, 2**31 - 1])[torch.randint(5, (300, 3))].int()
    feats = torch.randn(300, 4)
    feats[::3, 1] = torch.nan
    found, expected = (
        call(ops.dynamic_scatter, feats, coors, reduce)
        for call in (in_onnx_forms, lambda function, *given: function(*given))
    )
    assert_same(found.coors, expected.coors)
    torch.testing.assert_close(found.feats, expected.feats, equal_nan=True)


def test_an_index_takes_memory_by_its_cells_and_not_by_its_grid():
    columns = torch.randint(2**20, (1000, 3)).unbind(1)
    index = cells.CellIndex(columns, [2**20] * 3)
    assert max(map(len, index._levels)) <= 1001 * cells.MAX_FAN_OUT
    assert_same(index.find(columns), index.numbers)
    assert not index.find([columns[0], columns[1] + 1, columns[2]]).any()

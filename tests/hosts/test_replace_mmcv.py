import pytest
import torch

import mmvoxel
from forks import make_fork
from support import OFF_CENTRE, RANGE, SIZE, assert_same, python

pytestmark = pytest.mark.needs("mmcv._ext")


def test_built_layers_give_the_same_results_and_scatter_gains_a_cpu_path():
    from mmcv.ops import DynamicScatter, Voxelization

    points = torch.randn(3000, 4)
    layers = [Voxelization(SIZE, RANGE, cap) for cap in (3, -1)]
    scatter, before = DynamicScatter(SIZE, RANGE, True), [layer(points) for layer in layers]
    with mmvoxel.replace_ops("mmcv"):
        for layer, expected in zip(layers, before):
            assert_same(layer(points), expected)
        feats, coors = scatter(points.requires_grad_(), before[1])
        assert_same((feats, coors), mmvoxel.ops.dynamic_scatter(points, before[1], "mean"))
        feats.sum().backward()
        assert float(points.grad.sum()) == pytest.approx(feats.numel())
    with pytest.raises(RuntimeError):
        scatter(points, before[1])


@pytest.mark.parametrize("first", ["mmcv.ops", "mmvoxel.replace.maptr"])
def test_replacing_a_fork_leaves_mmcvs_order_alone(tmp_path, first):
    make_fork(tmp_path, "xyz", built=False)
    code = f"""
import {first}, mmcv.ops, mmvoxel.replace.maptr, mmvoxel, torch
def cell(layer, **options):
    return layer({SIZE}, {RANGE}, 10, **options)(torch.tensor([{OFF_CENTRE}]))[1].tolist()
before = cell(mmcv.ops.Voxelization)
mmvoxel.replace_ops("mmcv")
print(before, cell(mmcv.ops.Voxelization), cell(mmvoxel.Voxelization, coord_order="xyz"))
"""
    assert "[[25, 500, 250]] [[25, 500, 250]] [[250, 500, 25]]" in python(
        "-c", code, paths=[tmp_path]
    )

import importlib
import shutil
from pathlib import Path

import pytest
import torch

import mmvoxel
from forks import make_fork
from mmvoxel.standins.extensions import boxes as box_shims
from support import OFF_CENTRE, RANGE, SIZE, assert_same, python

built = pytest.mark.needs("mmcv._ext")


@built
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


@built
@pytest.mark.parametrize("first", ["mmcv.ops", "mmvoxel.replace.maptr"])
@pytest.mark.slow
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


@built
@pytest.mark.parametrize("everything", [False, True])
def test_an_op_with_a_cpu_kernel_stays_mmcvs_unless_everything_is_asked(monkeypatch, everything):
    from mmcv import _ext, ops

    calls, own = [], _ext.nms
    monkeypatch.setattr(box_shims, "kept_rows", lambda kept: calls.append(kept) or kept[:1])
    with mmvoxel.replace_ops("mmcv", everything):
        mmvoxel.replace_ops("mmcv", not everything).undo()  # which must change nothing
        ops.nms(torch.ones(1, 4), torch.ones(1), 0.5)
        assert ops.boxes_iou3d(torch.ones(1, 7), torch.ones(1, 7)).item() == 1
    assert len(calls) == everything and _ext.nms is own


@pytest.mark.needs("mmcv")
@pytest.mark.parametrize("state", ["missing", "unloadable"])
@pytest.mark.slow
def test_an_mmcv_without_ops_imports_and_names_what_we_lack(tmp_path, state):
    folder = Path(importlib.import_module("mmcv").__path__[0])
    shutil.copytree(folder, tmp_path / "mmcv", ignore=shutil.ignore_patterns("*.so", "csrc"))
    if state == "unloadable":
        (tmp_path / "mmcv/_ext.so").write_text("built for another torch")
    code = """
import mmvoxel, pytest, torch
with pytest.raises(ImportError):
    import mmcv.ops
with mmvoxel.replace_ops("mmcv"):
    from mmcv import ops
    boxes = torch.tensor([[0.0, 0, 2, 2, 0], [0, 0, 2, 1, 0]])
    assert ops.box_iou_rotated(boxes[:1], boxes).tolist() == [[1, 0.5]]
    assert ops.nms_rotated(boxes, torch.tensor([1.0, 2]), 0.4)[1].tolist() == [1]
    with pytest.raises(NotImplementedError, match="roi_pool_forward of .* mmcv with ops"):
        ops.roi_pool(torch.ones(1, 1, 4, 4), torch.ones(1, 5), 2)
with pytest.raises(ImportError):
    import mmcv._ext
"""
    python("-c", code, paths=[tmp_path])

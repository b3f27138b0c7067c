"""What a user might do with a fork. A test runs each function in a process of its own."""

import importlib
import inspect
import logging
import logging.handlers
import multiprocessing.spawn
import sys

import pytest
import torch

import mmvoxel
import native_builds
from mmvoxel._native import loader

POINT = torch.tensor([[0.5, 1.5, 2.5]])
CELLS = {"xyz": [[0, 1, 2]], "zyx": [[2, 1, 0]]}


def _layer(package="mmdet3d.ops.voxel"):
    return importlib.import_module(package).Voxelization()


def replace_and_undo(target, order, package, built, host_first):
    log = logging.handlers.BufferingHandler(9)
    logging.getLogger("mmvoxel").addHandler(log)
    layer = None
    if host_first and built:
        layer = _layer(package)
    elif host_first:
        with pytest.raises(ImportError, match="voxel_layer"):
            _layer(package)

    first, replacement = mmvoxel.replace_ops(target), mmvoxel.replace_ops(target)
    first.undo()
    with mmvoxel.replace_ops(target):
        pass
    layer = layer or _layer(package)
    assert layer(POINT) == CELLS[order]
    with pytest.warns(mmvoxel.ops.EmptySampleWarning, match="has no point in range"):
        assert layer(POINT[:0]) == []
    (record,) = log.buffer
    assert f"{package}.voxel_layer, in {order} order" in record.getMessage()

    replacement.undo()
    with pytest.raises(RuntimeError if built else ImportError, match=r"configuration|undone"):
        layer(POINT)
    with mmvoxel.replace_ops(target):
        assert layer(POINT) == CELLS[order]


def refuse(target, order):
    with pytest.raises(ValueError, match=f"but .*voxel_layer has {order}, .*flip the axes; use"):
        mmvoxel.replace_ops(target)


def go_by_the_target():
    mmvoxel.replace_ops("mmdet3d0")
    assert _layer()(POINT) == CELLS["zyx"]
    refuse("maptr", "zyx")


def miss(target):
    with pytest.raises(ImportError, match=f"target '{target}' is not here.*PYTHONPATH"):
        mmvoxel.replace_ops(target)


def stand_in_for_the_rest():
    before = list(sys.meta_path), multiprocessing.spawn.get_preparation_data
    with mmvoxel.replace_ops("maptr"):
        others = importlib.import_module("mmdet3d.ops.others")
        importlib.import_module("GeometricKernelAttention")
        assert others.pool(torch.ones(3, 2), torch.zeros(3, 4).int()).flatten().tolist() == [3, 3]
        with pytest.raises(NotImplementedError, match=r"decorate of .*decorator_ext.*setup\.py"):
            others.decorate()
    assert (sys.meta_path, multiprocessing.spawn.get_preparation_data) == before
    with pytest.raises(ImportError, match="undone"):
        others.pool(torch.ones(3, 2), torch.zeros(3, 4).int())
    for name in ("GeometricKernelAttention", "mmdet3d.ops.others.bev_pool_ext"):
        with pytest.raises(ImportError):
            importlib.import_module(name)


def choose_by_device(works, everything):
    library = loader.open_library(native_builds.shuffled_library())
    replacement = mmvoxel.replace_ops("maptr", everything)
    others = importlib.import_module("mmdet3d.ops.others")
    with pytest.MonkeyPatch.context() as patches, importlib.import_module("fake_gpu").FakeGpu(
        library, patches
    ):
        for device in ("cpu", "cuda", "cuda"):
            feats, coords = torch.ones(1, 2).to(device), torch.zeros(1, 4).int().to(device)
            assert others.pool(feats, coords).flatten().tolist() == [1, 1]
        calls = [each.device.type for each in others.bev_pool_ext.calls]
    assert calls == ([] if everything else ["cuda"] * (1 + 2 * works))  # one is the probe
    replacement.undo()
    assert inspect.isfunction(others.bev_pool_ext.bev_pool_forward)


def run(root, name, *arguments):
    assert not {"mmcv", "mmdet3d"} & set(sys.modules)
    sys.path.insert(0, str(root))
    globals()[name](*arguments)

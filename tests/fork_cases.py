"""What a user might do with a fork. A test runs each function in a process of its own."""

import importlib
import logging
import logging.handlers
import sys

import pytest
import torch

import mmvoxel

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

    mmvoxel.replace_ops(target)
    replacement = mmvoxel.replace_ops(target)
    layer = layer or _layer(package)
    assert layer(POINT) == CELLS[order]
    with pytest.warns(mmvoxel.ops.EmptySampleWarning, match=r"coors\[-1, 0\] \+ 1"):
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


def run(root, name, *arguments):
    assert not {"mmcv", "mmdet3d"} & set(sys.modules)
    sys.path.insert(0, str(root))
    globals()[name](*arguments)

"""Gradients, autocast and torch.compile."""

import pytest
import torch
from torch.autograd import gradcheck

from mmvoxel import VoxelGrid, ops
from op_case import needs_library
from support import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::mmvoxel.ops.MaxVoxelsWarning")

GRID = VoxelGrid([1, 1, 1], [0, 0, 0, 2, 2, 1])


def _index(like, *shape, most=4):
    return (
        torch.randint(-1, most, shape, generator=torch.Generator().manual_seed(1))
        .int()
        .to(like.device)
    )


CALLS = {
    "hard": lambda x: ops.hard_voxelize(x, GRID, 2, 3).voxels,
    "hard batch": lambda x: ops.hard_voxelize([x[:9], x[:0], x[9:]], GRID, 70, 3).voxels,
    "hard padded": lambda x: ops.hard_voxelize_padded(x, GRID, 2, 6).voxels,
    "mean": lambda x: ops.mean_voxelize(x, GRID, 2, 3).means,
    "mean batch": lambda x: ops.mean_voxelize([x[:9], x[9:]], GRID).means,
    "mean padded": lambda x: ops.mean_voxelize_padded(x, GRID, 2, 6).means,
    "sum": lambda x: ops.dynamic_scatter(x, _index(x, 20, 1), "sum").feats,
    "average": lambda x: ops.dynamic_scatter(x, _index(x, 20, 1), "mean").feats,
    "max": lambda x: ops.dynamic_scatter(x, _index(x, 20, 1), "max").feats,
    "spvoxelize": lambda x: ops.spvoxelize(x, _index(x, 20), _index(x, 3) + 1),
    "spdevoxelize": lambda x: ops.spdevoxelize(x[:5], _index(x, 15, 4), x[5:]),
}


def _points(device, dtype=torch.float64):
    return (
        (torch.rand(20, 4, dtype=dtype) * torch.tensor([2.2, 2, 1, 5])).to(device).requires_grad_()
    )


@pytest.mark.parametrize("name", CALLS)
def test_gradcheck(device, name):
    assert gradcheck(CALLS[name], _points(device))


@pytest.mark.parametrize("name", CALLS)
def test_no_graph_is_kept_unless_asked_for(name):
    assert CALLS[name](_points("cpu").detach()).grad_fn is None


@pytest.mark.skipif(not hasattr(torch, "autocast"), reason="needs torch 1.10")
@pytest.mark.parametrize("name", CALLS)
def test_autocast_changes_nothing(real_device, name):
    points, results = _points(real_device, torch.float32), []
    for enabled in (False, True):
        with torch.autocast(real_device, enabled=enabled):
            output = CALLS[name](points)
        results.append([output, *torch.autograd.grad(output.sum(), points)])
    assert_same(*results)


@needs_library
# torch.compile does not trace under the fake GPU.
@pytest.mark.parametrize("real_device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.slow
def test_the_padded_form_compiles_as_one_graph(real_device):
    def step(first, second):
        means, coors, _, count = ops.mean_voxelize_padded([first, second], GRID, 3, 5)
        return (
            (means.sin().sum() + ops.hard_voxelize_padded(first, GRID, 2, 5).voxels.sum()),
            coors,
            count,
        )

    compiled = torch.compile(step, fullgraph=True)
    for rows in (20, 13):
        clouds = [_points(real_device), _points(real_device)[:rows].detach()]
        (loss, *found), (expected_loss, *expected) = compiled(*clouds), step(*clouds)
        assert_same(found, expected)
        torch.testing.assert_close(loss, expected_loss)
        torch.testing.assert_close(
            *(torch.autograd.grad(x, clouds[0]) for x in (loss, expected_loss))
        )

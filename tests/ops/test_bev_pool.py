import pytest
import torch

from mmvoxel import ops
from support import DTYPES, assert_close, assert_same

B, D, H, W = SIZES = 2, 3, 4, 5


def _case(rows=900):
    """Some rows lie outside on each side of each axis."""
    coords = torch.stack([torch.randint(-1, size + 1, (rows,)) for size in (H, W, D, B)], 1)
    return torch.randn(rows, 7), coords


def _by_loop(feats, coords):
    grid = feats.new_zeros(B, feats.shape[1], D, H, W)
    for row, (h, w, d, b) in zip(feats, coords.tolist()):
        if all(0 <= cell < size for cell, size in zip((b, d, h, w), SIZES)):
            grid[b, :, d, h, w] += row
    return grid


def test_sums_and_gradients_are_a_loops(device):
    feats, coords = _case()
    weights, leaf = torch.randn(B, 7, D, H, W), feats.clone().requires_grad_()
    expected = _by_loop(leaf, coords)
    ours = feats.to(device).requires_grad_()
    found = ops.bev_pool(ours, coords.to(device), *SIZES)
    assert_same(found, expected)
    assert_same(
        torch.autograd.grad(found, ours, weights.to(device)),
        torch.autograd.grad(expected, leaf, weights),
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_sizes_in_tensors_and_no_rows(real_device, dtype):
    feats, coords = _case()
    feats, sizes = feats.to(dtype), torch.tensor(SIZES)
    found = ops.bev_pool(feats.to(real_device), coords.int().to(real_device), *sizes)
    assert found.dtype == dtype
    assert_close(found, _by_loop(feats.double(), coords), 4 * torch.finfo(dtype).eps)
    empty = ops.bev_pool(feats[:0].to(real_device), coords[:0].to(real_device), *sizes)
    assert_same(empty, torch.zeros(B, 7, D, H, W, dtype=dtype))


def test_bad_input_is_named():
    feats, coords = _case()
    for arguments, message in (
        ((coords[:5], *SIZES), "coords has 5 rows"),
        ((coords, 2, 0, 4, 5), "D is 0"),
        ((coords, 2**20, 2**20, 1, 1), "cells are more than the limit"),
    ):
        with pytest.raises(ValueError, match=message):
            ops.bev_pool(feats, *arguments)

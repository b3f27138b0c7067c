import pytest
import torch

from mmvoxel import ops
from support import DTYPES, assert_close, assert_same

CELLS = 11


def _case(channels, pixels=90, bins=40):
    """Some points lie outside on each side, and a cell has more than one run of them."""
    return (
        torch.randn(pixels, channels),
        torch.rand(pixels, bins),
        torch.randint(-1, CELLS + 1, (pixels, bins)),
    )


def _by_index_add(feats, depth, cells):
    inside, frustum = (cells >= 0) & (cells < CELLS), depth[..., None] * feats[:, None]
    return feats.new_zeros(CELLS, feats.shape[1]).index_add(0, cells[inside], frustum[inside])


def _with_gradients(splat, feats, depth, cells):
    leaves = feats.clone().requires_grad_(), depth.clone().requires_grad_()
    found = splat(*leaves, cells)
    return [found, *torch.autograd.grad(found, leaves, found.detach().flip(0))]


def _splat(feats, depth, cells):
    return ops.bev_splat(feats, depth, cells, CELLS)


@pytest.mark.parametrize("channels", [1, 16, 77])
def test_sums_and_gradients_are_index_adds(device, channels):
    feats, depth, cells = _case(channels)
    expected = _with_gradients(_by_index_add, feats.double(), depth.double(), cells)
    for ours, theirs in zip(
        _with_gradients(_splat, *(x.to(device) for x in (feats, depth, cells))), expected
    ):
        assert_close(ours, theirs)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_cuda_kernels_give_the_cpus_bits_on_any_threads(request, threads, dtype):
    feats, depth, cells = _case(37)
    case = feats.to(dtype), depth.to(dtype), cells
    threads(3)
    on_cpu = _with_gradients(_splat, *case)
    request.getfixturevalue("cuda_kernels_on_host")
    assert_same(_with_gradients(_splat, *case), on_cpu)


def test_second_derivatives():
    feats, depth, cells = _case(3, 4, 5)
    leaves = feats.double().requires_grad_(), depth.double().requires_grad_()
    assert torch.autograd.gradgradcheck(lambda *given: _splat(*given, cells), leaves)


def test_no_pixels_and_bad_input():
    feats, depth, cells = _case(3)
    of_nothing = _with_gradients(_splat, feats[:0], depth[:0], cells[:0])
    assert not any(each.detach().any() for each in of_nothing)
    for arguments, message in (
        ((depth[:5], cells, 9), r"depth has shape \(5, 40\)"),
        ((depth, cells[:, :2], 9), r"cells has shape \(90, 2\)"),
        ((depth, cells, 0), "num_cells is 0"),
    ):
        with pytest.raises(ValueError, match=message):
            ops.bev_splat(feats, *arguments)

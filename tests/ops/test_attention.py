import itertools

import pytest
import torch
from torch.nn import functional as F

from mmvoxel import ops
from op_case import OpCase, floats
from support import DTYPES, assert_close, assert_same

HEIGHTS, WIDTHS = [3, 1], [4, 2]


def _by_grid_sample(values, spots, weights, heights=HEIGHTS, widths=WIDTHS):
    found, start = values.new_zeros(*spots.shape[:3], values.shape[3]).double(), 0
    for level, (rows, columns) in enumerate(zip(heights, widths)):
        cells = values[:, start : (start := start + rows * columns)].double()
        for head in range(values.shape[2] if spots.numel() else 0):
            maps = cells[:, :, head].transpose(1, 2).reshape(len(values), -1, rows, columns)
            at = 2 * spots[:, :, head, level].double() - 1
            sampled = F.grid_sample(maps, at, align_corners=False).permute(0, 2, 3, 1)
            found[:, :, head] += (sampled * weights[:, :, head, level, :, None]).sum(2)
    return found.to(values.dtype)


def _inputs(batch, queries, channels, dtype, gradient=True):
    """Some spots are outside on each side."""
    spots = 1.6 * torch.rand(batch, queries, 2, 2, 3, 2) - 0.3
    return [
        floats(dtype, batch, 14, 2, channels, gradient=gradient),
        spots.to(dtype).requires_grad_(gradient),
        floats(dtype, batch, queries, 2, 2, 3, gradient=gradient),
    ]


class TestDeformableAttention(OpCase):
    op = "deformable_attention"
    gradient_noise = 1e-12

    def arguments(self, rows, dtype):
        for channels in (8, 3):
            yield *_inputs(rows, 1, channels, dtype), HEIGHTS, WIDTHS

    reference = staticmethod(_by_grid_sample)


class TestDeformableAttentionBackward(OpCase):
    op = "deformable_attention_backward"

    def arguments(self, rows, dtype):
        gradient = floats(dtype, rows, 1, 2, 11, gradient=False)
        yield gradient, *_inputs(rows, 1, 11, dtype, gradient=False), HEIGHTS, WIDTHS

    def reference(self, gradient, *inputs):
        leaves = [each.double().requires_grad_() for each in inputs[:3]]
        total = (_by_grid_sample(*leaves) * gradient).sum() + 0 * sum(map(torch.sum, leaves))
        return [each.to(gradient.dtype) for each in torch.autograd.grad(total, leaves)]


def _attend(values, spots, weights):
    return ops.deformable_attention(values, list(zip(HEIGHTS, WIDTHS)), spots, weights)


def _with_gradients(function, inputs):
    leaves = [each.detach().requires_grad_() for each in inputs]
    found = function(*leaves).flatten(2)
    return [found, *torch.autograd.grad(found, leaves, found.detach().flip(1))]


@pytest.mark.parametrize("channels", [1, 32, 77])
def test_many_queries_of_any_width(device, channels):
    inputs = _inputs(2, 9, channels, torch.float32)
    expected = _with_gradients(_by_grid_sample, inputs)
    for pair in zip(_with_gradients(_attend, [x.to(device) for x in inputs]), expected):
        assert_close(*pair)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_cuda_kernels_give_the_cpus_bits_but_for_the_atomics(request, threads, dtype):
    inputs = _inputs(2, 5, 43, dtype)
    threads(3)
    output, for_values, *others = _with_gradients(_attend, inputs)
    request.getfixturevalue("cuda_kernels_on_host")
    found = _with_gradients(_attend, inputs)
    assert_same([found[0], *found[2:]], [output, *others])
    assert_close(found[1], for_values, 8 * torch.finfo(dtype).eps)


def test_the_deterministic_switch_makes_a_gpus_gradient_repeat(gpu, deterministic):
    inputs = _inputs(1, 40, 8, torch.float32)
    runs = [_with_gradients(_attend, [x.cuda() for x in inputs]) for _ in range(2)]
    assert_same(*runs)
    for pair in zip(runs[0], _with_gradients(_attend, inputs)):
        assert_close(*pair)


def test_half_values_keep_the_precision_of_float32_spots(device):
    values, spots = torch.arange(2048.0).view(1, -1, 1, 1), torch.tensor([1500.5 / 2048, 0.5])
    given = values.half(), spots.view(1, 1, 1, 1, 1, 2), torch.ones(1, 1, 1, 1, 1)
    values, spots, weights = (each.to(device) for each in given)
    assert ops.deformable_attention(values, [(1, 2048)], spots, weights).item() == 1500


def test_a_spot_that_is_not_finite_reads_nothing(device):
    values, spots, weights = (x.detach() for x in _inputs(1, 3, 4, torch.float32))
    for query, wrong in enumerate([float("nan"), float("inf"), -1e30]):
        spots[0, query, ..., query % 2] = wrong
    found = _with_gradients(_attend, [x.to(device) for x in (values, spots, weights)])
    assert not any(each.detach().any() for each in found)


def test_no_queries_points_or_channels(device):
    for queries, points, channels in itertools.permutations([0, 1, 1]):
        values, spots, weights = _inputs(1, queries, channels, torch.float32)
        inputs = values, spots[:, :, :, :, :points], weights[..., :points]
        found = _with_gradients(_attend, [each.to(device) for each in inputs])
        assert found[0].shape == (1, queries, 2 * channels) and not any(
            x.detach().any() for x in found
        )


def test_bad_input():
    values, spots, weights = _inputs(1, 2, 4, torch.float32)
    for shapes, others, message in (
        ([(3, 4), (1, 3)], (spots, weights), "14 keys, but the levels in shapes have 15"),
        ([(2, 7)], (spots, weights), r"spots has shape .* \(1, any, 2, 1, any, 2\)"),
        ([(3, 4), (1, 2)], (spots, weights[:, :1]), "weights has shape"),
        ([2, 7], (spots, weights), r"a list of \(rows, columns\)"),
        ([(1, 1)] * 14, (spots, weights), "must have 1 to 8"),
    ):
        with pytest.raises(ValueError, match=message):
            ops.deformable_attention(values, shapes, *others)

import itertools

import pytest
import torch
from torch.autograd import grad

from mmvoxel.ops.self_attention import dropout, self_attention
from op_case import KernelCase, floats
from support import assert_close, assert_same


def _mask(chance, seed, *shape):
    return dropout(torch.ones(shape), chance, seed)


def _by_pairs(query_keys, values, groups, chance, seeds):
    """In float64, with the masks of `dropout`."""
    outer, _, inner, heads, channels = values.shape
    attended = []
    for end, count, seed in zip(itertools.accumulate(groups), groups, seeds):
        queries, keys = query_keys[:, end - count : end].double().unbind(3)
        weights = (torch.einsum("oqihc,okihc->oihkq", queries, keys) / channels**0.5).softmax(3)
        weights = weights * _mask(chance, seed, outer, inner, heads, count, count)
        own = values[:, end - count : end].double()
        attended.append(torch.einsum("oihkq,okihc->oqihc", weights, own))
    # torch 1.9 gives an empty product no gradient.
    return torch.cat(attended, 1).float() + 0 * (query_keys.sum() + values.sum())


def _inputs(length, channels, outer=2, inner=3, heads=2):
    shapes = (outer, length, inner, 2, heads, channels), (outer, length, inner, heads, channels)
    return [floats(torch.float32, *shape, gradient=False) for shape in shapes]


def _both_passes(function, query_keys, values, *settings):
    with torch.enable_grad():
        leaves = [each.detach().requires_grad_() for each in (query_keys, values)]
        output = function(*leaves, *settings)
        return [output.detach(), *grad(output, leaves, values.flip(1))]


class TestSelfAttention(KernelCase):
    dtypes, runs_on_cuda = [torch.float32], False

    def arguments(self, rows, dtype):
        yield *_inputs(rows, 5), [rows // 9, rows - rows // 9], 0.3, [1, 2]
        yield *_inputs(rows, 35, 1, 1), [rows], 0.0, [0]

    def call(self, *arguments):
        return _both_passes(self_attention, *arguments)

    def reference(self, *arguments):
        return _both_passes(_by_pairs, *arguments)


class TestDropout(KernelCase):
    dtypes, runs_on_cuda = [torch.float32], False
    call = staticmethod(dropout)

    def arguments(self, rows, dtype):
        for chance in (0.0, 0.25, 1.0):
            yield floats(dtype, rows, 2, 19, gradient=False), chance, 7

    def reference(self, values, chance, seed):
        kept = _mask(chance, seed, *values.shape) != 0 if 0 < chance < 1 else chance == 0
        return values * kept / (1 - chance or 1)


@pytest.mark.parametrize("chance", [0.1, 0.5])
def test_masks_drop_their_share_and_no_two_places_go_together(chance):
    dropped = torch.stack([_mask(chance, seed, 500, 600) == 0 for seed in (1, 2**61, 2)]).double()
    noise = 5 / dropped[0].numel() ** 0.5
    assert (dropped.mean((1, 2)) - chance).abs().max() < noise / 2
    centred = (dropped - chance) / (chance * (1 - chance)) ** 0.5
    for shift in itertools.product((0, 1), (-1, 0, 1, 2), (0, 1, 2, 32, 256)):
        if any(shift):
            together = (centred * centred.roll(shift, (0, 1, 2))).mean((1, 2))
            assert together.abs().max() < noise, shift
    for axis in (1, 2):  # so no row or column has a share of its own
        assert centred.mean(axis).var() * centred.shape[axis] == pytest.approx(1, abs=0.2)


def test_dropouts_gradient_has_its_mask_and_keeps_nan():
    values = torch.randn(9, 40, requires_grad=True)
    assert_same(grad(dropout(values, 0.5, 3).sum(), values)[0], _mask(0.5, 3, 9, 40))
    assert dropout(torch.full((9, 40), float("nan")), 0.5, 3).isnan().all()


def test_the_bits_do_not_depend_on_threads_or_vectors(threads, monkeypatch):
    arguments = *_inputs(70, 32), [3, 67], 0.1, [4, 5]
    expected = _both_passes(self_attention, *arguments)
    for count, simd in ((1, "avx2"), (3, "portable")):
        threads(count)
        monkeypatch.setenv("MMVOXEL_SIMD", simd)
        assert_same(_both_passes(self_attention, *arguments), expected)


def test_large_scores_stay_finite_and_nan_shows():
    query_keys, values = _inputs(40, 8)
    arguments = 30 * query_keys, values, [40], 0.0, [0]
    assert_close(self_attention(*arguments), _by_pairs(*arguments), 1e-3)
    query_keys[0, 7, 0, 1, 0, 0] = float("nan")
    assert self_attention(query_keys, *arguments[1:])[0, :, 0, 0].isnan().all()


def test_second_derivatives_keep_the_masks():
    def of_penalty(function, inputs):
        leaves = [each.clone().requires_grad_() for each in inputs]
        output = function(*leaves, [2, 5], 0.3, [1, 2])
        slopes = grad(output.square().sum(), leaves, create_graph=True)
        return grad(sum(each.square().sum() for each in slopes), leaves)

    inputs = _inputs(7, 4)
    for pair in zip(of_penalty(self_attention, inputs), of_penalty(_by_pairs, inputs)):
        assert_close(*pair)


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="a sum of 7"):
        self_attention(*_inputs(7, 4), [2, 4], 0.0, [1, 2])
    with pytest.raises(RuntimeError, match="from 0 to 1"):
        dropout(torch.ones(2, 2), 1.5, 0)

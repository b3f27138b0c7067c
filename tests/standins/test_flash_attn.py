"""The stand-in for flash_attn, against attention written out for one sequence at a time."""

import importlib
import itertools
from types import ModuleType

import pytest
import torch

import mmvoxel
from mmvoxel.errors import MissingOpError
from mmvoxel.standins.packages.flash_attn import FLASH_ATTN
from mmvoxel.standins.repairs.flash_attn import restore_unpadded_functions

FUNCTIONS = FLASH_ATTN.modules["flash_attn.flash_attn_interface"]
PADDING = FLASH_ATTN.modules["flash_attn.bert_padding"]
LENGTHS = [
    ([4, 4], [4, 4]),
    ([2, 2], [5, 5]),
    ([5, 5], [2, 2]),
    ([3, 3, 3], [6, 0, 2]),
    ([1, 0, 6, 3], [4, 2, 3, 3]),
    ([0, 0], [0, 0]),
]


def offsets(lengths, device="cpu"):
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32).to(device)


def randoms(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randn(x, generator=generator, dtype=torch.float64).requires_grad_() for x in shapes
    ]


def reference(q, k, v, lengths, sees, scale=None):
    rows = [q[:0] + k[:0].sum() + v[:0].sum()]
    for queries, keys, values in zip(q.split(lengths[0]), k.split(lengths[1]), v.split(lengths[1])):
        for i, query in enumerate(queries):
            seen = [j for j in range(len(keys)) if sees(i, j, len(keys) - len(queries))]
            heads = [h * k.shape[1] // q.shape[1] for h in range(q.shape[1])]
            scores = (query * keys[seen][:, heads]).sum(2) * (scale or q.shape[2] ** -0.5)
            rows.append((scores.softmax(0)[..., None] * values[seen][:, heads]).sum(0)[None])
    return torch.cat(rows)


def assert_same_passes(found, expected, inputs):
    assert found.shape == expected.shape and torch.allclose(found.cpu(), expected, atol=1e-10)
    (gradient,) = randoms(expected.shape)
    ours, theirs = (torch.autograd.grad(x.cpu(), inputs, gradient) for x in (found, expected))
    assert all(torch.allclose(a, b, atol=1e-10) for a, b in zip(ours, theirs))


@pytest.mark.parametrize("lengths", LENGTHS, ids=str)
@pytest.mark.parametrize(
    "name, options, sees",
    [
        ("unpadded", dict(softmax_scale=0.7), lambda i, j, shift: True),
        ("unpadded", dict(causal=True), lambda i, j, shift: j <= i),
        ("unpadded", dict(causal=True, deterministic=True), lambda i, j, shift: j <= i),
        ("varlen", dict(causal=True), lambda i, j, shift: j <= i + shift),
        ("varlen", dict(window_size=(1, 2)), lambda i, j, shift: -1 <= j - i - shift <= 2),
    ],
)
def test_packed_sequences(real_device, lengths, name, options, sees):
    q, kv = randoms((sum(lengths[0]), 4, 8), (sum(lengths[1]), 2, 2, 8))
    layout = *(offsets(each, real_device) for each in lengths), *map(max, lengths)
    function = FUNCTIONS[f"flash_attn_{name}_kvpacked_func"]
    found = function(q.to(real_device), kv.to(real_device), *layout, 0.0, **options)
    expected = reference(q, *kv.unbind(1), lengths, sees, options.get("softmax_scale"))
    assert_same_passes(found, expected, [q, kv])


@pytest.mark.parametrize("name", ["unpadded", "varlen"])
def test_pointcepts_call_with_one_tensor_and_a_generous_longest(name):
    lengths, (qkv,) = [4, 4, 1], randoms((9, 3, 2, 8))
    function = FUNCTIONS[f"flash_attn_{name}_qkvpacked_func"]
    found = function(qkv, offsets(lengths), max_seqlen=1024, dropout_p=0, softmax_scale=0.3)
    expected = reference(*qkv.unbind(1), [lengths] * 2, lambda *places: True, 0.3)
    assert_same_passes(found, expected, [qkv])


@pytest.mark.parametrize("queries", [2, 5, 7])
def test_a_batch(queries):
    q, kv = randoms((2, queries, 2, 8), (2, 5, 2, 2, 8))
    found = FUNCTIONS["flash_attn_kvpacked_func"](q, kv, causal=True)
    packed = q.flatten(0, 1), *kv.flatten(0, 1).unbind(1), [[queries] * 2, [5] * 2]
    expected = reference(*packed, lambda i, j, shift: j <= i + shift)
    assert_same_passes(found, expected.view(q.shape), [q, kv])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(real_device, dtype):
    qkv = randoms((9, 3, 2, 8))[0].detach().to(dtype)
    function = FUNCTIONS["flash_attn_varlen_qkvpacked_func"]
    found = function(qkv.to(real_device), offsets([6, 3], real_device), 6)
    expected = reference(*qkv.double().unbind(1), [[6, 3]] * 2, lambda *places: True)
    assert found.dtype == dtype and (found.cpu().double() - expected).abs().max() < 0.02


def test_nothing_waits_for_the_gpu(fake_gpu):
    qkv, starts = torch.ones(9, 3, 2, 8).cuda().requires_grad_(), offsets([5, 1, 3], "cuda")
    before = fake_gpu.waits
    FUNCTIONS["flash_attn_varlen_qkvpacked_func"](qkv, starts, 5, causal=True).sum().backward()
    assert fake_gpu.waits == before


def test_dropout_keeps_the_mean():
    torch.manual_seed(0)
    found = FUNCTIONS["flash_attn_qkvpacked_func"](torch.ones(8, 64, 3, 2, 8), 0.5)
    assert abs(found.mean() - 1) < 0.02 and found.std() > 0.05


def test_padding_is_taken_off_and_put_back():
    values, mask = torch.arange(1.0, 13).view(2, 3, 2), torch.tensor([[1, 0, 1], [0, 0, 1]])
    rows, indices, starts, longest = PADDING["unpad_input"](values, mask)
    assert (indices.tolist(), starts.tolist(), longest) == ([0, 2, 5], [0, 2, 3], 2)
    assert starts.dtype == torch.int32
    assert PADDING["pad_input"](rows, indices, 2, 3).equal(values * mask[..., None])


@pytest.mark.parametrize("lengths, longest", [([4, 2], 3), ([2, 3], 3), ([7, -1], 9)])
def test_offsets_that_do_not_fit_are_refused(lengths, longest):
    with pytest.raises(ValueError, match="cu_seqlens"):
        FUNCTIONS["flash_attn_varlen_qkvpacked_func"](
            torch.ones(6, 3, 1, 8), offsets(lengths), longest
        )


@pytest.mark.parametrize("option", ["softcap", "alibi_slopes", "return_attn_probs"])
def test_an_option_that_we_lack_is_refused(option):
    with pytest.raises(MissingOpError, match=option):
        FUNCTIONS["flash_attn_qkvpacked_func"](torch.ones(1, 2, 3, 1, 8), **{option: 1})


def test_it_comes_with_any_target():
    with mmvoxel.replace_ops("torch_scatter"):
        assert importlib.import_module("flash_attn.bert_padding").unpad_input
    assert not importlib.util.find_spec("flash_attn")


def test_an_installed_version_2_gets_the_names_of_1():
    module = ModuleType("flash_attn_interface")
    restore_unpadded_functions.function(module)
    found = module.flash_attn_unpadded_qkvpacked_func(torch.ones(2, 3, 1, 8), offsets([2]), 2, 0.0)
    assert found.equal(torch.ones(2, 1, 8))

"""Without gradients an encoder runs from prepared calls, which no one must be able to tell."""

import copy
import pickle

import pytest
import torch
from torch import nn

from mmvoxel import SparseEncoder
from support import assert_same, trained_looking

STAGES = dict(encoder_channels=((8, 12), (12,)), encoder_paddings=((1, 1), (1,)))


def _encoder(**options):
    options = {"block_type": "basicblock", **STAGES, **options}
    return trained_looking(
        SparseEncoder(5, [9, 8, 7], base_channels=8, output_channels=6, **options)
    )


def _check(encoder, device="cpu"):
    """Returns the map, and whether it came without a call to any module."""
    generator = torch.Generator().manual_seed(0)
    coors = (torch.rand(2, 9, 8, 7, generator=generator) < 0.2).nonzero().to(device)
    features = torch.randn(len(coors), 10, generator=generator).to(device)[:, ::2]
    calls, sequence = [], type(encoder.encoder_layers)
    forward = sequence.forward
    with pytest.MonkeyPatch.context() as patch, torch.no_grad():
        patch.setattr(sequence, "forward", lambda *given: calls.append(1) or forward(*given))
        found = encoder(features, coors, 2)
    assert_same(found, encoder(features, coors, 2))
    return found, not calls


@pytest.mark.parametrize("block_type", ["basicblock", "conv_module"])
def test_prepared_calls_give_the_modules_result(real_device, block_type):
    found, was_prepared = _check(_encoder(block_type=block_type).to(real_device), real_device)
    assert found.any() and was_prepared


def _block(encoder):
    return encoder.encoder_layers[0][0]


def _replace_data(encoder, view):
    weight = _block(encoder).conv1.weight
    weight.data = view(weight.data)


CHANGES = {
    "values in place": (True, lambda e: e.conv_out[0].weight.data.mul_(2)),
    "a weight's data": (
        True,
        lambda e: setattr(e.conv_out[0].weight, "data", -e.conv_out[0].weight.data),
    ),
    "a permuted weight": (False, lambda e: _replace_data(e, lambda x: x.transpose(0, 1))),
    "one layer's dilation": (True, lambda e: setattr(_block(e).conv1, "dilation", [2, 1, 2])),
    "a buffer": (True, lambda e: setattr(_block(e).bn1, "running_var", torch.full([8], 9.0))),
    "eps": (True, lambda e: setattr(_block(e).bn2, "eps", 1.0)),
    "the dtype": (True, lambda e: e.half()),
    "one layer's dtype": (False, lambda e: e.conv_out.double()),
    "a bias": (False, lambda e: setattr(e.conv_out[0], "bias", nn.Parameter(torch.ones(6)))),
    "a norm in training": (False, lambda e: _block(e).bn1.train()),
    "an activation": (False, lambda e: setattr(_block(e), "relu", nn.Tanh())),
    "a whole part": (False, lambda e: setattr(e, "conv_out", _encoder().conv_out)),
    "a hook": (False, lambda e: _block(e).register_forward_hook(lambda _, x, y: y + y)),
    "a forward": (False, lambda e: setattr(_block(e), "forward", lambda x: x)),
}


if hasattr(torch, "_neg_view"):
    CHANGES["a negated weight"] = False, lambda e: _replace_data(e, torch._neg_view)


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_the_first_call_takes_effect(change):
    encoder, (stays_prepared, apply) = _encoder(), CHANGES[change]
    before, _ = _check(encoder)
    apply(encoder)
    after, was_prepared = _check(encoder)
    assert was_prepared == stays_prepared and not torch.equal(after.double(), before.double())


@pytest.mark.parametrize("hold", [nn.Module.register_buffer, setattr])
def test_a_weight_that_is_no_parameter_can_be_replaced(hold):
    encoder, found = _encoder(), []
    conv, weight = encoder.conv_out[0], encoder.conv_out[0].weight.detach()
    del conv.weight
    for each in (weight, -weight):
        hold(conv, "weight", each)
        found.append(_check(encoder)[0])
    assert not torch.equal(*found)


@pytest.mark.parametrize(
    "options", [dict(order=("norm", "act", "conv")), dict(norm_cfg=dict(type="LN"))]
)
def test_an_encoder_that_cannot_be_fused_calls_its_modules(options):
    assert not _check(_encoder(**options))[1]


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]
)
def test_a_copy_uses_its_own_weights(duplicate):
    encoder = _encoder()
    before, _ = _check(encoder)
    twin = duplicate(encoder)
    encoder.conv_out[0].weight.data.zero_()
    found, was_prepared = _check(twin)
    assert was_prepared and torch.equal(found, before)

"""The decoder's quick paths give what torch's plain layers do."""

import pytest
import torch
from torch import nn

from mmvoxel.maps import decoder, plain_layers


def _with_gradients(layer, x):
    x = x.clone().requires_grad_()
    y = layer(x)
    return y, *torch.autograd.grad(y.sin().sum(), [x, *layer.parameters()])


@pytest.mark.parametrize("shape", [(70, 24), (3, 5, 7, 24), (1, 24)])
@pytest.mark.parametrize("bias", [True, False])
def test_the_native_product_is_torchs(monkeypatch, shape, bias):
    monkeypatch.setattr(plain_layers, "LEAST_PRODUCTS", 0)
    torch.manual_seed(0)
    ours = nn.Sequential(plain_layers.Linear(24, 37, bias), plain_layers.ReLU())
    plain = nn.Sequential(nn.Linear(24, 37, bias), nn.ReLU())
    plain.load_state_dict(ours.state_dict())
    x = torch.randn(shape[::-1]).permute(*reversed(range(len(shape))))
    for found, expected in zip(_with_gradients(ours, x), _with_gradients(plain, x)):
        assert found.shape == expected.shape and torch.allclose(found, expected, atol=1e-4)


def test_dropout_in_place_passes_the_gradient_of_what_it_keeps():
    torch.manual_seed(0)
    x = torch.ones(200, 50, requires_grad=True)
    kept = plain_layers.Dropout(0.2)(x * 1)
    kept.sum().backward()
    assert kept.unique().tolist() == [0, 1.25] and torch.equal(x.grad, kept)
    assert kept.mean().item() == pytest.approx(1, abs=0.02)
    assert plain_layers.Dropout(0.2).eval()(x) is x


def test_sampling_first_gives_what_projecting_first_does(monkeypatch):
    torch.manual_seed(0)
    attention = decoder.DeformableAttention(32, 4, 3).eval()
    for parameter in attention.parameters():
        nn.init.normal_(parameter, std=0.3)
    # Some spots are off the map, where the projection's bias must not count.
    given = torch.randn(2, 3, 4, 32), torch.rand(2, 3, 4, 2) * 1.4 - 0.2, torch.randn(2, 9, 12, 32)
    with monkeypatch.context() as patch:
        patch.setattr(attention, "_project_first", None)
        sampled = attention(*given)
    monkeypatch.setattr(attention, "_sample_first", None)
    assert torch.allclose(sampled, attention.train()(*given), atol=1e-5)

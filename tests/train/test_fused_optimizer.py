import copy

import pytest
import torch

from mmvoxel.train.fused_optimizer import FUSES_ON_EVERY_DEVICE, fuse


def _step(layer, optimizer):
    optimizer.zero_grad()
    layer(torch.linspace(-1, 2, 75).view(1, 3, 5, 5)).square().sum().backward()
    optimizer.step()


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
def test_a_run_resumes_with_the_same_updates_though_its_weights_lie_otherwise(kind):
    layer = torch.nn.Conv2d(3, 4, 3)
    plain = kind(layer.parameters(), lr=0.1, weight_decay=0.1)
    _step(layer, plain)
    twin = copy.deepcopy(layer).to(memory_format=torch.channels_last)
    fused = kind(twin.parameters())
    fused.load_state_dict(copy.deepcopy(plain.state_dict()))
    fuse(fused)
    assert bool(fused.param_groups[0]["fused"]) == FUSES_ON_EVERY_DEVICE
    for _ in range(3):
        _step(layer, plain)
        _step(twin, fused)
    assert torch.allclose(twin.weight, layer.weight, atol=1e-5)


@pytest.mark.skipif(not FUSES_ON_EVERY_DEVICE, reason="needs torch 2.4")
@pytest.mark.parametrize("chosen", [{"fused": False}, {"foreach": True}, {"foreach": False}])
def test_a_configs_own_choice_stays(chosen):
    optimizer = torch.optim.AdamW(torch.nn.Linear(2, 2).parameters(), **chosen)
    fuse(optimizer)
    assert not optimizer.param_groups[0]["fused"]

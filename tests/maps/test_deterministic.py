import torch

from map_models import scene, tiny_model
from mmvoxel.ops.sampling import resize
from support import assert_close, assert_same


def _with_gradients(function, *inputs):
    output = function(*inputs)
    torch.manual_seed(1)
    return [output, *torch.autograd.grad(output, inputs, torch.randn(output.shape))]


def test_the_deterministic_resizing_gives_torchs_values_and_gradients(request):
    maps = torch.randn(2, 3, 5, 7, requires_grad=True)
    expected = _with_gradients(lambda maps: resize(maps, (11, 4)), maps)
    request.getfixturevalue("deterministic")
    for ours, theirs in zip(_with_gradients(lambda maps: resize(maps, (11, 4)), maps), expected):
        assert_close(ours, theirs)


def test_a_step_runs_in_deterministic_mode_and_repeats(real_device, deterministic):
    model, gradients = tiny_model().to(real_device), []
    for _ in range(2):
        loss = sum(model([scene(0), scene(3)]).values())
        gradients.append(torch.autograd.grad(loss, list(model.parameters())))
    assert_same(*gradients)

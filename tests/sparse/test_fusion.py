import pytest
import torch
from torch import nn

from mmvoxel import sparse
from mmvoxel.sparse.fusion import conv_norm_act
from sparse_cases import random_input
from support import assert_close, trained_looking


def _parts(device="cpu", channels=12, bias=True):
    parts = [sparse.SubMConv3d(5, channels, 3, bias=bias), nn.BatchNorm1d(channels), nn.ReLU()]
    return list(trained_looking(nn.ModuleList(parts)).to(device))


def _one_by_one(x, conv, norm, act, residual=0):
    return act(norm(conv(x).features) + residual)


@pytest.fixture
def norm_calls(monkeypatch):
    calls, batch_norm = [], nn.functional.batch_norm
    monkeypatch.setattr(nn.functional, "batch_norm", lambda *a: calls.append(1) or batch_norm(*a))
    return calls


@pytest.mark.parametrize("channels, bias, repeats", [(12, True, 0), (7, False, 0), (12, True, 9)])
def test_the_fused_kernel_gives_the_modules_result_and_gradients(
    device, norm_calls, channels, bias, repeats
):
    parts = _parts(device, channels, bias)
    x = random_input(parts[0], device=device, repeats=repeats)
    residual = torch.randn(len(x.indices), channels).to(device).requires_grad_()
    fused = conv_norm_act(x, *parts, residual).features
    assert not norm_calls
    results = fused, _one_by_one(x, *parts, residual)
    assert_close(*results)
    leaves = [x.features, residual, *(each for part in parts for each in part.parameters())]
    upstream = torch.randn_like(fused)
    for ours, theirs in zip(*(torch.autograd.grad(y, leaves, upstream) for y in results)):
        assert_close(ours, theirs)


def test_the_fused_kernels_second_derivative():
    parts = [part.double() for part in _parts()]
    x, found = random_input(parts[0], dtype=torch.float64), []
    leaves = [x.features, *(each for part in parts for each in part.parameters())]
    for y in (conv_norm_act(x, *parts).features, _one_by_one(x, *parts)):
        first = torch.autograd.grad(y.square().sum(), leaves, create_graph=True)
        found.append(torch.autograd.grad(sum(each.square().sum() for each in first), leaves))
    for ours, theirs in zip(*found):
        assert_close(ours, theirs, 1e-9)


@pytest.mark.parametrize(
    "dtype, centre, variance", [(torch.bfloat16, 20, 1.0), (torch.float16, 1000, 1e4)], ids=str
)
def test_half_precision_gradients_are_as_good_as_unfused(dtype, centre, variance):
    conv, norm = sparse.SubMConv3d(5, 4, 1, bias=False), nn.BatchNorm1d(4).eval()
    x = random_input(conv)
    x.features = (x.features.detach() + centre).to(dtype)
    conv.to(dtype).float()
    norm.running_mean.copy_(conv(x).features.detach().mean(0))
    norm.running_var.fill_(variance)
    upstream = torch.rand(len(x.indices), 4).add(0.5).to(dtype)
    leaves = conv.weight, norm.weight, norm.bias
    expected = torch.autograd.grad(norm(conv(x).features), leaves, upstream.float())
    found = torch.autograd.grad(conv_norm_act(x, conv.to(dtype), norm).features, leaves, upstream)
    for ours, right in zip(found, expected):
        assert_close(ours, right, 0.05)


def test_nan_passes_the_fused_relu(device):
    parts = _parts(device)
    x = random_input(parts[0], device=device)
    x.features.data[3] = float("nan")
    found = sparse.SparseSequential(*parts)(x).features.isnan()
    assert found.any() and torch.equal(found, _one_by_one(x, *parts).isnan())


@pytest.mark.parametrize("watched", range(3))
@pytest.mark.parametrize(
    "how", ["forward_hook", "forward_pre_hook", "full_backward_hook", "forward"]
)
def test_a_watched_module_is_called(watched, how):
    parts, calls = _parts(), []
    module, x = parts[watched], random_input(parts[0])
    if (watched, how) == (0, "full_backward_hook"):
        how = "forward_hook"  # torch has no backward hooks for what is not a tensor
    if how == "forward":
        forward = module.forward
        module.forward = lambda value: calls.append(1) or forward(value)
    else:
        getattr(module, f"register_{how}")(lambda *_: calls.append(1))
    output = sparse.SparseSequential(*parts)(x).features
    output.sum().backward()
    assert calls == [1]
    assert_close(output, _one_by_one(x, *parts))


def test_a_hook_on_all_modules_sees_each():
    parts, seen = _parts(), []
    handle = nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module))
    try:
        sparse.SparseSequential(*parts)(random_input(parts[0]))
    finally:
        handle.remove()
    assert seen[:3] == parts


@pytest.mark.parametrize("options", [dict(affine=False), dict(track_running_stats=False)])
def test_a_norm_without_all_four_vectors_is_called(options):
    parts = _parts()
    parts[1], x = nn.BatchNorm1d(12, **options).eval(), random_input(parts[0])
    assert_close(sparse.SparseSequential(*parts)(x).features, _one_by_one(x, *parts))


def test_values_changed_through_data_take_effect(device):
    net, other = (sparse.SparseSequential(*_parts(device)) for _ in range(2))
    x = random_input(net[0], device=device)
    net(x)
    for own, new in zip(net.state_dict(keep_vars=True).values(), other.state_dict().values()):
        own.data.copy_(new)
    assert_close(net(x).features, _one_by_one(x, *other))

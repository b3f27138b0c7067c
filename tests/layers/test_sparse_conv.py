import pytest
import torch
from torch.nn import functional as F

from mmvoxel.sparse.conv import SparseConv3d, SparseTensor, SubMConv3d
from support import assert_close, assert_same

SHAPE = (7, 12, 9)
CONVOLUTIONS = {
    "submanifold": lambda: SubMConv3d(5, 16),
    "submanifold, wide": lambda: SubMConv3d(19, 112, (1, 3, 5)),
    "halving": lambda: SparseConv3d(16, 33, 3, 2, 1),
    "halving, lopsided": lambda: SparseConv3d(3, 7, 3, 2, (0, 1, 1)),
    "along z": lambda: SparseConv3d(8, 64, (3, 1, 1), (2, 1, 1)),
    "even kernel": lambda: SparseConv3d(4, 4, 2, (1, 2, 3), 1),
}


def random_input(channels, density=0.25, dtype=torch.float32, device="cpu"):
    sites = (torch.rand(2, *SHAPE) < density).nonzero().int()
    sites = sites[torch.randperm(len(sites))].contiguous().to(device)
    features = torch.randn(len(sites), channels, dtype=dtype).to(device).requires_grad_()
    return SparseTensor(features, sites, SHAPE, 2)


@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("density", [0, 0.02, 0.4])
def test_values_sites_and_gradients_match_dense_conv3d(device, name, dtype, density):
    conv = CONVOLUTIONS[name]().to(device, dtype)
    x = random_input(conv.weight.shape[3], density, dtype, device)
    output, window = conv(x), dict(stride=conv.stride, padding=conv.padding)
    dense = F.conv3d(x.dense().double(), conv.weight.permute(4, 3, 0, 1, 2).double(), **window)
    active = x.with_features(x.features.new_ones(len(x.sites), 1)).dense()
    if not isinstance(conv, SubMConv3d):
        active = F.conv3d(active, active.new_ones(1, 1, *conv.kernel_size), **window) > 0.5
    assert sorted(output.sites.tolist()) == active[:, 0].nonzero().tolist()
    results = output.dense(), dense * active
    assert_close(*results)
    upstream = torch.randn_like(dense)
    gradients = [
        torch.autograd.grad((y * upstream).sum(), (x.features, conv.weight)) for y in results
    ]
    for ours, theirs in zip(*gradients):
        assert_close(ours, theirs)


def test_the_cpu_kernel_gives_one_result_on_any_threads_and_instruction_set(threads, monkeypatch):
    conv, x, results = SubMConv3d(19, 112), random_input(19, 0.6), []
    for count, simd in [(1, "portable"), (2, "avx2"), (7, "avx512")]:
        threads(count)
        monkeypatch.setenv("MMVOXEL_SIMD", simd)
        y = conv(x).features
        results.append([y, *torch.autograd.grad(y, (x.features, conv.weight), y.detach())])
    assert_same(results[0], results[1])
    assert_same(results[0], results[2])

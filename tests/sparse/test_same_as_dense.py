import pytest
import torch

from mmvoxel import sparse
from sparse_cases import BEYOND_SPCONV, LAYERS, dense_layer, densely, random_input, rows_of
from support import assert_close, assert_same

ALL = {**LAYERS, **BEYOND_SPCONV}


def _check_cells(layer, x, output, first):
    if layer.subm or layer.inverse or getattr(layer, "conv1x1", False):
        source = first if layer.inverse else x
        assert_same(output.indices, source.indices)
        assert output.spatial_shape == source.spatial_shape
        return
    present = densely(x, torch.ones(len(x.indices), 1))
    ones = present.new_ones(1, *layer.kernel_size, 1)
    covered = dense_layer(layer, present, ones, shape=output.spatial_shape)[:, 0] > 0.5
    assert list(covered.shape[1:]) == output.spatial_shape
    assert output.indices.tolist() == covered.nonzero().tolist()  # so they are sorted too


def _check_against_dense(name, device, dtype, tolerance=1e-5, **options):
    layers = [layer.to(device, dtype) for layer in ALL[name](sparse)]
    x = first = random_input(layers[0], dtype=dtype, device=device, **options)
    expected = x.features
    for layer in layers:
        output, undone = layer(x), layers[0] if layer.inverse else None
        _check_cells(layer, x, output, first)
        volume = dense_layer(layer, densely(x, expected), undone=undone, shape=output.spatial_shape)
        bias = getattr(layer, "bias", None)
        x, expected = output, rows_of(volume, output) + (0 if bias is None else bias.cpu().double())
    assert x.features.dtype == dtype
    assert_close(x.features, expected, tolerance)
    upstream = torch.randn_like(expected)
    leaves = [first.features, *(each for layer in layers for each in layer.parameters())]
    gradients = [
        torch.autograd.grad((y.cpu().double() * upstream).sum(), leaves)
        for y in (x.features, expected)
    ]
    for ours, theirs in zip(*gradients):
        assert_close(ours, theirs, tolerance)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("density", [0, 0.02, 0.3])
def test_cells_values_and_gradients(device, name, density):
    _check_against_dense(name, device, torch.float32, density=density)


@pytest.mark.parametrize("name", ["subm, flat and wide", "halving", "inverse", "transposed, 2d"])
@pytest.mark.parametrize(
    "dtype, tolerance",
    [(torch.float64, 1e-12), (torch.float16, 2e-3), (torch.bfloat16, 2e-2)],
    ids=str,
)
def test_the_other_types(device, name, dtype, tolerance):
    _check_against_dense(name, device, dtype, tolerance)


@pytest.mark.parametrize("name", ["halving", "transposed", "inverse", "2d"])
def test_rows_that_share_a_cell_add_up(device, name):
    _check_against_dense(name, device, torch.float32, repeats=30)


@pytest.mark.parametrize("name", ["subm, 2d", "inverse, 2d", "pool, 2d and dilated"])
def test_second_derivatives(device, name):
    net = sparse.SparseSequential(*ALL[name](sparse)).to(device, torch.float64)
    x = random_input(net[0], dtype=torch.float64, device=device)
    leaves = [x.features, *net.parameters()]
    directions = [torch.randn_like(leaf) for leaf in leaves]

    def slope():
        gradients = torch.autograd.grad(net(x).features.pow(3).sum(), leaves, create_graph=True)
        return sum((each * direction).sum() for each, direction in zip(gradients, directions))

    def slope_after(step):
        for leaf, direction in zip(leaves, directions):
            leaf.data += step * direction
        return slope().item()

    found = sum((a * b).sum() for a, b in zip(torch.autograd.grad(slope(), leaves), directions))
    assert found.item() == pytest.approx((slope_after(1e-7) - slope_after(-2e-7)) / 2e-7, rel=1e-4)


def test_a_grid_too_large_for_32_bit_keys_sorts_its_outputs(device):
    indices = torch.cat([torch.randint(3, (500, 1)), torch.randint(2**20, (500, 3))], 1)
    x = sparse.SparseConvTensor(
        torch.ones(500, 1, device=device), indices.to(device), [2**20] * 3, 3
    )
    halved = sorted({(sample, *(c // 2 for c in cell)) for sample, *cell in indices.tolist()})
    assert list(map(tuple, sparse.SparseMaxPool3d(2)(x).indices.tolist())) == halved


def test_the_cpu_kernel_gives_one_result_on_any_threads_and_instruction_set(threads, monkeypatch):
    conv, results = sparse.SubMConv3d(19, 150, 3), []
    x = random_input(conv, 0.6)
    for count, simd in [(1, "portable"), (2, "avx2"), (7, "avx512")]:
        threads(count)
        monkeypatch.setenv("MMVOXEL_SIMD", simd)
        y = conv(x).features
        results.append([y, *torch.autograd.grad(y, (x.features, conv.weight), y.detach())])
    assert_same(results[0], results[1])
    assert_same(results[0], results[2])


@pytest.mark.parametrize("spoiled", [None, "weight", "input"])
def test_skipping_a_relus_zeros_on_the_cpu_changes_no_bit(monkeypatch, spoiled):
    conv, results = sparse.SubMConv3d(128, 192, (3, 3, 1)), []
    x = random_input(conv)
    x.features = x.features.detach().relu()
    x.features[:2] = torch.tensor([[0.0], [1]])  # a row with no value, and one with all
    if spoiled:
        (conv.weight if spoiled == "weight" else x.features).data.view(-1)[999] = float("nan")
    for simd in ("portable", "avx2"):
        monkeypatch.setenv("MMVOXEL_SIMD", simd)
        results.append(conv(x).features)
    assert_same(*results)
    assert bool(results[0].detach().isnan().any()) == bool(spoiled)


def test_every_run_gives_the_same_bits(device):
    net = sparse.SparseSequential(*ALL["inverse"](sparse)).to(device)
    x, results = random_input(net[0], 0.6, device=device), []
    for _ in range(2):
        y = net(x).features
        results.append([y, *torch.autograd.grad(y, [x.features, *net.parameters()], y.detach())])
    assert_same(*results)

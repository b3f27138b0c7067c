"""The CUDA kernels on the layers that MapTR's encoder makes of a real or simulated cloud."""

import pytest
import torch
from benchmarks.contenders import MAPTR_ENCODER
from benchmarks.workloads import WORKLOADS

from mmvoxel import LidarBranch, SparseEncoder, ops
from mmvoxel.ops.convolution import convolve
from mmvoxel.ops.neighbours import find_neighbours
from mmvoxel.ops.rows import gather_rows
from support import GRID, MAPTR_LIDAR_ENCODER, assert_close

pytestmark = pytest.mark.slow
LAYERS = [
    ("subm1", 5, 16),
    ("subm1", 16, 16),
    ("spconv2", 16, 32),
    ("subm2", 32, 32),
    ("subm3", 64, 64),
    ("spconv4", 64, 128),
    ("subm4", 128, 128),
    ("spconv_down2", 128, 128),
]
# The dtype, and the most that rounding changes a result and a product, as shares of each.
PRECISIONS = {
    "float16": (torch.float16, 2**-11, 0),
    "bfloat16": (torch.bfloat16, 2**-8, 0),
    "tf32": (torch.float32, 0, 2**-10),
    "float32": (torch.float32, 0, 0),
}


def _crop(half_width):
    recording = WORKLOADS["maptr"].recording
    points = recording.load() if recording.is_present else recording.simulate()
    return points[((points[:, :2] - torch.tensor([6, 8])).abs() < half_width).all(1)]


def _tables(key, device):
    windows = SparseEncoder(**MAPTR_ENCODER)._windows_by_key()
    coors = ops.mean_voxelize([_crop(4).to(device)], GRID).coors
    found = find_neighbours(coors, 1, MAPTR_ENCODER["sparse_shape"], tuple(windows.values()))
    return dict(zip(windows, found))[key].kernel_map


def _three_products(features, weights, upstream, tables):
    leaves = [each.detach().requires_grad_() for each in (features, weights)]
    outputs = convolve(*leaves, tables)
    return [
        each.cpu().double() for each in (outputs, *torch.autograd.grad(outputs, leaves, upstream))
    ]


@pytest.fixture(autouse=True)
def _tf32_only_where_it_is_asked_for(request, allow_tf32):
    allow_tf32("tf32" in request.node.name)


def _check_against_float64(key, in_channels, out_channels, precision):
    dtype, of_result, of_product = PRECISIONS[precision]
    on_cpu = _tables(key, "cpu")
    (outputs, taps), inputs = on_cpu.table.shape, len(on_cpu.inverse)
    shapes = (inputs, in_channels), (taps, in_channels, out_channels), (outputs, out_channels)
    operands = [torch.randn(shape).to(dtype) for shape in shapes]
    exact = _three_products(*(each.double() for each in operands), on_cpu)
    sizes = _three_products(*(each.double().abs() for each in operands), on_cpu)
    found = _three_products(*(each.cuda() for each in operands), _tables(key, "cuda"))
    for ours, right, size in zip(found, exact, sizes):
        allowed = of_result * right.abs() + (of_product + 4e-6) * size + 2**-24
        assert ((ours - right).abs() <= allowed).all()
        if of_product:  # rounded, and not cut off, which would shrink every sum
            assert abs(((ours - right) * right).sum() / right.square().sum()) < 1e-4


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("key, in_channels, out_channels", LAYERS)
def test_each_product_is_float64s_within_rounding(gpu, key, in_channels, out_channels, precision):
    before = gpu and gpu.library.mmv_device_mmas()
    _check_against_float64(key, in_channels, out_channels, precision)
    assert not gpu or (gpu.library.mmv_device_mmas() > before) == (precision != "float32")


@pytest.mark.parametrize("precision", PRECISIONS)
def test_wide_tiles(fake_gpu, precision):
    fake_gpu.library.mmv_emulate(2, True)
    _check_against_float64("subm4", 128, 128, precision)


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    "key, width", [("subm1", 16), ("subm2", 32), ("subm3", 64), ("subm4", 128)]
)
def test_a_gpu_without_tensor_cores(fake_gpu, key, width, precision):
    fake_gpu.library.mmv_emulate(2, False)
    before = fake_gpu.library.mmv_device_mmas()
    _check_against_float64(key, width, width, precision)
    assert fake_gpu.library.mmv_device_mmas() == before


def test_ordered_tiles_skip_the_taps_that_they_lack(fake_gpu):
    tables, counts = _tables("spconv2", "cuda").inverted(), []
    features = torch.ones(len(tables.inverse), 32, dtype=torch.float16, device="cuda")
    full = tables._replace(table=tables.table.clamp(min=0))
    for each in (full, tables._replace(order=None), tables):
        before = fake_gpu.library.mmv_device_mmas()
        convolve(features, features.new_ones(27, 32, 16), each)
        counts.append(fake_gpu.library.mmv_device_mmas() - before)
    assert sorted(tables.order.tolist()) == list(range(len(tables.table)))
    assert counts[0] >= counts[1] > 2 * counts[2]


@pytest.mark.parametrize(
    "dtype, tolerance", [(torch.float32, 2e-3), (torch.float64, 1e-9)], ids=str
)
def test_a_training_step_of_maptrs_branch_is_the_cpus(gpu, dtype, tolerance):
    clouds, results = [_crop(2.5).to(dtype), _crop(1).to(dtype)], []
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        branch = LidarBranch(**MAPTR_LIDAR_ENCODER).to(device, dtype)
        bev = branch([each.to(device) for each in clouds])
        loss = (bev - torch.rand(bev.shape).to(bev)).square().sum()
        loss.backward()
        results.append([loss, bev, *(parameter.grad for parameter in branch.parameters())])
    for on_cpu, on_gpu in zip(*results):
        assert_close(on_gpu, on_cpu, tolerance)


def test_a_gpu_without_tf32_rounds_no_weight(fake_gpu, allow_tf32):
    fake_gpu.library.mmv_emulate(2, False)
    allow_tf32(True)
    _check_against_float64("subm2", 32, 32, "float32")


@pytest.mark.gpu
def test_an_output_of_more_than_2_to_the_32_values():
    if torch.cuda.get_device_properties(0).total_memory < 20e9:
        pytest.skip("needs 20 GB on the GPU")
    rows = torch.arange(2**16 + 3, dtype=torch.int32, device="cuda")[:, None] % 7
    values = torch.randn(7, 2**16, device="cuda").half()
    found = gather_rows(values, rows, None, None)
    assert torch.equal(found[-9:], values[rows[-9:, 0].long()])
    assert torch.equal(found[:, -1], values[rows[:, 0].long(), -1])

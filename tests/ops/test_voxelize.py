import warnings

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from mmvoxel import VoxelGrid, ops
from mmvoxel._native import abi
from mmvoxel.ops import reference
from mmvoxel.ops.grid import unpack
from op_case import OpCase, floats
from support import (
    DTYPES,
    GRID,
    GRID_XYZ,
    OFF_CENTRE,
    OUTSIDE,
    A,
    B,
    C,
    assert_same,
    cloud,
    random_case,
)

pytestmark = pytest.mark.filterwarnings("ignore::mmvoxel.ops.MaxVoxelsWarning")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_random_clouds_give_the_reference_result(device, dtype):
    for seed in range(24):
        grid, points, *caps = random_case(seed)
        points = points.to(dtype)
        there = points.to(device)
        assert_same(ops.dynamic_voxelize(there, grid), reference.dynamic_voxelize(points, grid))
        assert_same(
            ops.hard_voxelize(there, grid, *caps), reference.hard_voxelize(points, grid, *caps)
        )
        caps = caps if seed % 3 else ()
        assert_same(
            ops.mean_voxelize(there, grid, *caps), reference.mean_voxelize(points, grid, *caps)
        )


@pytest.mark.parametrize("op", [ops.hard_voxelize, ops.mean_voxelize])
@pytest.mark.parametrize("samples", [1, 3, 70])
def test_a_batch_is_its_samples_in_a_row(device, op, samples):
    for seed in range(6):
        grid, points, *caps = random_case(seed)
        cuts = torch.randint(len(points) + 1, (samples - 1,)).sort()[0].tolist()
        clouds = list(points.to(device).tensor_split(cuts))
        alone = [op(each, grid, *caps) for each in clouds]
        numbered = [(f, F.pad(c, (1, 0), value=at), n) for at, (f, c, n) in enumerate(alone)]
        assert_same(op(clouds, grid, *caps), [torch.cat(column) for column in zip(*numbered)])
        cells = [
            F.pad(ops.dynamic_voxelize(c, grid), (1, 0), value=at) for at, c in enumerate(clouds)
        ]
        assert_same(ops.dynamic_voxelize(clouds, grid), torch.cat(cells))


@pytest.mark.parametrize("points", [(), (OUTSIDE,)], ids=["no point", "none in range"])
def test_an_empty_cloud_gives_empty_results(device, points):
    points = cloud(*points, device=device)
    assert [x.shape for x in ops.hard_voxelize(points, GRID, 10, 9)] == [(0, 10, 5), (0, 3), (0,)]
    assert [x.shape for x in ops.mean_voxelize([points], GRID)] == [(0, 5), (0, 4), (0,)]
    assert ops.dynamic_voxelize(points, GRID).tolist() == [[-1, -1, -1]] * len(points)


def test_cells_come_in_the_order_asked_for(device):
    point = cloud(OFF_CENTRE, device=device)
    assert ops.hard_voxelize(point, GRID_XYZ, 10, 9).coors.tolist() == [[250, 500, 25]]
    assert ops.hard_voxelize(point, GRID, 10, 9).coors.tolist() == [[25, 500, 250]]


def test_strided_input_is_read_like_its_copy(device):
    points = 4 * torch.randn(500, 5, device=device)
    for view in (points[:, :4], points[::2], points.t().contiguous().t(), points[1:]):
        expected = reference.hard_voxelize(view.cpu().clone(), GRID, 10, 999)
        assert_same(ops.hard_voxelize(view, GRID, 10, 999), expected)


def test_the_float_just_inside_the_edge_is_dropped_as_in_mmcv(device):
    x = float(np.nextafter(np.float32(15), np.float32(0)))
    points = cloud(*[(x, 0, 0)] * 20, device=device)
    assert (ops.dynamic_voxelize(points, GRID) == -1).all()
    assert len(ops.hard_voxelize(points, GRID, 10, 9).coors) == 0


def test_half_a_cell_rounds_up(device):
    grid = VoxelGrid([0.8, 1, 1], [-25, 0, 0, 25, 1, 1], "xyz")
    assert grid.grid_size == (63, 1, 1)
    assert ops.dynamic_voxelize(cloud((24.9, 0, 0), device=device), grid).tolist() == [[62, 0, 0]]


def test_no_point_of_a_large_cloud_is_skipped(device):
    points = torch.cat([cloud(OUTSIDE).expand(2_097_152, 5), cloud(OFF_CENTRE)]).to(device)
    assert ops.hard_voxelize(points, GRID_XYZ, 10, 9).coors.tolist() == [[250, 500, 25]]


def test_later_points_join_voxels_after_the_cap(device):
    _, coors, counts = ops.hard_voxelize(cloud(A, B, C, A, device=device), GRID_XYZ, 10, 2)
    assert coors[:, 0].tolist() == [150, 160]
    assert counts.tolist() == [2, 1]


def test_a_crowded_voxel_keeps_its_first_points(device):
    points = cloud(*[A] * 1000, device=device)
    assert ops.hard_voxelize(points, GRID, 10, 9).voxels[0, :, 3].tolist() == list(range(10))
    assert ops.mean_voxelize(points, GRID, 10).means[0, 3] == 4.5
    assert ops.mean_voxelize(points, GRID).means[0, 3] == 499.5


def test_memory_does_not_follow_the_grid_or_the_cap(device):
    grid = VoxelGrid([0.01] * 3, [-200, -200, -10, 200, 200, 10])
    points = cloud(A, B, C, OFF_CENTRE, device=device)
    assert ops.hard_voxelize(points, grid, 10, 2**31 - 1).num_points.tolist() == [1] * 4


def test_half_precision_sums_do_not_overflow(device):
    points = torch.tensor([[*A, 10_000]] * 10, dtype=torch.float16, device=device)
    assert ops.mean_voxelize(points, GRID, 10).means[0, 3].item() == 10_000


@pytest.mark.parametrize(
    "padded_op, op",
    [(ops.hard_voxelize_padded, ops.hard_voxelize), (ops.mean_voxelize_padded, ops.mean_voxelize)],
)
def test_the_padded_form_is_the_plain_one_and_then_padding(device, padded_op, op):
    for seed in range(8):
        grid, points, max_points, _ = random_case(seed)
        clouds = [points.to(device), points[:0].to(device), points[::3].to(device)]
        features, coors, counts, total = padded_op(clouds, grid, max_points, 40)
        assert (len(features), total.shape, total.device.type) == (120, (), device)
        assert_same(
            [x[:total] for x in (features, coors, counts)], op(clouds, grid, max_points, 40)
        )
        assert (features[total:] == 0).all() and (counts[total:] == 0).all()
        assert (coors[total:] == -1).all()


def test_the_cuda_path_waits_once_a_batch_and_never_when_padded(cuda_kernels_on_host):
    clouds, waits = [torch.randn(100, 4)] * 8, cuda_kernels_on_host.mmv_device_waits
    for call, expected in [
        (lambda: ops.hard_voxelize(clouds, GRID, 10, 999), 1),
        (lambda: ops.mean_voxelize(clouds, GRID), 1),
        (lambda: ops.dynamic_voxelize(clouds, GRID), 0),
        (lambda: ops.hard_voxelize_padded(clouds, GRID, 10, 99), 0),
        (lambda: ops.mean_voxelize_padded(clouds, GRID, None, 99), 0),
    ]:
        before = waits()
        call()
        assert waits() - before == expected


def test_assign_voxels_gives_each_point_its_row(device):
    rows, coors, counts = ops.assign_voxels(cloud(B, OUTSIDE, A, B, device=device), GRID_XYZ)
    assert rows.tolist() == [0, -1, 1, 0]
    assert coors[:, 0].tolist() == [160, 150]
    assert counts.tolist() == [2, 1]


def test_count_dropped_tells_the_causes_apart(device):
    points = cloud(A, A, A, B, C, C, OUTSIDE, (np.nan, 0, 0), OUTSIDE, device=device)
    assert ops.count_dropped([points, points[:1]], GRID, 2, 2)._asdict() == dict(
        kept=4,
        out_of_range=3,
        over_max_voxels=2,
        over_max_num_points=1,
        voxels_needed=3,
        points_needed=3,
    )


def test_max_voxels_warns_only_when_it_truncates(device):
    points = cloud(A, B, C, A, device=device)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ops.hard_voxelize(points, GRID, 1, 3)
        with pytest.raises(ops.MaxVoxelsWarning, match="max_voxels=2"):
            ops.hard_voxelize([points[:1], points], GRID, 1, 2)


SMALL = VoxelGrid([1, 1, 1], [-1, -1, -1, 1, 2, 1])


def _clouds(rows, dtype, gradient):
    return [floats(dtype, count, 4, gradient=gradient) for count in (rows, rows // 2)]


def _in_a_row(parts, batched):
    return torch.cat([F.pad(x, (1, 0), value=at) if batched else x for at, x in enumerate(parts)])


class TestVoxelize(OpCase):
    op = "voxelize"

    def arguments(self, rows, dtype):
        for kind in (abi.MEMBER_POINTS, abi.MEAN_POINT):
            for padded in (False, True):
                yield _clouds(rows, dtype, True), *unpack(SMALL), True, 2, 5, kind, padded, True

    def reference(self, clouds, grid, zyx, batched, max_points, max_voxels, kind, padded, slots):
        one = reference.hard_voxelize if kind == abi.MEMBER_POINTS else reference.mean_voxelize
        features, coors, counts = zip(*(one(x, SMALL, max_points, max_voxels) for x in clouds))
        found = torch.cat(features), _in_a_row(coors, batched), torch.cat(counts)
        spare = padded * (max_voxels * len(clouds) - len(found[0]))
        return [
            torch.cat([x, x.new_full((spare, *x.shape[1:]), fill)])
            for x, fill in zip(found, (0, -1, 0))
        ]


class TestVoxelizePadded(TestVoxelize):
    op = "voxelize_padded"

    def arguments(self, rows, dtype):
        return ((*x[:-2], x[-1]) for x in super().arguments(rows, dtype) if x[-2])

    def reference(self, *arguments):
        return super().reference(*arguments, True)


class TestVoxelizeWithFlag(TestVoxelizePadded):
    op = "voxelize_with_flag"

    def reference(self, clouds, *options):
        most = max(len(reference.mean_voxelize(cloud, SMALL)[0]) for cloud in clouds)
        return [*super().reference(clouds, *options), None, None, torch.tensor(most > options[4])]


class TestReportInGraph(OpCase):
    op = "report_in_graph"
    dtypes = (torch.float32,)

    def arguments(self, rows, dtype):
        yield torch.randint(9, (rows, 4)).int(), torch.zeros(1).int(), 5

    def reference(self, coors, notices, max_voxels):
        return coors


class TestDynamicVoxelize(OpCase):
    op = "dynamic_voxelize"

    def arguments(self, rows, dtype):
        yield _clouds(rows, dtype, False), *unpack(SMALL), True
        yield _clouds(rows, dtype, False)[:1], *unpack(SMALL), False

    def reference(self, clouds, grid, zyx, batched):
        return _in_a_row([reference.dynamic_voxelize(x, SMALL) for x in clouds], batched)

import itertools

import pytest
import torch

from mmvoxel import VoxelGrid, ops
from mmvoxel._native.arguments import wide_dtype
from mmvoxel.ops import reference
from mmvoxel.ops.grid import unpack
from op_case import OpCase, floats, indices
from support import DTYPES, assert_close, assert_same

UNIT_GRID = VoxelGrid([1, 1, 1], [0, 0, 0, 5, 4, 3])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    "points, rows, channels", [(0, 3, 2), (5, 0, 2), (99, 19, 70), (989, 2, 3)]
)
def test_random_values_give_the_reference_result(device, dtype, points, rows, channels):
    values, voxels = (torch.randn(count, channels).to(dtype) for count in (points, rows))
    index, counts = torch.randint(-2, rows + 2, (points, 3)), torch.randint(4, (rows,))
    for op, arguments in [
        ("spvoxelize", (values, index[:, 0], counts)),
        ("spdevoxelize", (voxels, index[:99], torch.rand(points, 3)[:99])),
    ]:
        found = getattr(ops, op)(*(each.to(device) for each in arguments))
        assert_same(found, getattr(reference, op)(*arguments))


def test_the_gradient_of_spvoxelize_lands_on_each_points_own_row(device):
    values = torch.ones(4, 1, device=device, requires_grad=True)
    index, counts = values.new_tensor([1, 0, 1, -1]).int(), values.new_tensor([1, 2]).int()
    ops.spvoxelize(values, index, counts).backward(values.new_tensor([[10], [100]]))
    assert values.grad.flatten().tolist() == [50, 10, 50, 0]


@pytest.mark.parametrize("align", ["center", "corner"])
@pytest.mark.parametrize("order", ["zyx", "xyz"])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_trilinear_weights_match_the_reference(device, align, order, dtype):
    grid = VoxelGrid(UNIT_GRID.voxel_size, UNIT_GRID.point_cloud_range, order)
    points = (torch.rand(60, 3) * 5 - 0.5).to(dtype)
    coors = ops.assign_voxels(points[:40], grid).coors
    neighbours, weights = ops.trilinear_weights(points.to(device), grid, coors.to(device), align)
    expected = reference.trilinear_weights(points, grid, coors, align)
    assert_same(neighbours, expected[0])
    assert_close(weights, expected[1])


def test_interpolating_voxel_centres_gives_back_each_samples_points(device):
    centres = torch.cartesian_prod(*(torch.arange(n) + 0.5 for n in (5.0, 4.0, 3.0))).to(device)
    index, coors, counts = ops.assign_voxels([centres, centres], UNIT_GRID)
    voxels = ops.spvoxelize(torch.cat([centres, -centres]), index, counts)
    points = 0.5 + 2 * torch.rand(30, 3, device=device)
    found = ops.spdevoxelize(voxels, *ops.trilinear_weights([points, points], UNIT_GRID, coors))
    assert_close(found, torch.cat([points, -points]))


class TestTrilinearWeights(OpCase):
    op = "trilinear_weights"

    def arguments(self, rows, dtype):
        coors = torch.ones(3, 4, 5).nonzero().int()[torch.randperm(60)[:rows]]
        for centred in (True, False):
            yield [(torch.rand(rows, 3) * 5 - 0.5).to(dtype)], *unpack(UNIT_GRID), coors, centred

    def reference(self, clouds, grid, zyx, coors, centred):
        align = "center" if centred else "corner"
        return reference.trilinear_weights(clouds[0], UNIT_GRID, coors, align)


def _taps(points, dtype):
    """An index into 5 rows, some of it outside them, with and without weights and counts."""
    index = indices(-1, 6, points, 3)
    return (index, floats(wide_dtype(dtype), points, 3), indices(0, 4, 5)), (index, None, None)


def _as_matrix(index, weights, counts, rows=5):
    """(points, rows): the map that gathering applies, and whose transpose scattering does."""
    matrix = torch.zeros(len(index), rows, dtype=torch.float64)
    for point, taps in enumerate(index.tolist()):
        for tap, row in enumerate(taps):
            if 0 <= row < rows and (counts is None or counts[row]):
                weight = 1 if weights is None else float(weights[point, tap])
                matrix[point, row] += weight / (1 if counts is None else int(counts[row]))
    return matrix


class TestGatherRows(OpCase):
    op = "gather_rows"

    def arguments(self, rows, dtype):
        widths = itertools.cycle([19, 8])
        return [(floats(dtype, 5, next(widths)), *taps) for taps in _taps(rows, dtype)]

    def reference(self, values, *taps):
        return (_as_matrix(*taps) @ values.double()).to(values.dtype)


class TestScatterRows(OpCase):
    op = "scatter_rows"

    def arguments(self, rows, dtype):
        return [(floats(dtype, rows, 19), *taps, 5) for taps in _taps(rows, dtype)]

    def reference(self, values, *taps):
        return (_as_matrix(*taps).t() @ values.double()).to(values.dtype)


class TestRowProducts(OpCase):
    op = "row_products"

    def arguments(self, rows, dtype):
        for index, _, counts in _taps(rows, dtype):
            yield floats(dtype, rows, 19), floats(dtype, 5, 19), index, counts

    def reference(self, by_point, by_row, index, counts):
        products = by_point.double() @ by_row.double().t()
        by_tap = [(_as_matrix(x[:, None], None, counts) * products).sum(1) for x in index.t()]
        return torch.stack(by_tap, 1).to(wide_dtype(by_row.dtype))

import pytest
import torch

from mmvoxel import ops
from mmvoxel.ops import reference
from op_case import OpCase, floats, indices
from support import DTYPES, assert_same

REDUCTIONS = ["sum", "mean", "max"]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_random_features_give_the_reference_result(device, dtype, reduce):
    for points, channels, columns, cells in [
        (0, 3, 3, 5),
        (1, 1, 1, 5),
        (99, 19, 3, 3),
        (989, 65, 1, 2),
        (400, 4, 4, 6),
        (200, 3, 5, 3),
        (150, 2, 8, 2),
        (60, 0, 2, 3),
    ]:
        feats = torch.randn(points, channels).to(dtype)
        coors = torch.randint(-1, cells, (points, columns), dtype=torch.int32)
        # Far cells need more than one sort key.
        for spread in (coors, coors * ((2**31 - 1) // cells)):
            found = ops.dynamic_scatter(feats.to(device), spread.to(device), reduce)
            assert_same(found, reference.dynamic_scatter(feats, spread, reduce))


@pytest.mark.parametrize("reduce, expected", [("mean", 2), ("max", 3), ("sum", 4)])
@pytest.mark.parametrize("rows", [2, 3], ids=["all in range", "with a dropped row"])
def test_the_first_voxel_is_kept(device, reduce, expected, rows):
    feats = torch.tensor([[1.0], [3.0], [99.0]], device=device)[:rows]
    coors = torch.tensor([[0, 0, 0], [0, 0, 0], [-1, -1, -1]], device=device)[:rows]
    reduced, cells = ops.dynamic_scatter(feats, coors, reduce)
    assert (reduced.tolist(), cells.tolist(), cells.dtype) == ([[expected]], [[0] * 3], torch.int64)


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("points, channels", [(100_000, 128), (50, 2048)])
def test_crowded_and_wide_input_works_both_ways(real_device, reduce, points, channels):
    feats = torch.full((points, channels), 2.0, device=real_device, requires_grad=True)
    reduced, _ = ops.dynamic_scatter(feats, feats.new_zeros(points, 3).int(), reduce)
    reduced.sum().backward()
    assert (reduced == (2 * points if reduce == "sum" else 2)).all()
    expected = torch.full_like(feats, {"sum": 1, "mean": 1 / points, "max": 0}[reduce])
    if reduce == "max":
        expected[0] = 1
    assert torch.allclose(feats.grad, expected)


def test_the_gradient_of_max_goes_to_the_lowest_tied_point(device):
    feats = torch.tensor([[9.0, 9], [1, 5], [3, 5], [3, 0]], device=device, requires_grad=True)
    coors = torch.tensor([[-1], [7], [7], [7]], device=device)
    ops.dynamic_scatter(feats, coors, "max").feats.sum().backward()
    assert feats.grad.tolist() == [[0, 0], [0, 1], [1, 0], [0, 0]]


def test_the_gradient_of_max_is_whole_when_taken_in_slices(real_device):
    feats = torch.randn(3000, 2048, device=real_device, requires_grad=True)
    coors = torch.arange(3000, device=real_device)[:, None]
    (ops.dynamic_scatter(feats, coors, "max").feats * feats.detach()).sum().backward()
    assert torch.equal(feats.grad, feats)


def test_max_passes_over_nan(device):
    nan, coors = float("nan"), torch.tensor([[0], [0], [0], [1]], device=device)
    feats = torch.tensor([[nan], [2], [nan], [nan]], device=device, requires_grad=True)
    maxima = ops.dynamic_scatter(feats, coors, "max").feats
    assert maxima.flatten().tolist() == [2, float("-inf")]
    assert torch.autograd.grad(maxima.sum(), feats)[0].flatten().tolist() == [0, 1, 0, 0]


def test_the_second_derivative_of_max(device):
    feats = torch.tensor([[1.0], [3]], device=device, requires_grad=True)
    maxima = ops.dynamic_scatter(feats, torch.zeros(2, 3, device=device).int(), "max").feats
    (slope,) = torch.autograd.grad(maxima.square().sum(), feats, create_graph=True)
    assert torch.autograd.grad(slope.square().sum(), feats)[0].flatten().tolist() == [0, 24]


class TestDynamicScatter(OpCase):
    op = "dynamic_scatter"

    def arguments(self, rows, dtype):
        for reduce in REDUCTIONS:
            yield floats(dtype, rows, 3), indices(-1, 3, rows, 2), reduce, True

    def reference(self, feats, coors, reduce, with_map):
        reduced, cells = reference.dynamic_scatter(feats, coors, reduce)
        is_member = (coors[:, None] == cells).all(2)  # (N, M)
        rows = (is_member * torch.arange(1, len(cells) + 1)).sum(1) - 1
        return reduced, cells, rows.int(), is_member.sum(0).int()


class TestMaxBackward(OpCase):
    op = "max_backward"

    def arguments(self, rows, dtype):
        feats, maxima = indices(0, 2, rows, 3).to(dtype), torch.ones(4, 3, dtype=dtype)
        yield floats(dtype, 4, 3), feats, maxima, indices(-1, 4, rows)

    def reference(self, gradient, feats, maxima, point_rows):
        by_point, unclaimed = torch.zeros_like(feats), torch.ones(maxima.shape, dtype=torch.bool)
        for point, row in enumerate(point_rows.tolist()):
            wins = unclaimed[row] & (feats[point] == maxima[row]) & (row >= 0)
            by_point[point, wins], unclaimed[row, wins] = gradient[row, wins], False
        return by_point

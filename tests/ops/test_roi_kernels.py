"""The records of the kernels that walk through each box's points, and that pool them."""

import cmath
import itertools
import math

import pytest
import torch

from box_cases import holds, some_boxes
from mmvoxel import ops
from mmvoxel._native import abi
from mmvoxel.ops.roi_pooling import starts_of
from mmvoxel.standins.extensions import point_pool, points_in_boxes
from op_case import KernelCase, OpCase, check_passes, floats, indices
from support import DTYPES, assert_close, assert_same

CENTRED = points_in_boxes.Convention(abi.CENTRED)


def _scene(rows, dtype):
    """Three samples, of which one has no points. The last has enough for the CPU's grid."""
    points, boxes = torch.randn(7 * rows, 3).to(dtype), some_boxes(rows // 4 + 2, dtype)
    offsets = torch.tensor([[0, rows, rows, len(points)], [0, 1, 2, len(boxes)]]).int()
    return points, offsets[0].clone(), boxes, offsets[1].clone()


def _held(points, point_offsets, boxes, box_offsets):
    """The rows in each box."""
    spans = [range(*point_offsets[s : s + 2]) for s in range(len(point_offsets) - 1)]
    samples, listed = torch.repeat_interleave(box_offsets.diff().long()), points.tolist()
    return [[row for row in spans[s] if holds(x, listed[row])] for x, s in zip(boxes, samples)]


def _alone(points, boxes):
    return points, torch.tensor([0, len(points)]), boxes, torch.tensor([0, len(boxes)])


def _place(box, point):
    x, y, z = (point.double() - box[:3]).tolist()
    turned = complex(x, y) * cmath.rect(1, -box[6])
    return torch.tensor([turned.real, turned.imag, z], dtype=torch.float64)


def _members(scene, sizes, most):
    """The rows in each cell."""
    cells = {x: [] for x in itertools.product(range(len(scene[2])), *map(range, sizes))}
    for number, (box, rows) in enumerate(zip(scene[2], _held(*scene))):
        for row in rows:
            shares = (_place(box, scene[0][row]) / box[3:6] + 0.5).clamp(max=0.999)
            cell = shares * torch.tensor(sizes)
            cells[(number, *cell.long().tolist())].append(row)
    return [rows[:most] for rows in cells.values()]


def _pooled(feats, lists, takes_maximum):
    pooled = feats.new_zeros(len(lists), feats.shape[1])
    winners = torch.full(pooled.shape, -1).int()
    for cell, rows in enumerate(lists):
        if rows and takes_maximum:
            pooled[cell], places = feats[rows].max(0)
            winners[cell] = torch.tensor(rows)[places]
        elif rows:
            pooled[cell] = feats[rows].double().mean(0)
    return pooled, winners


def _unpooled(pooled, lists, winners, points):
    sums = pooled.new_zeros(points, pooled.shape[1])
    for cell, rows in enumerate(lists):
        for row in rows:
            sums[row] += pooled[cell] * (1 / len(rows) if winners is None else winners[cell] == row)
    return sums


def _split(members, starts):
    return [members[start:end].tolist() for start, end in zip(starts, starts[1:])]


def _joined(lists):
    members = torch.tensor([*itertools.chain(*lists)]).int()
    return members, starts_of(torch.tensor([*map(len, lists)]).int())


class TestFirstPoints(OpCase):
    op, dtypes = "first_points", DTYPES[:2]

    def arguments(self, rows, dtype):
        yield (*_scene(rows, dtype), 40)

    def reference(self, *arguments):
        held, most = _held(*arguments[:4]), arguments[4]
        rows = torch.tensor([((each or [-1]) * most)[:most] for each in held]).int()
        return rows, (rows[:, 0] < 0).int()


class TestPoolPoints(KernelCase):
    def arguments(self, rows, dtype):
        boxes = some_boxes(6, dtype).view(2, 3, 7)
        yield torch.randn(2, rows, 3).to(dtype), boxes, torch.randn(2, rows, 2).to(dtype)

    def call(self, points, boxes, feats):
        pooled, is_empty = points.new_ones(2, 3, 7, 5), points.new_ones(2, 3).int()
        CENTRED.pool_points(points, boxes, feats, pooled, is_empty)
        return pooled.flatten(0, 1), is_empty.flatten()

    def reference(self, points, boxes, feats):
        found = ops.roipoint_pool3d(list(points), feats.flatten(0, 1), list(boxes), 7)
        return found.points.to(points.dtype), found.is_empty.int()


class TestCellMembers(OpCase):
    op, dtypes = "cell_members", DTYPES[:2]

    def arguments(self, rows, dtype):
        yield (*_scene(rows, dtype), [2, 1, 3], 9)

    def reference(self, *arguments):
        return _joined(_members(arguments[:4], *arguments[4:]))


def _lists(cells):
    return _joined([sorted(torch.randperm(9)[: cell % 5].tolist()) for cell in range(cells)])


class TestPoolCells(OpCase):
    op, dtypes = "pool_cells", DTYPES[:2]

    def arguments(self, rows, dtype):
        for channels, takes_maximum in (3, True), (70, True), (70, False):
            yield (floats(dtype, 9, channels), *_lists(rows), takes_maximum)

    def reference(self, feats, members, starts, takes_maximum):
        pooled, winners = _pooled(feats, _split(members, starts), takes_maximum)
        return pooled, winners if takes_maximum else winners[:0]

    def test_a_long_mean_is_that_of_every_other_op(self, device):
        feats, members = torch.randn(700, 3).to(device), torch.arange(700).int().to(device)
        found, _ = self.call(feats, members, members.new_tensor([0, 700]).long(), False)
        assert_same(found, ops.dynamic_scatter(feats, members.new_zeros(700, 3), "mean").feats)


class TestUnpoolCells(OpCase):
    op, dtypes = "unpool_cells", DTYPES[:2]

    def arguments(self, rows, dtype):
        lists = _lists(rows)
        for winners in None, _pooled(torch.randn(9, 3), _split(*lists), True)[1]:
            yield (floats(dtype, rows, 3), *lists, winners, 9)

    def reference(self, pooled, members, starts, winners, points):
        return _unpooled(pooled, _split(members, starts), winners, points)


class TestCellsInLists(KernelCase):
    """Both passes, with the buffers that the projects' wrappers make."""

    def arguments(self, rows, dtype):
        points, _, boxes, _ = _scene(rows, dtype)
        feats, gradient = (torch.randn(x, 3).to(dtype) for x in (len(points), 6 * len(boxes)))
        for method in (0, 1):
            yield points, boxes, feats, gradient.view(-1, 2, 1, 3, 3), method

    def call(self, points, boxes, feats, gradient, method):
        pooled, sums = torch.zeros_like(gradient), torch.zeros_like(feats)
        argmax, lists = pooled.int(), pooled.new_zeros(*pooled.shape[:4], 5).int()
        CENTRED.pool_cells(boxes, points, feats, argmax, lists, pooled, method)
        points_in_boxes._pool_cells_backward(lists, argmax, gradient, sums, method)
        return pooled, sums, lists

    def reference(self, points, boxes, feats, gradient, method):
        lists = _members(_alone(points, boxes), [2, 1, 3], 4)
        pooled, winners = _pooled(feats.double(), lists, method == 0)
        by_cell = gradient.double().flatten(0, 3)
        sums = _unpooled(by_cell, lists, None if method else winners, len(feats))
        padded = torch.tensor([[len(rows), *rows, 0, 0, 0, 0][:5] for rows in lists]).int()
        return pooled.to(feats).view_as(gradient), sums.to(feats), padded.view(-1, 2, 1, 3, 5)

    def test_the_second_pass_is_the_gradient_of_the_first(self, device):
        for *tensors, method in self.calls(9, torch.float64):
            *scene, feats, like = (each.to(device) for each in tensors)

            def both(gradient, feats, scene=scene, method=method):
                return self.call(*scene, feats, gradient, method)

            check_passes(
                lambda x, like=like: both(like, x)[0],
                lambda *given: both(*given)[1],
                feats.requires_grad_(),
            )

    def test_under_the_deterministic_switch_a_gpu_gives_the_cpus_sums(self, gpu, deterministic):
        for *tensors, method in self.calls(45):
            found = self.call(*(each.cuda() for each in tensors), method)
            assert_same(found, self.call(*tensors, method))


class TestFlags(KernelCase):
    dtypes = DTYPES[:2]

    def arguments(self, rows, dtype):
        yield torch.randn(2, 5 * rows, 3).to(dtype), some_boxes(12, dtype).view(2, 6, 7)

    def call(self, points, boxes):
        count = points.shape[1]
        shapes = (2, count), (2, count, 6), (6, count)
        first, by_point, by_box = (points.new_full(each, 7).int() for each in shapes)
        CENTRED.find(boxes, points, first)
        CENTRED.find(boxes, points, by_point)
        CENTRED.find_by_box(boxes[1], points[1], by_box)
        return first, by_point, by_box

    def reference(self, points, boxes):
        flags = [[holds(box, x) for x in points[s].tolist() for box in boxes[s]] for s in (0, 1)]
        flags = torch.tensor(flags).int().view(2, points.shape[1], 6)
        return flags.argmax(2).masked_fill(~flags.bool().any(2), -1).int(), flags, flags[1].t()


class TestDescribePoints(KernelCase):
    dtypes = DTYPES[:2]

    def arguments(self, rows, dtype):
        points, _, boxes, _ = _scene(rows, dtype)
        yield boxes, indices(0, 2, len(boxes)), points, indices(0, 2, len(points)), 150

    def call(self, boxes, box_samples, points, point_samples, capacity):
        rows, described = points.new_full((2, capacity), -1).long(), points.new_zeros(capacity, 13)
        given = boxes, box_samples, points, point_samples
        point_pool.pool_batch(*given, [0.5, 0, 0.25], 20, *rows, described)
        return rows, described

    def reference(self, boxes, box_samples, points, point_samples, capacity):
        centred = boxes[:, [0, 1, 2, 4, 3, 5, 6]].double()
        centred[:, 2] += centred[:, 5] / 2
        centred[:, 6] = -centred[:, 6] - math.pi / 2
        held = _held(*_alone(points, centred + torch.tensor([0, 0, 0, 0, 0.5, 0.25, 0])))
        own = ([x for x in each if point_samples[x] == s] for each, s in zip(held, box_samples))
        pairs = [(row, box) for box, each in enumerate(own) for row in each[:20]]
        rows, described = torch.full((2, capacity), -1), points.new_zeros(capacity, 13)
        for at, (row, box) in enumerate(pairs[:capacity]):
            place, half = _place(centred[box], points[row]), centred[box, 3:6] / 2
            is_outside = (place.abs() >= half).any()[None]
            parts = points[row], place, half + place, half - place, is_outside
            rows[:, at] = torch.tensor([row, box])
            described[at] = torch.cat([each.double() for each in parts])
        return rows, described


@pytest.mark.parametrize("kind", ["sizes", "lattice", "far", "not finite"])
def test_the_cpus_grid_misses_no_point(kind, threads):
    threads(3)
    points, boxes = torch.randn(9000, 3) * torch.tensor([9, 9, 1]), some_boxes(40)
    boxes[:, :2] *= 9
    if kind == "sizes":
        boxes[:, 3:5] *= 10 ** (torch.rand(40, 2) * 4 - 2)
    elif kind == "lattice":
        points, boxes = points.round(), boxes.round() * torch.tensor([1] * 6 + [math.pi / 2])
    elif kind == "far":
        points[:, 0] += 3e6
        boxes[:, 0] += 3e6
        points[::7, 1], boxes[::7, 1] = 1e30, 1e30
    else:
        odd = torch.tensor([math.nan, math.inf, -math.inf, 0]).repeat(8)
        points.view(-1)[:128:4], boxes.view(-1)[::9] = odd, odd
    # One box at a time is found with no grid.
    expected = torch.cat([ops.points_in_boxes(points, box[None], "all") for box in boxes], 1)
    assert expected.sum() > 500
    assert_same(ops.points_in_boxes(points, boxes, "all"), expected)
    first = expected.int().argmax(1).masked_fill(~expected.any(1), -1)
    assert_same(ops.points_in_boxes(points, boxes), first.int())


@pytest.mark.parametrize("mode", ["max", "mean"])
def test_pooling_on_a_gpu_waits_once_and_keeps_no_mask(fake_gpu, mode):
    points, feats, boxes = torch.randn(900, 3) * 3, floats(torch.float32, 900, 2), some_boxes(50)
    expected = ops.roiaware_pool3d(points, feats, boxes, 2, mode)
    given = [each.cuda() for each in (points, feats, boxes)]
    fake_gpu.reset()
    found = ops.roiaware_pool3d(*given, 2, mode)
    ops.roipoint_pool3d(*given, 4)
    assert fake_gpu.waits == 1 and fake_gpu.launches <= 24 and fake_gpu.largest_buffer < 900 * 50
    gradients = [torch.autograd.grad(x.square().sum(), feats)[0] for x in (found, expected)]
    assert_same(found, expected)
    assert_close(*gradients)


def test_a_batch_of_points_needs_as_many_samples_of_boxes():
    with pytest.raises(ValueError, match="must have the same samples"):
        CENTRED.find(torch.ones(1, 4, 7), torch.ones(2, 3, 3), torch.ones(2, 3).int())

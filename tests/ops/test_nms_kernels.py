"""NMS of many and of odd boxes, and the records of the kernels behind mmcv's other box ops."""

import math

import pytest
import torch

from box_cases import greedy, in_3d, random_boxes
from mmvoxel import ops
from mmvoxel._native import abi
from mmvoxel.ops.suppression import kept_rows, nms_call
from mmvoxel.standins.extensions import polygon_order, soft_nms
from op_case import KernelCase
from support import DTYPES, assert_same


def _corners(boxes):
    return torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:4]], 1)


def _upright_ious(boxes, offset=0):
    low, high = boxes.split(2, dim=1)
    sides = torch.min(high[:, None], high) - torch.max(low[:, None], low) + offset
    shared, areas = sides.clamp(min=0).prod(2), (high - low + offset).prod(1)
    return (shared / (areas[:, None] + areas - shared)).nan_to_num()


def _in_order(overlaps, threshold):
    is_left = torch.ones(len(overlaps), dtype=torch.bool)
    for row, too_much in enumerate(overlaps > threshold):
        if is_left[row]:
            is_left[row + 1 :] &= ~too_much[row + 1 :]
    return is_left.nonzero()[:, 0]


class TestNmsInBatches(KernelCase):
    dtypes = DTYPES[:2]

    def arguments(self, rows, dtype):
        boxes = random_boxes(7 * rows, 30).to(dtype)
        yield in_3d(boxes), abi.XYZLWHR, 150
        yield _corners(boxes), abi.XYXY, 33

    def call(self, boxes, layout, batch):
        return kept_rows(nms_call(boxes, layout, 0.1, batch).result("kept"))

    def reference(self, boxes, layout, batch):
        if layout == abi.XYXY:
            return _in_order(_upright_ious(boxes), 0.1)
        return _in_order(ops.box_iou_rotated(*[boxes[:, [0, 1, 3, 4, 6]]] * 2), 0.1)


def test_a_gpu_takes_thousands_of_boxes_in_three_launches(fake_gpu):
    boxes = _corners(random_boxes(4300, 90))  # a lane then has more than one pack of bits
    expected, on_gpu = kept_rows(nms_call(boxes, abi.XYXY, 0.1).result("kept")), boxes.cuda()
    fake_gpu.reset()
    found = nms_call(on_gpu, abi.XYXY, 0.1).result("kept")
    assert (fake_gpu.launches, fake_gpu.waits) == (3, 0) and expected[-1] > 4096
    assert_same(kept_rows(found), expected)


def _odd_boxes(kind):
    boxes = random_boxes(400, 40)
    if kind == "sizes":
        boxes[:, 2:4] *= 10 ** (torch.rand(400, 1) * 4 - 2.5)
    elif kind == "lattice":
        boxes = (boxes / 2).round() * torch.tensor([2, 2, 2, 2, math.pi / 2])
    elif kind == "far":
        boxes[:, :2] += torch.tensor([-3e5, 1e6])
        boxes[::9, 0] = 1e30
    else:
        boxes.view(-1)[::23] = torch.tensor([math.nan, math.inf, -math.inf, -2]).repeat(22)[:87]
    return boxes


@pytest.mark.parametrize("kind", ["sizes", "lattice", "far", "not finite"])
@pytest.mark.parametrize("threshold", [0, 0.3])
def test_the_cpus_grid_misses_no_pair(kind, threshold):
    boxes, scores = _odd_boxes(kind), -torch.arange(400.0)
    expected = _in_order(ops.box_iou_rotated(boxes, boxes), threshold)
    assert_same(ops.nms3d(in_3d(boxes), scores, threshold), expected)
    for offset in (0, 1):
        expected = _in_order(_upright_ious(_corners(boxes), offset), threshold)
        assert_same(ops.nms(_corners(boxes), scores, threshold, offset), expected)


def test_at_a_threshold_of_0_rotated_nms_keeps_one_box_as_mmcv_does(device):
    boxes = random_boxes(300, 900).to(device)
    assert ops.nms_rotated(boxes, boxes[:, 0], 0).tolist() == [boxes[:, 0].argmax()]


class TestSoftNms(KernelCase):
    dtypes = DTYPES[:2]

    def arguments(self, rows, dtype):
        boxes = _corners(random_boxes(6 * rows, 40)).to(dtype)
        scores = (torch.rand(6 * rows) * 50).round().to(dtype) / 50
        for method in range(3):
            yield boxes, scores, 0.2, 0.1, method, method % 2
        yield boxes, scores, 0.0, 0.1, 0, 0  # even boxes that are apart get a score of 0
        yield boxes, scores - 0.5, 0.2, -0.4, 1, 0  # a negative score rises

    def call(self, boxes, scores, threshold, min_score, method, offset):
        picks, settings = boxes.cpu().new_empty(len(boxes), 5), (min_score, method, offset)
        kept = soft_nms.softnms(boxes.cpu(), scores.cpu(), picks, threshold, 0.5, *settings)
        return kept, picks[: len(kept), 4], picks[: len(kept), :4]

    def reference(self, boxes, scores, threshold, min_score, method, offset):
        overlaps, scores = _upright_ious(boxes, offset), scores.clone()
        factors = (method * (1 - overlaps)).masked_fill(overlaps < threshold, 1)
        factors = (-2 * overlaps**2).exp() if method == 2 else factors
        left, kept = torch.arange(len(boxes)), []
        while len(left):
            kept.append(int(left[scores[left].argmax()]))
            left = left[left != kept[-1]]
            scores[left] *= factors[kept[-1], left]
            left = left[scores[left] >= min_score]
        return torch.tensor(kept).long(), scores[kept], boxes[kept]


@pytest.mark.parametrize("sigma, method, words", [(0, 2, "sigma is 0"), (1, 3, "method is 3")])
def test_soft_nms_names_a_bad_setting(sigma, method, words):
    with pytest.raises(ValueError, match=words):
        soft_nms.softnms(torch.ones(1, 4), torch.ones(1), torch.ones(1, 5), 1, sigma, 0, method, 0)


class TestNmsMatch(KernelCase):
    dtypes = DTYPES[:2]

    def arguments(self, rows, dtype):
        yield [torch.cat([_corners(random_boxes(3 * rows)), torch.rand(3 * rows, 1)], 1).to(dtype)]

    def call(self, dets):
        groups = soft_nms.nms_match(dets.cpu(), 0.1)
        return torch.tensor([[group[0], row] for group in groups for row in group])

    def reference(self, dets):
        overlaps = _upright_ious(dets[:, :4])
        kept, order = greedy(overlaps, dets[:, 4], 0.1), dets[:, 4].argsort(descending=True)
        first = [next(each for each in kept if column[each] > 0.1) for column in overlaps]
        return torch.tensor([[x, row] for x in kept for row in order.tolist() if first[row] == x])


class TestOrderCorners(KernelCase):
    dtypes = DTYPES[:1]

    def arguments(self, rows, dtype):
        vertices = torch.randn(2, rows, 24, 2)
        vertices[:, :, 9] = vertices[:, :, 2]
        yield vertices, torch.rand(2, rows, 24) < torch.rand(2, rows, 1) * 0.6

    def call(self, vertices, mask):
        return polygon_order.diff_iou_rotated_sort_vertices_forward(vertices, mask, mask.sum(2))

    def reference(self, vertices, mask):
        def order(points, is_corner):
            slots = [slot for slot in range(24) if is_corner[slot]]
            slots.sort(key=lambda slot: math.atan2(*points[slot][::-1]))
            gaps = {
                slot: sum(abs(a - b) for a, b in zip(points[slot], points[slots[at - 1]]))
                for at, slot in enumerate(slots)
            }
            widest = sorted(slots, key=gaps.get, reverse=True)[:8]
            kept = [slot for slot in slots if slot in widest and gaps[slot] > 0]
            closed = kept + kept[:1] if len(kept) > 2 else []
            return (closed + [is_corner.index(False, 8)] * 9)[:9]

        found = map(order, vertices.flatten(0, 1).tolist(), mask.flatten(0, 1).tolist())
        return torch.tensor([*found]).int().view(*mask.shape[:2], 9)

import math

import pytest
import torch

from box_cases import SPECIAL, greedy, in_3d, ious, random_boxes, shared_areas
from mmvoxel import ops
from mmvoxel._native import abi
from op_case import OpCase
from support import DTYPES, assert_close, assert_same

BOXES = torch.cat([SPECIAL, random_boxes(60) - torch.tensor([4, 4, 0, 0, 0])])


@pytest.mark.needs("shapely")
def test_the_references_areas_are_shapelys():
    from shapely import affinity, geometry

    def polygon(x, y, width, height, angle):
        upright = geometry.box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        return affinity.rotate(upright, angle, (x, y), use_radians=True)

    shapes = [polygon(*row) for row in BOXES.tolist()]
    areas = [[a.intersection(b).area if a.area * b.area else 0 for b in shapes] for a in shapes]
    assert_close(shared_areas(BOXES, BOXES), torch.tensor(areas, dtype=torch.float64), 1e-13)


@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 2e-6), (torch.float64, 1e-12)])
def test_overlaps_are_the_references(device, dtype, tolerance):
    boxes = BOXES.to(dtype)
    ours = boxes.to(device)
    assert_close(ops.box_iou_rotated(ours, ours), ious(boxes, boxes), tolerance)
    of_first = shared_areas(boxes, boxes) / (boxes[:, 2:3] * boxes[:, 3:4]).clamp(min=1e-30)
    assert_close(ops.box_iou_rotated(ours, ours, "iof"), of_first, 4 * tolerance)
    paired = ops.box_iou_rotated(ours, ours.flip(0), aligned=True)
    assert_same(paired, ops.box_iou_rotated(ours, ours.flip(0)).diagonal())


def test_equal_boxes_give_exactly_1_and_parted_ones_exactly_0(device):
    boxes = random_boxes(300) + torch.tensor([5000, -700, 0, 0, 0])
    found = ops.box_iou_rotated(boxes.to(device), boxes.to(device)).cpu()
    assert (found.diagonal() == 1).all() and found.max() == 1
    assert torch.equal(found[:60, :60] == 0, ious(boxes[:60], boxes[:60]) == 0)


def test_a_small_box_in_a_huge_one_keeps_its_precision(device):
    small = random_boxes(50).to(device) * torch.tensor([9, 9, 0.01, 0.01, 1], device=device)
    huge = torch.tensor([[0.0, 0, 900, 900, 0.3]], device=device)
    assert_close(ops.box_iou_rotated(small, huge, "iof"), torch.ones(50, 1), 1e-6)


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_box_that_is_not_finite_overlaps_nothing(device, value):
    boxes = SPECIAL[:1].repeat(6, 1).to(device)
    boxes[1:].diagonal().fill_(value)
    assert ops.box_iou_rotated(boxes[:1], boxes).tolist() == [[1, 0, 0, 0, 0, 0]]
    assert ops.nms_rotated(boxes, boxes.new_ones(6), 0.5).tolist() == list(range(6))


def test_the_other_sense_of_the_angle_is_a_mirror_image():
    mirrored = BOXES * torch.tensor([1, -1, 1, 1, 1])
    found = ops.box_iou_rotated(mirrored, mirrored, clockwise=False)
    assert_close(found, ops.box_iou_rotated(BOXES, BOXES))


def test_the_3d_iou_is_the_shared_volumes(device):
    boxes = in_3d(BOXES).double()
    low, high = boxes[:, 2] - boxes[:, 5] / 2, boxes[:, 2] + boxes[:, 5] / 2
    heights = (torch.min(high[:, None], high) - torch.max(low[:, None], low)).clamp(min=0)
    shared, volumes = shared_areas(BOXES, BOXES) * heights, boxes[:, 3:6].prod(1)
    expected = shared / (volumes[:, None] + volumes - shared).clamp(min=1e-30)
    assert_close(ops.boxes_iou3d(*[boxes.float().to(device)] * 2), expected)


@pytest.mark.parametrize("column", range(7))
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_3d_box_that_is_not_finite_overlaps_nothing(column, value):
    boxes = torch.tensor([[0.0, 0, 0, 4, 2, 2, 0]] * 2)
    boxes[0, column] = value
    assert ops.boxes_iou3d(boxes, boxes).tolist() == [[0, 0], [0, 1]]


def test_a_small_3d_box_far_away_overlaps_itself_wholly():
    box = torch.tensor([[1000, -1000, 1000, 0.07, 0.07, 0.07, 0.3]])
    assert ops.boxes_iou3d(box, box).item() == 1


@pytest.mark.parametrize("count", [1, 33, 256, 257, 900])
@pytest.mark.parametrize("threshold", [0.01, 0.4])
def test_nms_is_greedy_and_breaks_ties_by_row(device, count, threshold):
    boxes, scores = random_boxes(count, spread=25), (torch.rand(count) * 99).round()
    expected = greedy(ops.box_iou_rotated(boxes, boxes), scores, threshold)
    assert ops.nms_rotated(boxes.to(device), scores.to(device), threshold).tolist() == expected
    assert ops.nms3d(in_3d(boxes).to(device), scores.to(device), threshold).tolist() == expected
    boxes[:, 4] = 0
    corners = torch.cat([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2], 1)
    expected = greedy(ops.box_iou_rotated(boxes, boxes), scores, threshold)
    assert ops.nms(corners.to(device), scores.to(device), threshold).tolist() == expected


def test_at_the_threshold_only_rotated_nms_drops_a_box():
    boxes, scores = SPECIAL[[0, 7]], torch.tensor([2.0, 1])  # an IoU of 1/4
    assert ops.nms_rotated(boxes, scores, 0.25).tolist() == [0]
    assert ops.nms3d(in_3d(boxes), scores, 0.25).tolist() == [0, 1]
    assert ops.nms(torch.tensor([[0.0, 0, 4, 2], [0, 0, 2, 1]]), scores, 0.25).tolist() == [0, 1]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_and_no_boxes(real_device, dtype):
    boxes = SPECIAL[[0, 7]].to(real_device, dtype)
    assert_same(ops.box_iou_rotated(boxes[:1], boxes), torch.tensor([[1, 0.25]], dtype=dtype))
    assert ops.nms_rotated(boxes, boxes[:, 0], 0.1).tolist() == [1]
    assert ops.box_iou_rotated(boxes[:0], boxes).shape == (0, 2)
    assert ops.boxes_iou3d(boxes.new_ones(3, 7), boxes.new_ones(0, 7)).shape == (3, 0)
    assert_same(ops.nms(boxes[:0, :4], boxes[:0, 0], 0.5), torch.zeros(0, dtype=torch.int64))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: ops.box_iou_rotated(BOXES, BOXES[:, :4]), r"bboxes2 has shape \(72, 4\)"),
        (lambda: ops.box_iou_rotated(BOXES, BOXES[:3], aligned=True), r"must be \(72, 5\)"),
        (lambda: ops.box_iou_rotated(BOXES, BOXES, "giou"), "mode is 'giou'"),
        (lambda: ops.box_iou_rotated(*[torch.zeros(2**17, 5)] * 2), "pairs of boxes .* limit"),
        (lambda: ops.nms_rotated(BOXES, BOXES[:3, 0], 0.5), "scores has shape"),
        (lambda: ops.nms_rotated(BOXES, BOXES[:, 0], math.nan), "iou_threshold is nan"),
        (lambda: ops.nms(BOXES[:, :4], BOXES[:, 0], 0.5, 2), "offset is 2"),
        (lambda: ops.nms3d(BOXES, BOXES[:, 0], 0.5), r"must be \(any, 7\)"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.needs("mmcv._ext")
@pytest.mark.parametrize("clockwise", [True, False])
def test_the_results_are_mmcvs(clockwise):
    from mmcv import ops as theirs

    # mmcv loses a corner of a box that shares two sides with one that is turned by pi.
    turned = BOXES * torch.tensor([1, 1, 1, 1, 1 if clockwise else -1])
    in_mmcv = theirs.box_iou_rotated(BOXES, BOXES, clockwise=clockwise)
    is_right = (in_mmcv - ious(turned, turned)).abs() < 1e-4
    assert (~is_right).sum() <= 2
    for mode in ("iou", "iof"):
        expected = theirs.box_iou_rotated(BOXES, BOXES, mode, clockwise=clockwise)
        found = ops.box_iou_rotated(BOXES, BOXES, mode, clockwise=clockwise)
        assert_close(found[is_right], expected[is_right])
    boxes = torch.cat([SPECIAL, random_boxes(300, spread=20)])
    scores = torch.randperm(len(boxes)).float()  # mmcv leaves the order of equal scores open
    corners = boxes[:, :4].round()
    corners[:, 2:] += corners[:, :2]
    for threshold in (0, 0.1, 0.25, 0.5):
        _, expected = theirs.nms_rotated(boxes, scores, threshold, clockwise=clockwise)
        assert_same(ops.nms_rotated(boxes, scores, threshold, clockwise), expected)
        _, expected = theirs.nms(corners, scores, threshold, int(clockwise))
        assert_same(ops.nms(corners, scores, threshold, int(clockwise)), expected)


class TestBoxOverlaps(OpCase):
    op, dtypes = "box_overlaps", DTYPES[:2]

    def arguments(self, rows, dtype):
        first, second = (random_boxes(rows, 3, seed).to(dtype) for seed in (0, 1))
        yield first, second[: rows // 9 + 1], abi.IOU, False
        yield first, second, abi.INTERSECTION, True

    def reference(self, first, second, measure, aligned):
        found = (ious if measure == abi.IOU else shared_areas)(first, second).to(first.dtype)
        return found.diagonal() if aligned else found


class TestNms(OpCase):
    op, dtypes = "nms", DTYPES[:2]

    def arguments(self, rows, dtype):
        boxes = random_boxes(rows).to(dtype)
        yield boxes, 0.2, True, 0.0
        yield torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:4]], 1), 0.2, False, 0.0

    def reference(self, boxes, threshold, inclusive, offset):
        if boxes.shape[1] == 4:
            low, high = boxes.split(2, dim=1)
            boxes = torch.cat([(low + high) / 2, high - low, low[:, :1] * 0], 1)
        return torch.tensor(greedy(ious(boxes, boxes), -torch.arange(len(boxes)), threshold)).long()

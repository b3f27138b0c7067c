"""What a forward pass of OpenPCDet's kitti_models/pv_rcnn.yaml asks of its stand-ins."""

import pytest
import torch

from box_cases import random_boxes
from support import functions_of

POINTS, KEYPOINTS, ROIS, GRID_POINTS = 20_000, 2048, 100, 6**3
# The points of a sample and their channels, and then each ball's radius and size.
AROUND_KEYPOINTS = [
    (POINTS, 1, [(0.4, 16), (0.8, 16)]),
    (17_000, 16, [(0.4, 16), (0.8, 16)]),
    (30_000, 32, [(0.8, 16), (1.2, 32)]),
    (21_000, 64, [(1.2, 16), (2.4, 32)]),
    (9_000, 64, [(2.4, 16), (4.8, 32)]),
]
AROUND_ROIS = KEYPOINTS, 128, [(0.8, 16), (1.6, 16)]


def _empty(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="cuda")


def _set_abstraction(batch, centres, points, channels, balls):
    """Each ball is searched once, and then groups both positions and features."""
    xyz, at = _empty(batch * points, 3), _empty(batch * centres, 3)
    counts, at_counts = _empty(batch, dtype=torch.int32), _empty(batch, dtype=torch.int32)
    for radius, k in balls:
        idx = _empty(len(at), k, dtype=torch.int32)
        yield "ball_query_wrapper", batch, len(at), radius, k, at, at_counts, xyz, counts, idx
        for width in (3, channels):
            tensors = _empty(len(xyz), width), counts, idx, at_counts, _empty(len(at), width, k)
            yield "group_points_wrapper", batch, len(at), width, k, *tensors


def _point_calls(batch):
    for _ in range(batch):
        tensors = _empty(1, POINTS, 3), _empty(1, POINTS), _empty(1, KEYPOINTS, dtype=torch.int32)
        yield "farthest_point_sampling_wrapper", 1, POINTS, KEYPOINTS, *tensors
    for source in AROUND_KEYPOINTS:
        yield from _set_abstraction(batch, KEYPOINTS, *source)
    yield from _set_abstraction(batch, ROIS * GRID_POINTS, *AROUND_ROIS)


def _box_calls():
    """For one sample: the proposals, the final boxes, and the recall of each."""
    flat = random_boxes(1024, spread=70).float()
    boxes = flat[:, [0, 1, 0, 2, 3, 3, 4]].cuda()
    for count, threshold in (1024, 0.7), (ROIS, 0.1):
        yield "nms_gpu", boxes[:count], torch.empty(count, dtype=torch.int64), threshold
        yield "boxes_overlap_bev_gpu", boxes[:ROIS], boxes[:9], _empty(ROIS, 9)


@pytest.mark.parametrize("batch", [1, 2])
def test_a_pass_takes_under_120_launches_and_its_point_ops_never_wait(fake_gpu, batch):
    of_points, of_boxes = functions_of("pointnet2_stack_cuda"), functions_of("iou3d_nms_cuda")
    point_calls, box_calls = list(_point_calls(batch)), list(_box_calls()) * batch
    fake_gpu.reset()
    with torch.cuda.graph(None):  # which counts the kernels, and does not run them
        for name, *arguments in point_calls:
            of_points[name](*arguments)
    assert (fake_gpu.launches, fake_gpu.waits) == (len(point_calls), 0)
    for name, *arguments in box_calls:
        of_boxes[name](*arguments)
    assert fake_gpu.launches < 120, fake_gpu.torch_launches
    assert fake_gpu.waits <= 2 * batch  # for the count that each NMS returns, as in the original

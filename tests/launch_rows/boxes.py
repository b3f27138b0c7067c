"""Overlaps, NMS, points in boxes and the poolings of their points."""

import torch

from . import Row

ones = torch.ones


def _zeros(*shape, dtype=torch.int32):
    return torch.zeros(shape, dtype=dtype)


def _row(extension, function, original, *arguments, **options):
    return Row(extension, function, original, lambda: (arguments, {}), **options)


def _of_iou3d(extension, boxes):
    """The original copies its masks to the host, and picks there."""
    return [
        *(
            _row(extension, name, (1, 0), boxes, boxes, ones(600, 600))
            for name in ("boxes_overlap_bev_gpu", "boxes_iou_bev_gpu")
        ),
        *(
            _row(extension, name, (2, 1), boxes, _KEEP, 0.5, on_cpu=(1,))
            for name in ("nms_gpu", "nms_normal_gpu")
        ),
    ]


def _of_pooling(extension, prefix, first, every=None, **options):
    """The forward pass fills a mask, and then has three kernels."""
    scene, buffers = (_BOXES, _POINTS), (_zeros(*_CELLS.shape), _zeros(3, 2, 2, 2, 5))
    calls = [
        (f"points_in_boxes_{first}", (1, 0), *scene, _zeros(1, 9)),
        (f"{prefix}forward", (4, 0), _BOXES[0], _POINTS[0], ones(9, 4), *buffers, _CELLS, 0),
        (f"{prefix}backward", (1, 0), *buffers[::-1], _CELLS, ones(9, 4), 1),
    ]
    if every:
        calls.append((f"points_in_boxes_{every}", (1, 0), *scene, _zeros(1, 9, 3)))
    return [_row(extension, *call, **options) for call in calls]


_FLAT, _SOLID, _KEEP = ones(600, 5), ones(600, 7), torch.arange(600)
_BOXES, _POINTS, _CELLS = ones(1, 3, 7), ones(1, 9, 3), ones(3, 2, 2, 2, 4)
_POOLED_POINTS = _POINTS, _BOXES, ones(1, 9, 4), ones(1, 3, 5, 7), _zeros(1, 3)
_VERTICES = ones(1, 3, 24, 2), _zeros(1, 3, 24, dtype=torch.bool), _zeros(1, 3)
_DESCRIBED = [0.5] * 3, 4, *_zeros(2, 20, dtype=torch.int64), ones(20, 13)
ROWS = [
    *_of_iou3d("iou3d_cuda", _FLAT),
    *_of_iou3d("iou3d_nms_cuda", _SOLID),
    _row("iou3d_nms_cuda", "boxes_aligned_overlap_bev_gpu", (1, 0), _SOLID, _SOLID, ones(600, 1)),
    _row("_ext", "box_iou_rotated", (1, 0), _FLAT, _FLAT, ones(600), 0, True),
    _row("_ext", "iou3d_boxes_overlap_bev_forward", (1, 0), _SOLID, _SOLID[:3], ones(600, 3)),
    # A sort, a gather, the masks, a memset, the picks and a selection.
    _row("_ext", "nms", (6, 1), ones(600, 4), ones(600), 0.5, 0),
    # The masks, a copy each way and a gather.
    _row("_ext", "nms_rotated", (4, 2), _FLAT, ones(600), _KEEP, _FLAT, 0.5, False),
    # The masks, a memset, the picks, `nonzero`, a fill and a copy.
    *(
        _row("_ext", name, (6, 1), _SOLID, _KEEP, torch.tensor(0), 0.5)
        for name in ("iou3d_nms3d_forward", "iou3d_nms3d_normal_forward")
    ),
    _row("_ext", "diff_iou_rotated_sort_vertices_forward", (2, 0), *_VERTICES),
    *_of_pooling("_ext", "roiaware_pool3d_", "part_forward", "all_forward"),
    *_of_pooling("roiaware_pool3d_cuda", "", "gpu"),
    *_of_pooling("roiaware_pool3d_ext", "", "gpu", "batch", project_calls="points_in_boxes_batch"),
    *_of_pooling("roiaware_pool3d_ext", "", "part", "all", project_calls="points_in_boxes_all"),
    _row("_ext", "roipoint_pool3d_forward", (3, 0), *_POOLED_POINTS),
    _row("roipoint_pool3d_ext", "forward", (3, 0), *_POOLED_POINTS),
    _row("roipoint_pool3d_cuda", "forward", (3, 0), *_POOLED_POINTS),
    # Four memsets, two kernels, and a copy of the count.
    _row("dynamic_point_pool_ext", "forward", (7, 1), _BOXES[0], _POINTS[0], *_DESCRIBED),
    _row(
        "dynamic_point_pool_ext",
        "dynamic_point_pool_mixed_gpu",
        (7, 1),
        *(_BOXES[0], _zeros(3), _POINTS[0], _zeros(9), *_DESCRIBED),
    ),
]

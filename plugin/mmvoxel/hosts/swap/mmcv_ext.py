"""`mmcv._ext`, the one extension that holds all of mmcv's ops."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from ... import voxel_layer
from ..._native import abi
from ...ops import nms as upright_nms
from ...ops.boxes import box_overlaps
from ...ops.suppression import keep_in_order
from . import deformable_attention, focal_loss, iou3d_nms_cuda
from . import sparse_conv_ext as sparse
from .offer import Functions, Offer, by_name


def hard_voxelize_forward(
    points: Tensor,
    voxel_size: Tensor,
    coors_range: Tensor,
    voxels: Tensor,
    coors: Tensor,
    num_points_per_voxel: Tensor,
    voxel_num: Tensor,
    *options: Any,
    **named_options: Any,
) -> None:
    outputs, grid = (
        (voxels, coors, num_points_per_voxel),
        (voxel_size.tolist(), coors_range.tolist()),
    )
    voxel_num.fill_(voxel_layer.hard_voxelize(points, *outputs, *grid, *options, **named_options))


def dynamic_voxelize_forward(
    points: Tensor,
    voxel_size: Tensor,
    coors_range: Tensor,
    coors: Tensor,
    *options: Any,
    **named_options: Any,
) -> None:
    grid = voxel_size.tolist(), coors_range.tolist()
    voxel_layer.dynamic_voxelize(points, coors, *grid, *options, **named_options)


def box_iou_rotated(
    first: Tensor, second: Tensor, ious: Tensor, mode_flag: int, aligned: bool
) -> None:
    measure = abi.IOF if mode_flag else abi.IOU
    ious.copy_(box_overlaps(first[:, :5], second[:, :5], measure, aligned).view(ious.shape))


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    return upright_nms(boxes, scores, iou_threshold, offset)


def nms_rotated(
    boxes: Tensor, scores: Tensor, order: Tensor, in_order: Tensor, *rest: Any
) -> Tensor:
    """As in mmcv, labels play no part, and only the CPU drops a box at exactly the threshold."""
    threshold = rest[-2]  # mmcv 2 passes the labels before it
    return order[keep_in_order(in_order[:, :5], 5, threshold, inclusive=not boxes.is_cuda)]


def iou3d_nms3d_forward(
    boxes: Tensor, keep: Tensor, count: Tensor, nms_overlap_thresh: float
) -> None:
    count.fill_(iou3d_nms_cuda.nms_gpu(boxes, keep, nms_overlap_thresh))


def iou3d_nms3d_normal_forward(
    boxes: Tensor, keep: Tensor, count: Tensor, nms_overlap_thresh: float
) -> None:
    count.fill_(iou3d_nms_cuda.nms_normal_gpu(boxes, keep, nms_overlap_thresh))


def _probe(functions: Functions, device: torch.device) -> Tensor:
    boxes = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 2], [5, 5, 6, 6]], device=device)
    return functions["nms"](boxes, boxes.new_tensor([1, 3, 2]), iou_threshold=0.5, offset=0)


_VOXEL_OPS = by_name(
    hard_voxelize_forward,
    dynamic_voxelize_forward,
    voxel_layer.dynamic_point_to_voxel_forward,
    voxel_layer.dynamic_point_to_voxel_backward,
)
_WITH_CPU_KERNELS = by_name(box_iou_rotated, nms, nms_rotated)
OFFER = Offer(
    "voxelization, sparse convolution, box IoU, NMS, focal loss and deformable attention",
    {
        **_VOXEL_OPS,
        **_WITH_CPU_KERNELS,
        **by_name(
            iou3d_nms3d_forward,
            iou3d_nms3d_normal_forward,
            focal_loss.sigmoid_focal_loss_forward,
            focal_loss.sigmoid_focal_loss_backward,
            focal_loss.softmax_focal_loss_forward,
            focal_loss.softmax_focal_loss_backward,
            deformable_attention.ms_deform_attn_forward,
            deformable_attention.ms_deform_attn_backward,
            sparse.indice_conv_backward,
            sparse.indice_maxpool_backward,
        ),
        "iou3d_boxes_overlap_bev_forward": functools.partial(
            iou3d_nms_cuda.write_overlaps, abi.INTERSECTION, False
        ),
        **{f"get_indice_pairs_{axes}d_forward": sparse.get_indice_pairs for axes in (2, 3)},
        **{
            f"get_indice_pairs_{axes}d_backward": sparse.get_indice_pairs_with_grid
            for axes in (2, 3)
        },
        "indice_conv_forward": sparse.indice_conv,
        "fused_indice_conv_forward": sparse.fused_indice_conv,
        "indice_maxpool_forward": sparse.indice_maxpool,
        # mmdet3d logs these at the start of a run.
        "get_compiler_version": lambda: "none: mmvoxel stands in for mmcv's ops",
        "get_compiling_cuda_version": lambda: "not available",
    },
    always=_VOXEL_OPS,
    host_has_on_cpu=[*_WITH_CPU_KERNELS, "get_compiler_version", "get_compiling_cuda_version"],
    probe=_probe,
)

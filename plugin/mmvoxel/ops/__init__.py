"""Voxel and point ops on torch tensors, for the CPU and CUDA.

Points to voxels:
    - `hard_voxelize`, `mean_voxelize`: each voxel's points, or their mean.
    - `hard_voxelize_padded`, `mean_voxelize_padded`: the same with fixed output shapes.
    - `dynamic_voxelize`, `assign_voxels`: each point's cell, or its voxel's row.
    - `count_dropped`: how many points the range and the caps drop.

Features between points and voxels:
    - `dynamic_scatter`, `spvoxelize`: reduce point features to voxel features.
    - `trilinear_weights`, `spdevoxelize`: interpolate voxel features at points.

Sampling and neighbours:
    - `furthest_point_sample`: points that are spread evenly over a cloud.
    - `ball_query`, `knn`, `three_nn`: the points near each centre.
    - `group_points`, `three_interpolate`: the features of those points.

For detectors:
    - `bev_pool`, `bev_splat`: sum rows, or pixels along their rays, into a bird's-eye-view grid.
    - `deformable_attention`: weighted samples of feature maps, for each query.
    - `box_iou_rotated`, `boxes_iou3d`: how much boxes overlap.
    - `nms`, `nms_rotated`, `nms3d`: non-maximum suppression.
    - `points_in_boxes`: the boxes that hold each point.
    - `roiaware_pool3d`, `roipoint_pool3d`: the features of the points in each box.

`points` is one (N, C) cloud with x, y, z first, or a list of B clouds with the same C, dtype and
device. One cloud gives (M, 3) `coors`: the integer cells of its M voxels, as z, y, x by default. A
list gives (M, 4) `coors` with the sample index first, and the samples' rows are concatenated.

Every op takes float16, bfloat16, float32 and float64 with any strides, ignores autocast, and is
deterministic. `mmvoxel.ops.reference` has the main ops as short, slow loops.

Example:
    >>> import torch
    >>> from mmvoxel import ops
    >>> grid = ops.VoxelGrid([1, 1, 1], [0, 0, 0, 4, 4, 4])
    >>> points = torch.tensor([[2.5, 0, 0], [0.5, 1, 0], [2.0, 0, 0]])
    >>> ops.mean_voxelize(points, grid).coors.tolist()  # z, y, x
    [[0, 0, 2], [0, 1, 0]]
    >>> ops.mean_voxelize([points, points[:1]], grid).coors.tolist()  # sample, z, y, x
    [[0, 0, 0, 2], [0, 0, 1, 0], [1, 0, 0, 2]]
"""

from . import reference
from .attention import deformable_attention
from .bev import bev_pool, bev_splat
from .boxes import box_iou_rotated, boxes_iou3d
from .dropped import DroppedPoints, count_dropped
from .grid import VoxelGrid
from .grouping import group_points, three_interpolate
from .notices import EmptySampleWarning, MaxVoxelsWarning
from .point_search import Neighbours, ball_query, furthest_point_sample, knn, three_nn
from .point_voxel import TrilinearWeights, spdevoxelize, spvoxelize, trilinear_weights
from .points_in_boxes import points_in_boxes
from .roi_pooling import PooledPoints, roiaware_pool3d, roipoint_pool3d
from .scatter import ScatteredVoxels, dynamic_scatter
from .suppression import nms, nms3d, nms_rotated
from .voxelize import (
    HardVoxels,
    MeanVoxels,
    PaddedHardVoxels,
    PaddedMeanVoxels,
    VoxelAssignment,
    assign_voxels,
    dynamic_voxelize,
    hard_voxelize,
    hard_voxelize_padded,
    mean_voxelize,
    mean_voxelize_padded,
)

__all__ = [
    "DroppedPoints",
    "EmptySampleWarning",
    "HardVoxels",
    "MaxVoxelsWarning",
    "MeanVoxels",
    "Neighbours",
    "PaddedHardVoxels",
    "PaddedMeanVoxels",
    "PooledPoints",
    "ScatteredVoxels",
    "TrilinearWeights",
    "VoxelAssignment",
    "VoxelGrid",
    "assign_voxels",
    "ball_query",
    "bev_pool",
    "bev_splat",
    "box_iou_rotated",
    "boxes_iou3d",
    "count_dropped",
    "deformable_attention",
    "dynamic_scatter",
    "dynamic_voxelize",
    "furthest_point_sample",
    "group_points",
    "hard_voxelize",
    "hard_voxelize_padded",
    "knn",
    "mean_voxelize",
    "mean_voxelize_padded",
    "nms",
    "nms3d",
    "nms_rotated",
    "points_in_boxes",
    "reference",
    "roiaware_pool3d",
    "roipoint_pool3d",
    "spdevoxelize",
    "spvoxelize",
    "three_interpolate",
    "three_nn",
    "trilinear_weights",
]

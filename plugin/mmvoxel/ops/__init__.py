"""Voxel ops on tensors. docs/ops.md has the conventions that they share."""

from . import reference
from ._dropped import count_dropped
from ._grid import VoxelGrid
from ._point_voxel import spdevoxelize, spvoxelize, trilinear_weights
from ._scatter import dynamic_scatter
from ._voxelize import (
    assign_voxels,
    dynamic_voxelize,
    hard_voxelize,
    hard_voxelize_padded,
    mean_voxelize,
    mean_voxelize_padded,
)
from ._warnings import EmptySampleWarning, MaxVoxelsWarning

__all__ = [
    "EmptySampleWarning",
    "MaxVoxelsWarning",
    "VoxelGrid",
    "assign_voxels",
    "count_dropped",
    "dynamic_scatter",
    "dynamic_voxelize",
    "hard_voxelize",
    "hard_voxelize_padded",
    "mean_voxelize",
    "mean_voxelize_padded",
    "reference",
    "spdevoxelize",
    "spvoxelize",
    "trilinear_weights",
]

"""Voxel ops on tensors. docs/ops.md has the conventions that they share."""

from . import reference
from .dropped import count_dropped
from .grid import VoxelGrid
from .notices import EmptySampleWarning, MaxVoxelsWarning
from .point_voxel import spdevoxelize, spvoxelize, trilinear_weights
from .scatter import dynamic_scatter
from .voxelize import (
    assign_voxels,
    dynamic_voxelize,
    hard_voxelize,
    hard_voxelize_padded,
    mean_voxelize,
    mean_voxelize_padded,
)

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

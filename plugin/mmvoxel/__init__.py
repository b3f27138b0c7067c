"""Fast, exact lidar voxelization for MMCV and MMDetection3D."""

from . import ops, sparse, voxel_layer
from .hosts.swap.replacement import replace_ops
from .io.points import PointLayoutWarning, read_points
from .layers import DynamicScatter, LidarBranch, MeanVoxelEncoder, SparseEncoder, Voxelization
from .layers.axis_order import swap_axis_order
from .ops import VoxelGrid

__version__ = "0.1.0"

__all__ = [
    "DynamicScatter",
    "LidarBranch",
    "MeanVoxelEncoder",
    "PointLayoutWarning",
    "SparseEncoder",
    "VoxelGrid",
    "Voxelization",
    "ops",
    "read_points",
    "replace_ops",
    "sparse",
    "swap_axis_order",
    "voxel_layer",
]

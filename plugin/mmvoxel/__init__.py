"""Fast, exact lidar voxelization for MMCV and MMDetection3D."""

from . import ops
from .layers import DynamicScatter, LidarBranch, MeanVoxelEncoder, SparseEncoder, Voxelization
from .ops import VoxelGrid

__version__ = "0.1.0"

__all__ = [
    "DynamicScatter",
    "LidarBranch",
    "MeanVoxelEncoder",
    "SparseEncoder",
    "VoxelGrid",
    "Voxelization",
    "ops",
]

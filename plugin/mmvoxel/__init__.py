"""Fast, exact lidar voxelization for MMCV and MMDetection3D."""

from typing import Any

from . import ops, sparse, voxel_layer
from .data.dataset import MapDataset
from .io.points import PointLayoutWarning, read_points
from .layers import DynamicScatter, LidarBranch, MeanVoxelEncoder, SparseEncoder, Voxelization
from .layers.axis_order import swap_axis_order
from .layers.static_branch import StaticBranch
from .maps.inference import MapInference
from .maps.lidar_model import MapTRv2Lidar
from .maps.model import MapTRv2
from .ops import VoxelGrid
from .standins.replacement import replace_ops

__version__ = "0.2.0"

__all__ = [
    "DynamicScatter",
    "LidarBranch",
    "MapDataset",
    "MapInference",
    "MapTRv2",
    "MapTRv2Lidar",
    "MeanVoxelEncoder",
    "PointLayoutWarning",
    "SparseEncoder",
    "StaticBranch",
    "VoxelGrid",
    "Voxelization",
    "ops",
    "read_points",
    "replace_ops",
    "sparse",
    "swap_axis_order",
    "voxel_layer",
]


def __getattr__(name: str) -> Any:
    """The classes that extend a host's, and so import that host."""
    if name == "MapTRv2Fusion":
        from .maps.maptr_fusion import MapTRv2Fusion

        return MapTRv2Fusion
    if name == "VoxelDataPreprocessor":
        from .detection.preprocessor import VoxelDataPreprocessor

        return VoxelDataPreprocessor
    raise AttributeError(f"module 'mmvoxel' has no attribute {name!r}")

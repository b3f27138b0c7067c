"""torch modules for a lidar branch. Their public names are in `mmvoxel` itself."""

from .lidar_branch import LidarBranch
from .sparse_encoder import SparseEncoder
from .voxel_encoders import DynamicScatter, MeanVoxelEncoder
from .voxelization import Voxelization

__all__ = ["DynamicScatter", "LidarBranch", "MeanVoxelEncoder", "SparseEncoder", "Voxelization"]

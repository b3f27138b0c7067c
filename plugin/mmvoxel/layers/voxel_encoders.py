"""Modules that reduce a voxel's points to one feature vector."""

from __future__ import annotations

from typing import Any, Sequence

from torch import Tensor, nn

from ..checks import as_cap, check_floats
from ..errors import InputError
from ..ops import dynamic_scatter
from ..ops.rows import wide_dtype
from ..ops.scatter import ScatteredVoxels


class MeanVoxelEncoder(nn.Module):
    """The mean of each voxel's points, like mmdet3d's `HardSimpleVFE`.

    Args:
        num_features: how many leading columns to keep; None keeps all.
    """

    def __init__(self, num_features: int | None = None) -> None:
        super().__init__()
        if num_features is not None:
            as_cap("num_features", num_features, optional=False)
        self.num_features = num_features

    def keep_features(self, values: Tensor) -> Tensor:
        if self.num_features is not None and self.num_features > values.shape[-1]:
            raise InputError(
                f"num_features is {self.num_features}, but the points have only "
                f"{values.shape[-1]} columns; load more columns, or lower num_features"
            )
        return values[..., : self.num_features]

    def forward(
        self, voxels: Tensor, num_points: Tensor, coors: Any = None, *args: Any, **kwargs: Any
    ) -> Tensor:
        """(M, K, C) zero-padded voxels and their (M,) counts give (M, num_features)."""
        check_floats("voxels", voxels)
        if voxels.dim() != 3 or num_points.shape != voxels.shape[:1]:
            raise ValueError(
                f"voxels has shape {tuple(voxels.shape)} and num_points {tuple(num_points.shape)}, "
                "but they must be (M, max_num_points, C) and (M,)"
            )
        totals = self.keep_features(voxels).sum(1, dtype=wide_dtype(voxels.dtype))
        return (totals / num_points.clamp(min=1)[:, None]).to(voxels.dtype).contiguous()

    def extra_repr(self) -> str:
        return f"num_features={self.num_features}"


class DynamicScatter(nn.Module):
    """mmcv's `DynamicScatter`: the mean or maximum of the points in each cell.

    `voxel_size` and `point_cloud_range` are kept as attributes and, as in mmcv, not used.
    """

    def __init__(
        self, voxel_size: Sequence[float], point_cloud_range: Sequence[float], average_points: bool
    ) -> None:
        super().__init__()
        self.voxel_size = voxel_size
        self.point_cloud_range = point_cloud_range
        self.average_points = average_points

    def forward(self, points: Tensor, coors: Tensor) -> ScatteredVoxels:
        """`coors` is (N, 3), or (N, 4) with the sample index first."""
        return dynamic_scatter(points, coors, "mean" if self.average_points else "max")

    forward_single = forward

    def extra_repr(self) -> str:
        return f"average_points={self.average_points}"

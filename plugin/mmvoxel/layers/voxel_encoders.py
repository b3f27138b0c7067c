"""Modules that reduce a voxel's points to one feature vector."""

from __future__ import annotations

from typing import Any, Sequence

from torch import Tensor, nn

from .._native.arguments import wide_dtype
from ..checks import as_cap, check_floats, has_shape
from ..errors import InputError
from ..ops import dynamic_scatter
from ..ops.scatter import ScatteredVoxels


class MeanVoxelEncoder(nn.Module):
    """The mean of each voxel's points, like mmdet3d's `HardSimpleVFE`.

        out[m] = voxels[m, :, :num_features].sum(0) / max(num_points[m], 1)

    Args:
        num_features: how many leading columns to keep. None keeps all.

    Example:
        >>> from mmvoxel import MeanVoxelEncoder
        >>> voxels = torch.tensor([[[1.0, 2, 3], [3, 4, 5], [0, 0, 0]]])  # two points, then padding
        >>> MeanVoxelEncoder(num_features=2)(voxels, torch.tensor([2])).tolist()
        [[2.0, 3.0]]
    """

    def __init__(self, num_features: int | None = None) -> None:
        super().__init__()
        if num_features is not None:
            as_cap("num_features", num_features, optional=False)
        self.num_features = num_features

    def keep_features(self, values: Tensor) -> Tensor:
        """Slices (..., C) `values` to (..., num_features)."""
        if self.num_features is not None and self.num_features > values.shape[-1]:
            raise InputError(
                f"num_features is {self.num_features}, but the points have only "
                f"{values.shape[-1]} columns; load more columns, or lower num_features"
            )
        return values[..., : self.num_features]

    def forward(
        self, voxels: Tensor, num_points: Tensor, coors: object = None, *args: Any, **kwargs: Any
    ) -> Tensor:
        """Averages each voxel's points.

        Args:
            voxels: (M, max_num_points, C), padded with zeros.
            num_points: (M,): how many points each voxel has.
            coors: ignored, as are `args` and `kwargs`. mmdet3d passes them to every encoder.

        Returns:
            (M, num_features) means, in the dtype of `voxels`.
        """
        check_floats("voxels", voxels)
        if voxels.dim() != 3 or not has_shape(num_points, voxels.shape[:1]):
            raise ValueError(
                f"voxels has shape {tuple(voxels.shape)} and num_points {tuple(num_points.shape)}, "
                "but they must be (M, max_num_points, C) and (M,)"
            )
        totals = self.keep_features(voxels).sum(1, dtype=wide_dtype(voxels.dtype))  # (M, C)
        return (totals / num_points.clamp(min=1)[:, None]).to(voxels.dtype).contiguous()

    def extra_repr(self) -> str:
        return f"num_features={self.num_features}"


class DynamicScatter(nn.Module):
    """mmcv's `DynamicScatter`: the mean or maximum of the point features in each cell.

    Args:
        voxel_size, point_cloud_range: kept as attributes and, as in mmcv, not used.
        average_points: True takes the mean, and False the maximum.

    Example:
        >>> from mmvoxel import DynamicScatter
        >>> layer = DynamicScatter([1, 1, 1], [0, 0, 0, 4, 4, 4], average_points=True)
        >>> coors = torch.tensor([[0, 0, 2], [0, 0, 1], [0, 0, 2]])
        >>> feats, cells = layer(torch.tensor([[1.0], [2.0], [4.0]]), coors)
        >>> feats.tolist(), cells.tolist()
        ([[2.0], [2.5]], [[0, 0, 1], [0, 0, 2]])
    """

    def __init__(
        self, voxel_size: Sequence[float], point_cloud_range: Sequence[float], average_points: bool
    ) -> None:
        super().__init__()
        self.voxel_size = voxel_size
        self.point_cloud_range = point_cloud_range
        self.average_points = average_points

    def forward(self, points: Tensor, coors: Tensor) -> ScatteredVoxels:
        """Reduces the features of the points that share a cell.

        Args:
            points: (N, C) point features.
            coors: (N, 3) integer cells, or (N, 4) with the sample index first for a batch. Points
                with a negative coordinate are dropped.

        Returns:
            `ScatteredVoxels`: `feats` (M, C) and `coors` (M, 3 or 4), sorted by `coors`.
        """
        return dynamic_scatter(points, coors, "mean" if self.average_points else "max")

    forward_single = forward

    def extra_repr(self) -> str:
        return f"average_points={self.average_points}"

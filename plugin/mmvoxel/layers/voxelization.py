"""Voxelization as a module."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch import Tensor, nn

from .._native import abi
from ..checks import Points, as_cap
from ..errors import InputError
from ..ops import VoxelGrid, dynamic_voxelize
from ..ops.notices import Reporter
from ..ops.voxelize import HardVoxels, MeanVoxels, voxelize


class Voxelization(nn.Module):
    """mmcv's `Voxelization`, for one cloud or a list of them, in either axis order.

    Args:
        voxel_size: x, y and z.
        point_cloud_range: x_min, y_min, z_min, x_max, y_max, z_max.
        max_num_points: the most points that a voxel keeps; -1 selects dynamic voxelization.
        max_voxels: the most voxels a sample, or a pair for training and evaluation; -1 selects
            dynamic voxelization.
        deterministic: accepted for mmcv's sake. The result is always deterministic.
        coord_order: "zyx" (mmcv) or "xyz" (MapTR, BEVFusion).

    It warns once if `max_voxels` drops points, and once if a sample has no point in range.
    """

    def __init__(
        self,
        voxel_size: Sequence[float],
        point_cloud_range: Sequence[float],
        max_num_points: int,
        max_voxels: int | Sequence[int] = 20000,
        deterministic: bool = True,
        coord_order: str = "zyx",
    ) -> None:
        super().__init__()
        self.voxel_size = voxel_size
        self.point_cloud_range = point_cloud_range
        self.max_num_points = max_num_points
        self.max_voxels: tuple[Any, ...] = (
            tuple(max_voxels) if isinstance(max_voxels, Sequence) else (max_voxels, max_voxels)
        )
        self.deterministic = deterministic
        self.coord_order = coord_order
        if len(self.max_voxels) != 2:
            raise InputError(
                f"max_voxels is {max_voxels!r}, but it must be a number or a (train, eval) pair"
            )
        as_cap("max_num_points", max_num_points, optional=max_num_points == -1)
        for cap in self.max_voxels:
            as_cap("max_voxels", cap)
        self.grid_size = torch.tensor(self.grid.grid_size)
        pcd_shape = [*self.grid_size[:2], 1]
        self.pcd_shape = pcd_shape[::-1] if coord_order == "zyx" else pcd_shape
        self._reporter = Reporter()

    @property
    def grid(self) -> VoxelGrid:
        """Follows the attributes, which code written for mmcv may assign to."""
        return VoxelGrid(self.voxel_size, self.point_cloud_range, self.coord_order)

    @property
    def _voxel_cap(self) -> int:
        return self.max_voxels[0 if self.training else 1]

    @property
    def is_dynamic(self) -> bool:
        return self.max_num_points == -1 or self._voxel_cap == -1

    def forward(self, input: Points) -> HardVoxels | Tensor:
        """(voxels, coors, num_points), or each point's coors when dynamic."""
        if self.is_dynamic:
            return dynamic_voxelize(input, self.grid)
        return HardVoxels(*self._voxelize(input, self.max_num_points, abi.MEMBER_POINTS))

    def mean(self, points: Points) -> MeanVoxels:
        """The mean of each voxel's points, in one fused call. When dynamic, no point is dropped."""
        max_points = None if self.is_dynamic else self.max_num_points
        return MeanVoxels(*self._voxelize(points, max_points, abi.MEAN_POINT))

    def _voxelize(self, points: Points, max_points: int | None, kind: int) -> tuple[Tensor, ...]:
        max_voxels = None if self.is_dynamic else self._voxel_cap
        return voxelize(points, self.grid, max_points, max_voxels, kind, self._reporter)[:3]

    def extra_repr(self) -> str:
        names = "voxel_size point_cloud_range max_num_points max_voxels deterministic coord_order"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names.split())

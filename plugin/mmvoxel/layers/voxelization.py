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

    A point p lies in the cell floor((p - range_min) / voxel_size). Hard voxelization groups the
    points by cell, with voxels in the order in which their first points appear. Dynamic
    voxelization only returns each point's cell.

    When it groups points, the layer warns the first time that `max_voxels` drops some, and the
    first time that a sample has no point in range.

    Args:
        voxel_size: a voxel's size along x, y and z.
        point_cloud_range: x_min, y_min, z_min, x_max, y_max, z_max.
        max_num_points: each voxel keeps this many first points. -1 selects dynamic voxelization.
        max_voxels: each sample keeps this many first voxels. A pair gives the caps for training
            and for eval mode. None means no cap, and -1 selects dynamic voxelization.
        deterministic: accepted for compatibility with mmcv. The result is always deterministic.
        coord_order: the column order of `coors`: "zyx" (mmcv) or "xyz" (MapTR, BEVFusion).

    Example:
        >>> from mmvoxel import Voxelization
        >>> layer = Voxelization([1, 1, 1], [0, 0, 0, 4, 4, 4], max_num_points=5)
        >>> points = torch.tensor([[2.5, 0, 0], [0.5, 1, 0], [2.0, 0, 0]])
        >>> voxels, coors, num_points = layer(points)
        >>> tuple(voxels.shape), coors.tolist(), num_points.tolist()
        ((2, 5, 3), [[0, 0, 2], [0, 1, 0]], [2, 1])
    """

    def __init__(
        self,
        voxel_size: Sequence[float],
        point_cloud_range: Sequence[float],
        max_num_points: int,
        max_voxels: int | Sequence[int | None] | None = None,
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
        """The `VoxelGrid` of the current attributes, which code written for mmcv may assign to."""
        return VoxelGrid(self.voxel_size, self.point_cloud_range, self.coord_order)

    @property
    def _voxel_cap(self) -> int | None:
        return self.max_voxels[0 if self.training else 1]

    @property
    def is_dynamic(self) -> bool:
        """Whether `max_num_points`, or `max_voxels` for the current mode, is -1."""
        return self.max_num_points == -1 or self._voxel_cap == -1

    def forward(self, input: Points) -> HardVoxels | Tensor:
        """Voxelizes one cloud or a batch.

        Args:
            input: one (N, C) float cloud with x, y, z first, or a list of such clouds.

        Returns:
            `HardVoxels`: `voxels` (M, max_num_points, C), padded with zeros; `coors` (M, 3); and
            `num_points` (M,). A dynamic layer returns only the points' (N, 3) cells, which are
            -1, -1, -1 outside the range. For a list, the samples' rows are concatenated, and the
            cells get the sample index as a first column.
        """
        if self.is_dynamic:
            return dynamic_voxelize(input, self.grid)
        return HardVoxels(*self._voxelize(input, self.max_num_points, abi.MEMBER_POINTS))

    def mean(self, points: Points) -> MeanVoxels:
        """Voxelizes and averages each voxel's points, without building the `voxels` tensor.

        Args:
            points: one (N, C) float cloud with x, y, z first, or a list of such clouds.

        Returns:
            `MeanVoxels`: `means` (M, C); `coors` (M, 3), or (M, 4) with the sample index first for
            a list; and `num_points` (M,). A dynamic layer applies neither cap.

        Example:
            >>> from mmvoxel import Voxelization
            >>> layer = Voxelization([1, 1, 1], [0, 0, 0, 4, 4, 4], max_num_points=5)
            >>> layer.mean(torch.tensor([[2.5, 0, 0], [2.0, 0, 0]])).means.tolist()
            [[2.25, 0.0, 0.0]]
        """
        max_points = None if self.is_dynamic else self.max_num_points
        return MeanVoxels(*self._voxelize(points, max_points, abi.MEAN_POINT))

    def _voxelize(self, points: Points, max_points: int | None, kind: int) -> tuple[Tensor, ...]:
        max_voxels = None if self.is_dynamic else self._voxel_cap
        return voxelize(points, self.grid, max_points, max_voxels, kind, self._reporter)

    def extra_repr(self) -> str:
        names = "voxel_size point_cloud_range max_num_points max_voxels deterministic coord_order"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names.split())

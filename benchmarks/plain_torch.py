"""Exact voxel ops in plain torch: the peer that needs nothing compiled."""

from __future__ import annotations

import torch
from torch import Tensor

from mmvoxel import VoxelGrid


class TorchVoxelizer:
    """mmcv's result by one stable sort, in zyx order."""

    def __init__(self, grid: VoxelGrid, device: torch.device) -> None:
        self.origin = torch.tensor(grid.point_cloud_range[:3], device=device)
        self.size = torch.tensor(grid.voxel_size, device=device)
        self.shape = torch.tensor(grid.grid_size, device=device)
        self.width, self.height, depth = grid.grid_size
        fits_int32 = self.width * self.height * depth < 2**31
        self.key_dtype = torch.int32 if fits_int32 else torch.int64

    def _cells(self, points: Tensor) -> tuple[Tensor, Tensor]:
        position = (points[:, :3] - self.origin) / self.size  # (N, 3), in cells
        return position.int(), ((position >= 0) & (position < self.shape)).all(1)

    def dynamic(self, points: Tensor) -> Tensor:
        cells, inside = self._cells(points)
        return cells.flip(1).masked_fill_(~inside[:, None], -1)

    def hard(self, points: Tensor, max_num_points: int, max_voxels: int) -> tuple[Tensor, ...]:
        cells, inside = self._cells(points)
        listed = inside.nonzero()[:, 0]  # (P,): the points in range
        x, y, z = cells.index_select(0, listed).to(self.key_dtype).unbind(1)
        keys, order = torch.sort((z * self.height + y) * self.width + x, stable=True)
        members = listed[order]  # (P,): sorted by cell, then by input order
        counts = torch.unique_consecutive(keys, return_counts=True)[1]  # (cells,)
        starts = counts.cumsum(0) - counts
        first_points, groups = members[starts].sort()  # (cells,), by first appearance
        first_points, groups = first_points[:max_voxels], groups[:max_voxels]  # (M,)
        counts, starts = counts[groups].clamp_(max=max_num_points), starts[groups]
        rows = torch.repeat_interleave(counts)  # (K,): each kept point's voxel
        ranks = torch.arange(len(rows), device=rows.device) - (counts.cumsum(0) - counts)[rows]
        voxels = points.new_zeros(len(counts), max_num_points, points.shape[1])
        kept = points.index_select(0, members[starts[rows] + ranks])  # (K, C)
        voxels.flatten(0, 1).index_copy_(0, rows * max_num_points + ranks, kept)
        return voxels, cells.index_select(0, first_points).flip(1), counts.int()


def scatter_mean(feats: Tensor, coors: Tensor) -> tuple[Tensor, Tensor]:
    """`torch.unique` and `index_add`. It sorts one key a row, many times faster than `dim=0`."""
    extents = (coors.amax(0) + 1).tolist()
    keys = coors[:, 0].long()
    for column, extent in zip(coors.unbind(1)[1:], extents[1:]):
        keys = keys * extent + column
    keys = keys.masked_fill_((coors < 0).any(1), -1)  # (N,)
    distinct, rows, counts = torch.unique(keys, return_inverse=True, return_counts=True)
    means = feats.new_zeros(len(distinct), feats.shape[1]).index_add_(0, rows, feats)
    means /= counts[:, None]  # (M, C), after a row for the dropped points if there are any
    members = torch.empty_like(counts).scatter_(
        0, rows, torch.arange(len(rows), device=rows.device)
    )
    first = int(distinct[0] < 0)
    return means[first:], coors[members[first:]]

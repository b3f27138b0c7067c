"""spconv's voxel generators, and the little of cumm that one of them needs."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor

from .... import ops
from ....errors import MissingOpError
from ....ops.cell_lookup import find_rows
from ....ops.grouping import check_rows


class PointToVoxel:
    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: object = None,
    ) -> None:
        self._grid = ops.VoxelGrid(vsize_xyz, coors_range_xyz)
        self._caps = max_num_points_per_voxel, max_num_voxels
        self.grid_size = list(self._grid.shape)

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, ...]:
        """(M, K, C) voxels, their (M, 3) cells as z, y, x, and their (M,) point counts."""
        if empty_mean:
            raise MissingOpError("empty_mean is True, but mmvoxel pads voxels with zeros only")
        return tuple(ops.hard_voxelize(pc, self._grid, *self._caps))

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, ...]:
        """Also each point's voxel, even if that was full, or -1."""
        found = PointToVoxel.__call__(self, pc, clear_voxels, empty_mean)
        return *found, find_rows(found[1], ops.dynamic_voxelize(pc, self._grid))[:, 0].long()


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    filler = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    check_rows("pc_voxel_id", pc_voxel_id, len(seg_res_features), lowest=-1, of="voxels")
    return torch.cat([seg_res_features, filler])[pc_voxel_id.to(filler.device).long()]


class TensorView(NamedTuple):
    """As much of cumm's tensor as a data loader uses."""

    array: np.ndarray

    def numpy(self) -> np.ndarray:
        return self.array.copy()

    def numpy_view(self) -> np.ndarray:
        return self.array


class Point2VoxelCPU3d(PointToVoxel):
    def point_to_voxel(
        self, points: TensorView, clear_voxels: bool = True
    ) -> tuple[TensorView, ...]:
        found = self(torch.from_numpy(points.numpy()))
        return tuple(TensorView(each.numpy()) for each in found)


class VoxelGenerator:
    """spconv 1's, on numpy arrays. OpenPCDet prefers it to spconv 2's, which needs cumm."""

    def __init__(
        self,
        voxel_size: Sequence[float],
        point_cloud_range: Sequence[float],
        max_num_points: int,
        max_voxels: int = 20000,
    ) -> None:
        self._grid = ops.VoxelGrid(voxel_size, point_cloud_range)
        self.max_num_points_per_voxel, self._max_voxels = max_num_points, max_voxels
        self.voxel_size = np.array(voxel_size, np.float32)
        self.point_cloud_range = np.array(point_cloud_range, np.float32)
        self.grid_size = np.array(self._grid.grid_size)

    def generate(self, points: np.ndarray, max_voxels: int | None = None) -> Any:
        caps = self.max_num_points_per_voxel, max_voxels or self._max_voxels
        found = ops.hard_voxelize(torch.from_numpy(np.ascontiguousarray(points)), self._grid, *caps)
        return tuple(each.numpy() for each in found)


class VoxelGeneratorV2(VoxelGenerator):
    def generate(self, points: np.ndarray, max_voxels: int | None = None) -> Any:
        names = "voxels", "coordinates", "num_points_per_voxel"
        found = dict(zip(names, super().generate(points, max_voxels)))
        return {**found, "voxel_num": len(found["voxels"])}

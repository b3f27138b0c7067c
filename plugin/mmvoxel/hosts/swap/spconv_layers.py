"""The package `spconv`: the classes of `spconv.pytorch`, and its voxel generators.

The layers are subclasses, because mmdet3d patches the `SparseModule` that it is given, and the
rest of mmvoxel must not change with it.
"""

from __future__ import annotations

import enum
from typing import Any, Sequence

import numpy as np
import torch
from torch import Tensor

from ... import ops, sparse
from ...errors import MissingOpError
from ...sparse.conv import SparseConvolution
from ...sparse.pool import SparseMaxPool
from .package_swap import Package
from .shims import by_name


class SparseModule(sparse.SparseModule):
    pass


class SparseSequential(sparse.SparseSequential, SparseModule):
    pass


class _Layer(SparseModule):
    def _load_from_state_dict(self, weights: Any, prefix: str, metadata: Any, *rest: Any) -> None:
        """Our layers have put a weight in spconv 2's layout by now, so mmdet3d's patch must not."""
        super()._load_from_state_dict(weights, prefix, {**metadata, "version": 2}, *rest)


def _layer(name: str) -> type:
    return type(name, (getattr(sparse, name), _Layer), {"__module__": __name__})


def _lacking(name: str) -> type:
    def refuse(self: Any, *args: Any, **options: Any) -> None:
        raise MissingOpError(
            f"mmvoxel stands in for spconv, but has no {name}; install spconv and leave the target "
            "'spconv' out, or use a model without that layer"
        )

    return type(name, (SparseModule,), {"__init__": refuse, "__module__": __name__})


_ONLY_IN_SPCONV = """
    SparseConv1d SparseConv4d SubMConv1d SubMConv4d SparseConvTranspose1d SparseConvTranspose4d
    SparseInverseConv1d SparseInverseConv4d SparseMaxPool1d SparseMaxPool4d SparseAvgPool1d
    SparseAvgPool2d SparseAvgPool3d SparseGlobalAvgPool SparseGlobalMaxPool SparseBatchNorm
    SparseSyncBatchNorm SparseReLU SparseIdentity Identity AddTable ConcatTable JoinTable
"""
LAYERS = {name: _layer(name) for name in sparse.__all__ if name.endswith(("2d", "3d"))}
LAYERS.update({name: _lacking(name) for name in _ONLY_IN_SPCONV.split()})
globals().update(LAYERS)  # where pickle looks for them


class ToDense(SparseModule):
    def forward(self, x: sparse.SparseConvTensor) -> Tensor:
        return x.dense()


class ConvAlgo(enum.Enum):
    """Accepted as `algo`. Our layers have one algorithm."""

    Native, MaskImplicitGemm, MaskSplitImplicitGemm = range(3)


class PointToVoxel:
    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: Any = None,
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


_CORE = by_name(sparse.SparseConvTensor, ConvAlgo)
_CONTAINERS = by_name(SparseModule, SparseSequential, ToDense)
SPCONV = Package(
    "spconv",
    {
        "spconv": {"__version__": "2.3.8", **by_name(ConvAlgo)},
        "spconv.constants": {},
        "spconv.core": by_name(ConvAlgo),
        "spconv.utils": by_name(VoxelGenerator, VoxelGeneratorV2),
        "spconv.pytorch": {**_CORE, **_CONTAINERS, **LAYERS},
        "spconv.pytorch.conv": {**by_name(SparseConvolution), **LAYERS},
        "spconv.pytorch.core": _CORE,
        "spconv.pytorch.modules": _CONTAINERS,
        "spconv.pytorch.pool": {**by_name(SparseMaxPool), **LAYERS},
        "spconv.pytorch.utils": by_name(PointToVoxel),
    },
    choosers=(
        "mmdet3d.models.layers.spconv",
        "mmdet3d.ops.spconv.overwrite_spconv",
        "pcdet.utils.spconv_utils",
    ),
)

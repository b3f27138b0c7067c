"""Moves features between points and voxels, as in point-voxel networks."""

from __future__ import annotations

from ctypes import addressof
from typing import Any, NamedTuple, Sequence

import torch
from torch import Tensor

from .. import checks
from .._native import abi, operator
from .._native.launch import Launcher, NativeClouds
from .._native.threads import contiguous
from .grid import VoxelGrid, native_grid, unpack
from .rows import gather_rows, scatter_rows, wide_dtype


class TrilinearWeights(NamedTuple):
    neighbours: Tensor  # (N, 8) int32
    weights: Tensor  # (N, 8); float64 for float64 points, else float32


def spvoxelize(values: Tensor, idx_query: Tensor, counts: Tensor) -> Tensor:
    """Sums (N, C) `values` into the rows that (N,) `idx_query` names, divided by (M,) `counts`.

    A point whose row is out of range, or has a count of 0, adds nothing.
    """
    checks.check_features("values", values)
    index = checks.as_indices("idx_query", idx_query, (values.shape[0],), values)
    counts = checks.as_indices("counts", counts, (None,), values)
    checks.check_size("voxels", counts.shape[0])
    return scatter_rows(values, index[:, None], None, counts, counts.shape[0])


def spdevoxelize(voxel_feats: Tensor, neighbours: Tensor, weights: Tensor) -> Tensor:
    """For each point, the sum of its (N, K) `neighbours` in (M, C) `voxel_feats`, by `weights`.

    A neighbour that is out of range, such as -1, adds nothing.
    """
    checks.check_features("voxel_feats", voxel_feats)
    index = checks.as_indices("neighbours", neighbours, (None, None), voxel_feats)
    checks.check_size("neighbours", index.numel())
    checks.check_floats("weights", weights)
    checks.check_shape("weights", weights, index.shape, voxel_feats)
    return gather_rows(voxel_feats, index, weights.to(wide_dtype(voxel_feats.dtype)), None)


def _empty_weights(clouds: Sequence[Tensor], *unused: Any) -> tuple[Tensor, Tensor]:
    first, points = clouds[0], sum(cloud.shape[0] for cloud in clouds)
    return (
        first.new_empty(points, 8, dtype=torch.int32),
        first.new_empty(points, 8, dtype=wide_dtype(first.dtype)),
    )


def _trilinear_weights(
    clouds: Sequence[Tensor], numbers: Sequence[float], zyx: bool, coors: Tensor, centred: bool
) -> tuple[Tensor, Tensor]:
    batch, grid = NativeClouds(clouds, coors.shape[1] == 4), native_grid(tuple(numbers), zyx)
    neighbours, weights = _empty_weights(clouds)
    coors = contiguous(coors)
    args = abi.TrilinearArgs(
        addressof(grid),
        batch.address,
        coors.data_ptr(),
        len(coors),
        centred,
        neighbours.data_ptr(),
        weights.data_ptr(),
    )
    Launcher(coors.device).run("mmv_trilinear_weights", args)
    return neighbours, weights


_trilinear_weights_op = operator.define(
    "trilinear_weights(Tensor[] clouds, float[] grid, bool zyx, Tensor coors, bool centred)"
    " -> (Tensor, Tensor)",
    _trilinear_weights,
    _empty_weights,
)


def trilinear_weights(
    points: checks.Points, grid: VoxelGrid, coors: Tensor, align: str = "center"
) -> TrilinearWeights:
    """The rows of `coors` around each point, -1 where empty, and weights for `spdevoxelize`.

    A voxel's value sits at its "center", or at its lowest "corner" as in TorchSparse. The weights
    of the voxels that exist sum to 1. A point outside the grid has none.
    """
    if align not in ("center", "corner"):
        raise ValueError(f"align is {align!r}, but it must be 'center' or 'corner'")
    clouds, batched = checks.as_clouds(points)
    coors = checks.as_coors(coors, (None, 4 if batched else 3), clouds[0])
    checks.check_size("voxels", coors.shape[0])
    numbers, zyx = unpack(grid)
    clouds = [cloud.detach() for cloud in clouds]
    return TrilinearWeights(*_trilinear_weights_op(clouds, numbers, zyx, coors, align == "center"))

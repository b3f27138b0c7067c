"""Moves features between points and voxels, as in point-voxel networks."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import torch
from torch import Tensor

from .. import checks
from .._native.arguments import wide_dtype
from .._native.operator import define
from .grid import VoxelGrid, call_on_clouds, unpack
from .rows import gather_rows, scatter_rows


class TrilinearWeights(NamedTuple):
    """The result of `trilinear_weights`, for N points.

    Column 4 * dx + 2 * dy + dz is the voxel at that offset from the lowest of the eight.

    Attributes:
        neighbours: (N, 8) int32: each surrounding voxel's row of `coors`, or -1 if it is empty.
        weights: (N, 8), and 0 for an empty voxel. float64 for float64 points, otherwise float32.
    """

    neighbours: Tensor
    weights: Tensor


def spvoxelize(values: Tensor, idx_query: Tensor, counts: Tensor) -> Tensor:
    """Averages point features into voxels whose rows are already known.

        out[m] = sum(values[i] for every i with idx_query[i] == m) / counts[m]

    Gradients flow to `values`. For a batch, concatenate the clouds' values, as `assign_voxels`
    does with their points.

    Args:
        values: (N, C) floats.
        idx_query: (N,) integers: each point's voxel row. A row outside [0, M) is skipped.
        counts: (M,) integers: each voxel's divisor. A count of 0 gives a row of zeros.

    Returns:
        (M, C) voxel features, in the dtype of `values`.

    Example:
        >>> from mmvoxel import ops
        >>> values = torch.tensor([[1.0], [2.0], [4.0], [8.0]])
        >>> ops.spvoxelize(values, torch.tensor([0, 1, 0, -1]), torch.tensor([2, 1])).tolist()
        [[2.5], [2.0]]
    """
    checks.check_features("values", values)
    index = checks.as_indices("idx_query", idx_query, (values.shape[0],), values)
    counts = checks.as_indices("counts", counts, (None,), values)
    checks.check_size("voxels", counts.shape[0])
    return scatter_rows(values, index[:, None], None, counts, counts.shape[0])


def spdevoxelize(voxel_feats: Tensor, neighbours: Tensor, weights: Tensor) -> Tensor:
    """Interpolates voxel features at points.

        out[i] = sum(weights[i, k] * voxel_feats[neighbours[i, k]] for k in range(K))

    Gradients flow to `voxel_feats` and `weights`. `trilinear_weights` computes the last two
    arguments, for one cloud or a batch.

    Args:
        voxel_feats: (M, C) floats.
        neighbours: (N, K) integers: rows of `voxel_feats`. One outside [0, M), such as the padding
            value -1, is skipped.
        weights: (N, K) floats.

    Returns:
        (N, C) point features, in the dtype of `voxel_feats`.

    Example:
        >>> from mmvoxel import ops
        >>> voxel_feats = torch.tensor([[10.0], [20.0]])
        >>> neighbours, weights = torch.tensor([[0, 1, -1]]), torch.tensor([[0.75, 0.25, 1.0]])
        >>> ops.spdevoxelize(voxel_feats, neighbours, weights).tolist()
        [[12.5]]
    """
    checks.check_features("voxel_feats", voxel_feats)
    index = checks.as_indices("neighbours", neighbours, (None, None), voxel_feats)
    checks.check_size("neighbours", index.numel())
    checks.check_floats("weights", weights)
    checks.check_shape("weights", weights, index.shape, voxel_feats)
    return gather_rows(voxel_feats, index, weights.to(wide_dtype(voxel_feats.dtype)), None)


def _fake_weights(clouds: Sequence[Tensor], *unused: object) -> tuple[Tensor, Tensor]:
    first, points = clouds[0], sum(cloud.shape[0] for cloud in clouds)
    return (
        first.new_empty(points, 8, dtype=torch.int32),
        first.new_empty(points, 8, dtype=wide_dtype(first.dtype)),
    )


@define(_fake_weights)
def _trilinear_weights(
    clouds: Sequence[Tensor], grid: Sequence[float], zyx: bool, coors: Tensor, centred: bool
) -> tuple[Tensor, Tensor]:
    call = call_on_clouds("trilinear_weights", clouds, grid, zyx, coors.shape[1] == 4)
    call.set(coors=coors, centred=centred)
    return call.results("neighbours", "weights")


def trilinear_weights(
    points: checks.Points, grid: VoxelGrid, coors: Tensor, align: str = "center"
) -> TrilinearWeights:
    """Finds the eight voxels around each point, and their weights for `spdevoxelize`.

    A voxel's weight is (1 - dx) * (1 - dy) * (1 - dz), where d is the distance from the point to
    the voxel's position, in cells. The weights of the occupied voxels are then scaled to sum to 1.
    The result has no gradient.

    Args:
        points: one (N, C) float cloud with x, y, z first, or a list of such clouds.
        grid: the `VoxelGrid` that `coors` refers to.
        coors: (M, 3) occupied cells in the grid's `coord_order`. For a list of clouds it is (M, 4),
            with the sample index first.
        align: where a voxel's value is placed: at its "center", or at its lowest "corner" as in
            TorchSparse.

    Returns:
        `TrilinearWeights`: `neighbours` (N, 8), which are rows of `coors`, and `weights` (N, 8). An
        empty voxel has the row -1 and the weight 0, and so do all eight for a point outside the
        grid. For a list, the clouds' points are concatenated.

    Example:
        >>> from mmvoxel import ops
        >>> grid = ops.VoxelGrid([1, 1, 1], [0, 0, 0, 4, 4, 4])
        >>> coors = torch.tensor([[0, 0, 0], [0, 0, 1]])  # centred at x = 0.5 and x = 1.5
        >>> found = ops.trilinear_weights(torch.tensor([[0.75, 0.5, 0.5]]), grid, coors)
        >>> found.neighbours.tolist(), found.weights.tolist()
        ([[0, -1, -1, -1, 1, -1, -1, -1]], [[0.75, 0.0, 0.0, 0.0, 0.25, 0.0, 0.0, 0.0]])
    """
    if align not in ("center", "corner"):
        raise ValueError(f"align is {align!r}, but it must be 'center' or 'corner'")
    clouds, batched = checks.as_clouds(points)
    coors = checks.as_coors(coors, (None, 4 if batched else 3), clouds[0])
    checks.check_size("voxels", coors.shape[0])
    numbers, zyx = unpack(grid)
    clouds = [cloud.detach() for cloud in clouds]
    return TrilinearWeights(*_trilinear_weights(clouds, numbers, zyx, coors, align == "center"))

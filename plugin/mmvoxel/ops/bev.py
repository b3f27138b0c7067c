"""Sums features into the cells of a bird's-eye-view grid."""

from __future__ import annotations

import math
from typing import Sequence

import torch
from torch import Tensor

from .._native.arguments import wide_dtype
from .._native.launch import Call
from .._native.operator import define
from .._native.tracing import is_same_size
from ..checks import as_extents, as_indices, check_features, check_shape, check_size, check_tensor
from .onnx_forms import rows as in_onnx
from .rows import scatter_rows


@define(
    lambda cells, *unused: cells.new_empty(cells.shape[0], dtype=torch.int32),
    onnx_form=in_onnx.cell_rows,
)
def _cell_rows(cells: Tensor, sizes: Sequence[int], steps: Sequence[int]) -> Tensor:
    given = dict(cells=cells, columns=len(sizes), sizes=tuple(sizes), steps=tuple(steps))
    return Call("cell_rows", cells.device, **given).result("rows")


def cell_rows(coords: Tensor, grid: list[int], like: Tensor, is_x_first: bool = False) -> Tensor:
    """The row of each (h, w, d, b), or (w, h, d, b), in a (B, D, H, W) grid. It is -1 outside."""
    check_size("cells", math.prod(grid))
    check_tensor("coords", coords)
    if coords.dtype != torch.int64:
        coords = as_indices("coords", coords, (None, 4), like)
    check_shape("coords", coords, (None, 4), like)
    axes = (3, 2, 1, 0) if is_x_first else (2, 3, 1, 0)
    return _cell_rows(coords, [grid[x] for x in axes], [math.prod(grid[x + 1 :]) for x in axes])


def bev_pool(feats: Tensor, coords: Tensor, B: int, D: int, H: int, W: int) -> Tensor:
    """BEVFusion's `bev_pool`: out[b, :, d, h, w] is the sum of the rows of `feats` in that cell.

    The rows may come in any order, and the sum is the same on every run and device. Rows outside
    the grid are dropped. The gradient goes to `feats`.

    Args:
        feats: (N, C).
        coords: (N, 4) integers: h, w, d and the sample b.
        B, D, H, W: the samples, and the cells along d, h and w.

    Returns:
        (B, C, D, H, W), with the channels last in memory.

    Example:
        >>> from mmvoxel import ops
        >>> coords = torch.tensor([[0, 1, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]])
        >>> ops.bev_pool(torch.tensor([[1.0], [2], [4]]), coords, 1, 1, 2, 2)[0, 0, 0].tolist()
        [[0.0, 3.0], [4.0, 0.0]]
    """
    check_features("feats", feats)
    sizes = [as_extents(name, size, 1, 1)[0] for name, size in zip("BDHW", (B, D, H, W))]
    rows = cell_rows(coords, sizes, feats)
    if not is_same_size(rows.shape[0], feats.shape[0]):
        raise ValueError(f"coords has {rows.shape[0]} rows, but feats has {feats.shape[0]}")
    sums = scatter_rows(feats, rows[:, None], None, None, math.prod(sizes))  # (B * D * H * W, C)
    return sums.view(*sizes, feats.shape[1]).permute(0, 4, 1, 2, 3)


def bev_splat(feats: Tensor, depth: Tensor, cells: Tensor, num_cells: int) -> Tensor:
    """Lifts pixels along their rays and sums them in cells, as in Lift, Splat, Shoot.

    out[c] is the sum of depth[i, k] * feats[i] over every cells[i, k] that is c. The (N, D, C)
    products are never stored. The sum is the same on every run and device, and the gradient goes
    to `feats` and `depth`.

    Args:
        feats: (N, C), a row for each pixel of each camera.
        depth: (N, D), the pixel's weight at each of D depths.
        cells: (N, D) integers: the cell at that depth. One outside the grid, as -1 is, is skipped.
        num_cells: the cells of the flattened grid, over all samples.

    Returns:
        (num_cells, C), in the dtype of `feats`.

    Example:
        >>> from mmvoxel import ops
        >>> feats, depth = torch.tensor([[4.0], [8]]), torch.tensor([[0.25, 0.75], [0.5, 0.5]])
        >>> ops.bev_splat(feats, depth, torch.tensor([[0, 1], [1, -1]]), 3).tolist()
        [[1.0], [7.0], [0.0]]
    """
    check_features("feats", feats)
    check_features("depth", depth)
    check_shape("depth", depth, (feats.shape[0], None), feats)
    check_size("points of the frustum", depth.numel())
    (count,) = as_extents("num_cells", num_cells, 1, 1)
    cells = as_indices("cells", cells, depth.shape, feats)
    return scatter_rows(feats, cells, depth.to(wide_dtype(feats.dtype)), None, count)

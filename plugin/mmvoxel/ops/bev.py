"""Sums features into the cells of a bird's-eye-view grid."""

from __future__ import annotations

import math
from typing import Any

from torch import Tensor

from ..checks import as_extents, as_indices, check_features, check_size
from .rows import scatter_rows


def cell_rows(coords: Any, sizes: list[int], like: Tensor) -> Tensor:
    """(N, 1): the row of each (h, w, d, b) in a flattened (B, D, H, W) grid, or -1 outside."""
    check_size("cells", math.prod(sizes))
    h, w, d, b = as_indices("coords", coords, (None, 4), like).t().contiguous()  # each (N,)
    rows, outside = b, (b < 0) | (b >= sizes[0])
    for cell, size in zip((d, h, w), sizes[1:]):
        rows, outside = rows * size + cell, outside | (cell < 0) | (cell >= size)
    return rows.masked_fill(outside, -1)[:, None]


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
    if rows.shape[0] != feats.shape[0]:
        raise ValueError(f"coords has {rows.shape[0]} rows, but feats has {feats.shape[0]}")
    sums = scatter_rows(feats, rows, None, None, math.prod(sizes))  # (B * D * H * W, C)
    return sums.view(*sizes, feats.shape[1]).permute(0, 4, 1, 2, 3)

"""`bev_pool_ext` of MapTR, both BEVFusions and OpenPCDet, and BEVDet's `bev_pool_v2_ext`.

Their callers sort the rows and list the intervals of equal ones. Ours need neither.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ...checks import check_floats, check_shape
from ...ops import bev_pool
from ...ops.bev import cell_rows
from ...ops.grouping import check_rows
from ...ops.ragged import rank_in_group
from ...ops.rows import gather_rows, row_products, scatter_rows
from ..shims import Functions, Shim, by_name, fill


def bev_pool_forward(
    feats: Tensor, coords: Tensor, lengths: Tensor, starts: Tensor, *sizes: int
) -> Tensor:
    """(B, D, H, W, C). It is no view, which a custom autograd function could not return safely."""
    return bev_pool(feats.detach(), coords, *sizes).permute(0, 2, 3, 4, 1).detach()


def bev_pool_backward(
    gradient: Tensor, coords: Tensor, lengths: Tensor, starts: Tensor, *sizes: int
) -> Tensor:
    grid = list(map(int, sizes))
    check_floats("the gradient", gradient)
    check_shape("the gradient", gradient, (*grid, None), gradient)
    return gather_rows(
        gradient.detach().flatten(0, 3), cell_rows(coords, grid, gradient), None, None
    )


def _probe(functions: Functions, device: torch.device) -> Tensor:
    zeros = torch.zeros(1, 4, dtype=torch.int32, device=device)
    return functions["bev_pool_forward"](
        zeros + 2.0, zeros, zeros[0, :1] + 1, zeros[0, :1], 1, 1, 1, 1
    )


class _Rays:
    """`bev_splat`'s tables, from a list of (depth entry, pixel, cell)."""

    def __init__(self, depth: Tensor, feat: Tensor, grid: Tensor, *ranks: Tensor) -> None:
        self.feats, self.grid = feat.flatten(0, -2), grid.flatten(0, -2)
        self.entries, pixels, cells = (each.long() for each in ranks[:3])
        check_rows("ranks_depth", self.entries, depth.numel(), of="depths")
        check_rows("ranks_feat", pixels, len(self.feats), of="pixels")
        check_rows("ranks_bev", cells, len(self.grid), of="cells")
        self.taps = pixels, rank_in_group(pixels)
        shape = len(self.feats), int(self.taps[1].max()) + 1 if len(pixels) else 0
        self.cells = cells.new_full(shape, -1).index_put_(self.taps, cells).int()
        self.weights = depth.new_zeros(shape).index_put_(self.taps, depth.flatten()[self.entries])


@torch.no_grad()
def bev_pool_v2_forward(depth: Tensor, feat: Tensor, out: Tensor, *ranks: Tensor) -> None:
    rays = _Rays(depth, feat, out, *ranks)
    fill([out], [scatter_rows(rays.feats, rays.cells, rays.weights, None, len(rays.grid))])


@torch.no_grad()
def bev_pool_v2_backward(
    gradient: Tensor,
    for_depth: Tensor,
    for_feat: Tensor,
    depth: Tensor,
    feat: Tensor,
    *ranks: Tensor,
) -> None:
    rays = _Rays(depth, feat, gradient, *ranks)
    fill([for_feat], [gather_rows(rays.grid, rays.cells, rays.weights, None)])
    products = row_products(rays.feats, rays.grid, rays.cells, None)
    for_depth.view(-1)[rays.entries] = products[rays.taps]


_V2 = by_name(bev_pool_v2_forward, bev_pool_v2_backward)
SHIMS = [
    Shim("bev_pool_ext", "bev_pool", by_name(bev_pool_forward, bev_pool_backward), (), _probe),
    Shim(
        "bev_pool_v2_ext", "bev_pool_v2", {**_V2, "bev_pool_v2_backward_opt": bev_pool_v2_backward}
    ),
]

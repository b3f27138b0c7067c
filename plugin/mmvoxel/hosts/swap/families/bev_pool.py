"""`bev_pool_ext` of MapTR, both BEVFusions and OpenPCDet.

Its callers sort the rows by cell and list each cell's interval. Ours needs only the cells.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ....checks import check_floats, check_shape
from ....ops import bev_pool
from ....ops.bev import cell_rows
from ....ops.rows import gather_rows
from ..shims import Functions, Shim, by_name


def bev_pool_forward(
    feats: Tensor, coords: Tensor, lengths: Tensor, starts: Tensor, *sizes: Any
) -> Tensor:
    """(B, D, H, W, C). It is no view, which a custom autograd function could not return safely."""
    return bev_pool(feats.detach(), coords, *sizes).permute(0, 2, 3, 4, 1).detach()


def bev_pool_backward(
    gradient: Tensor, coords: Tensor, lengths: Tensor, starts: Tensor, *sizes: Any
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


SHIMS = [Shim("bev_pool_ext", "bev_pool", by_name(bev_pool_forward, bev_pool_backward), (), _probe)]

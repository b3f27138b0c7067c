"""BEVDepth's pooling, and the `bev_pool_ext` of FlashOCC, which can also take maxima."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ...ops import bev_splat
from ...ops.bev import cell_rows
from ...ops.rows import scatter_rows
from ...ops.scatter import reduce_groups
from ..shims import Shim, by_name, fill
from .bev_pool import bev_pool_backward, bev_pool_forward


def _pillars(xyz: Tensor, out: Tensor, height: int | Tensor) -> Tensor:
    """The row of each of (B, N, 3) cells in the (B, ny, nx, C) output, or -1 outside the grid."""
    x, y, z = xyz.unbind(2)
    samples = torch.arange(len(xyz), dtype=xyz.dtype, device=xyz.device)[:, None].expand_as(x)
    layers = -((z < 0) | (z >= int(height))).to(xyz.dtype)  # the only layer, or else outside
    coords = torch.stack([y, x, layers, samples], 2).flatten(0, 1)
    return cell_rows(coords, [len(out), 1, *out.shape[1:3]], out).view(x.shape)


@torch.no_grad()
def voxel_pooling_train_forward_wrapper(*arguments: Tensor) -> None:
    """`memo` gets the sample, y and x of each point that is inside, for the caller's backward."""
    *_, height, xyz, feats, out, memo = arguments
    rows, (ny, nx) = _pillars(xyz, out, height), out.shape[1:3]
    fill(
        [out], [scatter_rows(feats.flatten(0, 1), rows.view(-1, 1), None, None, len(out) * ny * nx)]
    )
    places = torch.stack([rows.div(ny * nx, rounding_mode="floor"), xyz[..., 1], xyz[..., 0]], 2)
    memo.copy_(places.masked_fill(rows[..., None] < 0, -1))


@torch.no_grad()
def voxel_pooling_inference_forward_wrapper(*arguments: Tensor) -> None:
    """`xyz` is (B, cameras, D, H, W, 3), and `context` is (B * cameras, C, H, W)."""
    *_, height, xyz, depth, context, out = arguments
    by_camera = len(xyz) * xyz.shape[1], *xyz.shape[2:5]
    cells = _pillars(xyz.flatten(1, 4), out, height).view(by_camera)
    context = context.reshape(by_camera[0], out.shape[3], *by_camera[2:])
    by_pixel = (x.movedim(1, 3).flatten(0, 2) for x in (context, depth.reshape(by_camera), cells))
    fill([out], [bev_splat(*by_pixel, math.prod(out.shape[:3]))])


def _y_first(coords: Tensor) -> Tensor:
    return torch.cat([coords[:, :2].flip(1), coords[:, 2:]], 1)


def bev_sum_pool_forward(feats: Tensor, coords: Tensor, *rest: Tensor) -> Tensor:
    return bev_pool_forward(feats, _y_first(coords), *rest)


def bev_sum_pool_backward(gradient: Tensor, coords: Tensor, *rest: Tensor) -> Tensor:
    return bev_pool_backward(gradient, _y_first(coords), *rest)


@torch.no_grad()
def bev_max_pool_forward(
    feats: Tensor, coords: Tensor, lengths: Tensor, starts: Tensor, *sizes: int
) -> Tensor:
    """As in the original, no maximum is below 0, and NaN is passed over."""
    grid = list(map(int, sizes))
    rows = cell_rows(_y_first(coords), grid, feats)[:, 0].long()
    maxima = reduce_groups(feats.masked_fill(~(feats > 0), 0), rows, math.prod(grid), "max")
    return maxima.view(*grid, feats.shape[1]).detach()


def bev_max_pool_backward(
    gradient: Tensor, coords: Tensor, lengths: Tensor, starts: Tensor, *sizes: int
) -> Tensor:
    """The original is not given the features, and so a cell's first row gets its gradient."""
    is_later = coords.new_ones(len(coords), dtype=torch.bool).index_fill_(0, starts.long(), False)
    shares = bev_pool_backward(gradient, _y_first(coords), lengths, starts, *sizes)
    return shares.masked_fill(is_later[:, None], 0)


_IN_FLASHOCC = by_name(
    bev_sum_pool_forward, bev_sum_pool_backward, bev_max_pool_forward, bev_max_pool_backward
)
SHIMS = [
    Shim("voxel_pooling_train_ext", "voxel pooling", by_name(voxel_pooling_train_forward_wrapper)),
    Shim(
        "voxel_pooling_inference_ext",
        "voxel pooling",
        by_name(voxel_pooling_inference_forward_wrapper),
    ),
    Shim(
        "bev_pool_ext",
        "sum and max pooling",
        _IN_FLASHOCC,
        fits=lambda extension: bool(extension.functions_called() & _IN_FLASHOCC.keys()),
    ),
]

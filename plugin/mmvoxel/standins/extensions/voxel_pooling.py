"""BEVDepth's pooling, whose points come in any order."""

from __future__ import annotations

from torch import Tensor

from ..._native.launch import Call
from ...ops.rows import add_to_rows
from ..shims import Shim, by_name


def _pillars(xyz: Tensor, out: Tensor, height: int | Tensor, memo: Tensor | None = None) -> Tensor:
    """The row of each of (B, ..., 3) cells in the (B, ny, nx, C) output, or -1 outside the grid."""
    ny, nx = out.shape[1:3]
    call = Call("cell_rows", out.device, cells=xyz.flatten(0, -2), sizes=(nx, ny, int(height)))
    call.set(steps=(1, nx, 0), sample_cells=xyz.shape[1:-1].numel(), sample_step=ny * nx)
    if memo is not None:
        call.output("places", into=memo.view(-1, 3))
    return call.result("rows")


def voxel_pooling_train_forward_wrapper(*arguments: Tensor) -> None:
    """`memo` gets the sample, y and x of each point that is inside, for the caller's backward."""
    *_, height, xyz, feats, out, memo = arguments
    rows = _pillars(xyz, out, height, memo)[:, None, None]
    add_to_rows(out.view(-1, out.shape[3]), feats.flatten(0, 1), rows)


def voxel_pooling_inference_forward_wrapper(*arguments: Tensor) -> None:
    """`xyz` is (B, cameras, D, H, W, 3), and `context` is (B * cameras, C, H, W)."""
    *_, height, xyz, depth, context, out = arguments
    cameras, bins, pixels = len(xyz) * xyz.shape[1], xyz.shape[2], xyz.shape[3:5].numel()
    by_pixel = context.reshape(cameras, out.shape[3], pixels).transpose(1, 2).flatten(0, 1)
    taps = (each.reshape(cameras, bins, pixels) for each in (_pillars(xyz, out, height), depth))
    add_to_rows(out.view(-1, out.shape[3]), by_pixel, *taps)


SHIMS = [
    Shim("voxel_pooling_train_ext", "voxel pooling", by_name(voxel_pooling_train_forward_wrapper)),
    Shim(
        "voxel_pooling_inference_ext",
        "voxel pooling",
        by_name(voxel_pooling_inference_forward_wrapper),
    ),
]

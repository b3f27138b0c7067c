"""mmcv's multi-scale deformable attention, in plain torch."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ...._native.arguments import wide_dtype
from ....maps.sampling import sample
from ..shims import Shim, by_name


def _attend(
    value: Tensor, shapes: Tensor, starts: Tensor, spots: Tensor, weights: Tensor
) -> Tensor:
    """(batch, queries, heads * width), in at least float32.

    Args:
        value: (batch, keys, heads, width): the levels' cells, row by row.
        shapes, starts: (levels, 2) of rows and columns, and (levels,) of each one's first key.
        spots: (batch, queries, heads, levels, points, 2), as x and y from 0 to 1.
        weights: (batch, queries, heads, levels, points).
    """
    value, spots, weights = (each.to(wide_dtype(value.dtype)) for each in (value, spots, weights))
    batch, _, heads, width = value.shape
    by_head = value.permute(0, 2, 3, 1).flatten(0, 1)  # (batch * heads, width, keys)
    # (batch * heads, queries, levels, points, ...)
    spots, weights = (each.transpose(1, 2).flatten(0, 1) for each in (spots, weights))
    total = value.new_zeros(batch * heads, width, spots.shape[1])
    for level, ((rows, columns), start) in enumerate(zip(shapes.tolist(), starts.tolist())):
        maps = by_head[..., start : start + rows * columns].reshape(-1, width, rows, columns)
        sampled = sample(maps, spots[:, :, level])  # (batch * heads, width, queries, points)
        total = total + (sampled * weights[:, None, :, level]).sum(3)
    return total.view(batch, heads * width, spots.shape[1]).transpose(1, 2)


@torch.no_grad()
def ms_deform_attn_forward(value: Tensor, *inputs: Tensor, im2col_step: Any = None) -> Tensor:
    return _attend(value, *inputs[:4]).to(value.dtype).clone(memory_format=torch.contiguous_format)


@torch.enable_grad()
def ms_deform_attn_backward(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    spots: Tensor,
    weights: Tensor,
    gradient: Tensor,
    for_value: Tensor,
    for_spots: Tensor,
    for_weights: Tensor,
    im2col_step: Any = None,
) -> None:
    leaves = [each.detach().requires_grad_() for each in (value, spots, weights)]
    output = _attend(leaves[0], shapes, starts, *leaves[1:])
    found = torch.autograd.grad(output, leaves, gradient.detach().to(output.dtype))
    for buffer, result in zip((for_value, for_spots, for_weights), found):
        buffer.copy_(result)


SHIMS = [
    Shim("_ext", "deformable attention", by_name(ms_deform_attn_forward, ms_deform_attn_backward))
]

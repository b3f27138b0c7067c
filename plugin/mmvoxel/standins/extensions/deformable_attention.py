"""mmcv's multi-scale deformable attention in plain torch, and MapTR's variant of it."""

from __future__ import annotations

import torch
from torch import Tensor

from ..._native.arguments import wide_dtype
from ...ops.rows import gather_rows
from ...ops.sampling import sample
from ..shims import Shim, by_name, fill, gradients_of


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
def ms_deform_attn_forward(value: Tensor, *inputs: Tensor, im2col_step: int = 0) -> Tensor:
    return _attend(value, *inputs[:4]).to(value.dtype).clone(memory_format=torch.contiguous_format)


def ms_deform_attn_backward(value: Tensor, *tensors: Tensor, im2col_step: int = 0) -> None:
    shapes, starts, spots, weights, gradient, *buffers = tensors[:8]

    def forward(value: Tensor, spots: Tensor, weights: Tensor) -> Tensor:
        return _attend(value, shapes, starts, spots, weights)

    fill(buffers, gradients_of(forward, [value, spots, weights], gradient))


def geometric_kernel_attn_cuda_forward(
    value: Tensor, shapes: Tensor, starts: Tensor, pixels: Tensor, weights: Tensor, step: int = 0
) -> Tensor:
    """MapTR's has whole pixels for spots, and holds them within the map."""
    batch, keys, heads, width = value.shape
    rows, columns = shapes[:, :, None].unbind(1)  # each (levels, 1)
    x, y = (x.clamp(min=0).minimum(size - 1) for x, size in zip(pixels.unbind(5), (columns, rows)))
    sample, head = (torch.arange(size, device=value.device) for size in (batch, heads))
    key = sample.view(-1, 1, 1, 1, 1) * keys + starts[:, None] + y * columns + x
    taps = key * heads + head.view(-1, 1, 1), weights.to(wide_dtype(value.dtype))
    index, weights = (each.flatten(3).flatten(0, 2) for each in taps)
    found = gather_rows(value.reshape(-1, width), index.int(), weights, None)
    return found.view(batch, pixels.shape[1], heads * width).clone()  # autograd refuses a view


def geometric_kernel_attn_cuda_backward(value: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    shapes, starts, pixels, weights, gradient = inputs[:5]

    def forward(value: Tensor, weights: Tensor) -> Tensor:
        return geometric_kernel_attn_cuda_forward(value, shapes, starts, pixels, weights)

    return gradients_of(forward, [value, weights], gradient)


_IN_MAPTR = by_name(geometric_kernel_attn_cuda_forward, geometric_kernel_attn_cuda_backward)
SHIMS = [
    Shim("_ext", "deformable attention", by_name(ms_deform_attn_forward, ms_deform_attn_backward)),
    Shim("GeometricKernelAttention", "geometric attention", _IN_MAPTR),
]

"""Multi-scale deformable attention."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch import Tensor

from .._native.arguments import empty, wide_dtype
from .._native.launch import Call
from .._native.operator import ByName, Named, define
from .._native.tracing import is_compiling, is_same_size
from ..checks import as_extents, check_floats, check_shape
from .onnx_forms.attention import deformable_attention as in_onnx
from .rows import gather_rows, may_use_atomics, scatter_rows

MAX_LEVELS = 8


def attend(
    values: Tensor, spots: Tensor, weights: Tensor, add_to: Tensor | None = None, **levels: Any
) -> Tensor:
    """(batch, queries, heads, channels). `levels` are fields of `mmv_attention_args`."""
    call = Call("attend", values.device, values=values, spots=spots, weights=weights, **levels)
    call.set(adds=add_to is not None)
    output = call.output("output", into=add_to)
    call.run()
    return output


def attend_backward(
    gradient: Tensor,
    inputs: Sequence[Tensor],
    buffers: tuple[Tensor, Tensor | None, Tensor],
    **levels: Any,
) -> None:
    """Both are the values, spots and weights. The values' buffer must hold zeros."""
    (values, spots, weights), (for_values, for_spots, for_weights) = inputs, buffers
    call = Call("attend_backward", values.device, values=values, spots=spots, weights=weights)
    call.set(output=gradient, **levels)
    call.output("weight_gradients", into=for_weights)
    if for_spots is not None:
        call.output("spot_gradients", into=for_spots)
    wide = wide_dtype(values.dtype)
    if values.is_cuda and not may_use_atomics(values):
        corners = call.results("corner_rows", "corner_weights")
        rows, shares = (each.flatten(3).flatten(0, 2) for each in corners)
        count = values.shape[0] * values.shape[1] * values.shape[2]
        sums = scatter_rows(gradient.detach().flatten(0, 2), rows, shares, None, count)
    else:
        sums = for_values if values.dtype == wide else torch.zeros_like(for_values, dtype=wide)
        call.output("value_gradients", into=sums)
        call.run()
    if sums is not for_values:
        for_values.copy_(sums.view(for_values.shape))


def _levels(heights: Sequence[int], widths: Sequence[int]) -> ByName:
    return dict(heights=tuple(heights), widths=tuple(widths), levels=len(heights), axes=2)


@define(lambda gradient, *inputs: tuple(each.new_empty(each.shape) for each in inputs[:3]))
def _deformable_attention_backward(
    gradient: Tensor,
    values: Tensor,
    spots: Tensor,
    weights: Tensor,
    heights: Sequence[int],
    widths: Sequence[int],
) -> tuple[Tensor, Tensor, Tensor]:
    for_values, for_spots, for_weights = (
        empty(each.device, *each.shape, dtype=each.dtype) for each in (values, spots, weights)
    )
    buffers = for_values.zero_(), for_spots, for_weights
    attend_backward(gradient, (values, spots, weights), buffers, **_levels(heights, widths))
    return buffers


def _by_gathering(
    values: Tensor, spots: Tensor, weights: Tensor, heights: Sequence[int], widths: Sequence[int]
) -> Tensor:
    """The same sums, from ops that autograd can differentiate again."""
    batch, keys, heads, channels = values.shape
    sides = torch.tensor([*zip(widths, heights)], device=values.device)[:, None]  # (levels, 1, 2)
    at = spots.to(wide_dtype(values.dtype))[..., None, :] * sides[:, None] - 0.5
    corners = at.detach().floor() + sides.new_tensor([[0, 0], [1, 0], [0, 1], [1, 1]])
    is_inside = ((corners >= 0) & (corners < sides[:, None])).all(6)  # (..., levels, points, 4)
    x_shares, y_shares = torch.where(corners > at, at - corners + 1, corners + 1 - at).unbind(6)
    x, y = corners.long().unbind(6)
    columns, cells = sides[..., :1], sides[..., :1] * sides[..., 1:]
    sample, head = (torch.arange(size, device=values.device) for size in (batch, heads))
    key = sample.view(-1, 1, 1, 1, 1, 1) * keys + cells.cumsum(0) - cells + y * columns + x
    rows = (key * heads + head.view(-1, 1, 1, 1)).masked_fill(~is_inside, -1).int()
    shares = (x_shares * y_shares).masked_fill(~is_inside, 0) * weights[..., None].to(at.dtype)
    rows, shares = (each.flatten(3).flatten(0, 2) for each in (rows, shares))
    return gather_rows(values.flatten(0, 2), rows, shares, None).view(*spots.shape[:3], channels)


def _backward(saved: Named, gradient: Tensor) -> ByName:
    # As views, so that one input's gradient leaves out its path through another.
    inputs = {name: vars(saved)[name][:] for name in ("values", "spots", "weights")}
    arguments = *inputs.values(), saved.heights, saved.widths
    if not torch.is_grad_enabled():
        return dict(zip(inputs, _deformable_attention_backward(gradient, *arguments)))
    wanted = {name: inputs[name] for name in saved.needs}
    output = _by_gathering(*arguments)
    found = torch.autograd.grad(output, [*wanted.values()], gradient, create_graph=True)
    return dict(zip(wanted, found))


@define(
    lambda values, spots, *others: values.new_empty(*spots.shape[:3], values.shape[3]),
    _backward,
    onnx_form=in_onnx,
)
def _deformable_attention(
    values: Tensor, spots: Tensor, weights: Tensor, heights: Sequence[int], widths: Sequence[int]
) -> Tensor:
    return attend(values, spots, weights, **_levels(heights, widths))


def _sides(shapes: Any) -> list[list[int]]:
    if isinstance(shapes, Tensor) and shapes.is_cuda:
        raise ValueError(
            "shapes is on a GPU, where reading it would wait; pass a list of (rows, columns)"
        )
    if not 1 <= len(shapes) <= MAX_LEVELS:
        raise ValueError(f"shapes has {len(shapes)} levels, but it must have 1 to {MAX_LEVELS}")
    if is_compiling():
        return [[int(rows), int(columns)] for rows, columns in shapes]
    if not all(hasattr(each, "__len__") for each in shapes):
        raise ValueError(f"shapes is {shapes!r}, but it must be a list of (rows, columns)")
    return [as_extents("a level's shape", each, 2, 1) for each in shapes]


def deformable_attention(
    values: Tensor, shapes: Sequence[Sequence[int]], spots: Tensor, weights: Tensor
) -> Tensor:
    """Multi-scale deformable attention, as in Deformable DETR, BEVFormer and MapTR.

    Each head of each query sums weighted samples of some feature maps, the levels. A sample is
    bilinear, with zeros outside the map. No sample is stored. The gradient goes to `values`,
    `spots` and `weights`, and each of those may have its own dtype.

    On CUDA, the last bits of the gradient of `values` vary from run to run, unless
    `torch.use_deterministic_algorithms` is on.

    Args:
        values: (B, K, heads, C). The K keys are the cells of each level in turn, row by row.
        shapes: each level's (rows, columns), for up to 8 levels.
        spots: (B, Q, heads, levels, points, 2), as x and y. 0 and 1 are the map's outer edges.
        weights: (B, Q, heads, levels, points).

    Returns:
        (B, Q, heads * C), in the dtype of `values`.

    Example:
        >>> from mmvoxel import ops
        >>> values = torch.tensor([1.0, 2, 3, 4]).view(1, 4, 1, 1)
        >>> spots = torch.tensor([[0.5, 0.5], [0.75, 0.25]]).view(1, 1, 1, 1, 2, 2)
        >>> weights = torch.tensor([1.0, 10]).view(1, 1, 1, 1, 2)
        >>> ops.deformable_attention(values, [(2, 2)], spots, weights).tolist()
        [[[22.5]]]
    """
    for name, tensor in dict(values=values, spots=spots, weights=weights).items():
        check_floats(name, tensor)
    heights, widths = map(list, zip(*_sides(shapes)))
    check_shape("values", values, (None, None, None, None), values)
    batch, keys, heads, _ = values.shape
    cells = sum(rows * columns for rows, columns in zip(heights, widths))
    if not is_same_size(keys, cells):
        raise ValueError(f"values has {keys} keys, but the levels in shapes have {cells} cells")
    check_shape("spots", spots, (batch, None, heads, len(heights), None, 2), values)
    check_shape("weights", weights, spots.shape[:5], values)
    return _deformable_attention(values, spots, weights, heights, widths).flatten(2)

"""mmcv's multi-scale deformable attention, and three projects' variants of it."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..._native import abi
from ...ops.attention import attend, attend_backward
from ..shims import Shim, by_name


def _levels(values: Tensor, shapes: Tensor, starts: Tensor, sampling: int) -> dict[str, Any]:
    """On a GPU this check would wait, so there the kernel makes it."""
    if not values.is_cuda:
        for (rows, columns), start in zip(shapes.tolist(), starts.tolist()):
            if min(rows, columns, start) < 0 or start + rows * columns > values.shape[1]:
                raise ValueError(
                    f"a level has {rows} x {columns} cells from key {start}, but there are "
                    f"{values.shape[1]} keys; pass the shapes of the feature maps"
                )
    return dict(shapes=shapes, starts=starts.to(shapes.dtype), sampling=sampling, axes=2)


def as_the_kernel_reads(tensor: Tensor, levels: int) -> Tensor:
    """mmcv counts levels by the shapes. UniAD passes more, so only the buffer's start is read."""
    if tensor.dim() < 5 or tensor.shape[3] <= levels:
        return tensor
    shape = torch.Size([*tensor.shape[:3], levels, *tensor.shape[4:]])
    return tensor.reshape(-1)[: shape.numel()].view(shape)


def _merge_heads(output: Tensor) -> Tensor:
    """It is no view, which a custom autograd function could not return safely."""
    return output.flatten(2).detach()


def _split_heads(gradient: Tensor, values: Tensor) -> Tensor:
    return gradient.reshape(*gradient.shape[:2], *values.shape[2:])


def ms_deform_attn_forward(
    values: Tensor, shapes: Tensor, starts: Tensor, *samples: Any, im2col_step: int = 0
) -> Tensor:
    spots, weights = (as_the_kernel_reads(each, len(shapes)) for each in samples[:2])
    levels = _levels(values, shapes, starts, abi.CENTRES)
    return _merge_heads(attend(values, spots, weights, **levels))


def ms_deform_attn_backward(
    values: Tensor, shapes: Tensor, starts: Tensor, *others: Any, im2col_step: int = 0
) -> None:
    spots, weights, gradient, for_values, for_spots, for_weights = (
        as_the_kernel_reads(each, len(shapes)) for each in others[:6]
    )
    attend_backward(
        _split_heads(gradient, values),
        (values, spots, weights),
        (for_values, for_spots, for_weights),
        **_levels(values, shapes, starts, abi.CENTRES),
    )


def geometric_kernel_attn_cuda_forward(
    values: Tensor, shapes: Tensor, starts: Tensor, pixels: Tensor, weights: Tensor, step: int = 0
) -> Tensor:
    levels = _levels(values, shapes, starts, abi.WHOLE_CELLS)
    return _merge_heads(attend(values, pixels.float(), weights, **levels))


def geometric_kernel_attn_cuda_backward(values: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    shapes, starts, pixels, weights, gradient = others[:5]
    for_values, for_weights = values.new_zeros(values.shape), weights.new_empty(weights.shape)
    attend_backward(
        _split_heads(gradient, values),
        (values, pixels.float(), weights),
        (for_values, None, for_weights),
        **_levels(values, shapes, starts, abi.WHOLE_CELLS),
    )
    return for_values, for_weights


def _by_group(weights: Tensor) -> Tensor:
    """(B, anchors, points, cameras, scales, groups) as (B, anchors, groups, levels, points)."""
    return weights.flatten(3, 4).permute(0, 1, 4, 3, 2)


def _as_attention(
    feats: Tensor, shapes: Tensor, starts: Tensor, spots: Tensor, weights: Tensor
) -> tuple[tuple[Tensor, Tensor, Tensor], dict[str, Any]]:
    """Sparse4D's groups are heads, and each scale of each camera is a level."""
    scales, groups = weights.shape[4:]
    values = feats.reshape(*feats.shape[:2], groups, feats.shape[2] // groups)
    spots = spots.transpose(2, 3)[:, :, :, None].expand(-1, -1, -1, scales, -1, -1).flatten(2, 3)
    inputs = values, spots[:, :, None].expand(-1, -1, groups, -1, -1, -1), _by_group(weights)
    return inputs, _levels(values, shapes.flatten(0, 1), starts.flatten(), abi.CENTRES_INSIDE)


def deformable_aggregation_forward(*tensors: Tensor) -> Tensor:
    inputs, levels = _as_attention(*tensors)
    return _merge_heads(attend(*inputs, **levels))


@torch.no_grad()
def deformable_aggregation_backward(*tensors: Tensor) -> None:
    inputs, levels = _as_attention(*tensors[:5])
    (values, spots, _), (gradient, for_feats, for_spots, for_weights) = inputs, tensors[5:]
    by_level = spots.new_empty(spots.shape)
    buffers = for_feats.view(values.shape), by_level, _by_group(for_weights)
    attend_backward(_split_heads(gradient, values), inputs, buffers, **levels)
    by_level = by_level.view(*spots.shape[:3], *for_weights.shape[3:5], *spots.shape[4:])
    torch.sum(by_level, (2, 4), out=for_spots.transpose(2, 3))


def _by_point(tensor: Tensor) -> Tensor:
    """SparseBEV does not sum its (B, Q, P, any) points, so each is a query with one sample."""
    return tensor.flatten(1, 2)[:, :, None, None, None]


def _one_level(maps: Tensor) -> tuple[Tensor, dict[str, Any]]:
    """Of (B, cameras, rows, columns, channels)."""
    level = dict(heights=(maps.shape[2],), widths=(maps.shape[3],), sampling=abi.CORNERS, axes=3)
    return maps.flatten(1, 3)[:, :, None], level


def _sample_cameras(*tensors: Tensor) -> Tensor:
    *levels, spots, weights = tensors
    output: Any = None
    for maps, weight in zip(levels, _by_point(weights).unbind(5)):
        values, level = _one_level(maps)
        output = attend(values, _by_point(spots), weight, output, **level)
    return output.view(*spots.shape[:3], output.shape[3]).transpose(2, 3).detach()


def _sample_cameras_backward(gradient: Tensor, *tensors: Tensor) -> list[Tensor]:
    *levels, spots, weights = tensors
    *for_levels, for_spots, for_weights = found = [x.new_zeros(x.shape) for x in tensors]
    gradient = gradient.transpose(2, 3).flatten(1, 2)[:, :, None]
    for at, (maps, for_maps) in enumerate(zip(levels, for_levels)):
        values, level = _one_level(maps)
        inputs = values, _by_point(spots), _by_point(weights)[..., at]
        buffers = for_maps.view(values.shape), _by_point(for_spots), _by_point(for_weights)[..., at]
        attend_backward(gradient, inputs, buffers, adds=True, **level)
    return found


_IN_MAPTR = by_name(geometric_kernel_attn_cuda_forward, geometric_kernel_attn_cuda_backward)
_IN_SPARSE4D = by_name(deformable_aggregation_forward, deformable_aggregation_backward)
_IN_SPARSEBEV: dict[str, Any] = {
    f"_ms_deform_attn_cuda_{levels}_{name}": function
    for levels in ("c2345", "c23456")
    for name, function in dict(forward=_sample_cameras, backward=_sample_cameras_backward).items()
}
SHIMS = [
    Shim("_ext", "deformable attention", by_name(ms_deform_attn_forward, ms_deform_attn_backward)),
    Shim("GeometricKernelAttention", "geometric attention", _IN_MAPTR),
    Shim("deformable_aggregation_ext", "deformable aggregation", _IN_SPARSE4D),
    Shim("_msmv_sampling_cuda", "sampling of cameras", _IN_SPARSEBEV),
]

"""Deformable attention and its variants, forward and backward."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from ..peers import OURS, TORCH, Contenders
from . import Case, both_passes, calls, stand_in, through_mmcv

HEADS, CHANNELS = 8, 32
PYRAMID = (116, 200), (58, 100), (29, 50), (15, 25)  # of BEVFormer-base


def _inputs(
    batch: int, queries: int, sides: Sequence[tuple[int, int]], points: int, device: torch.device
) -> list[Tensor]:
    """Each query is at a random place, and its spots lie a few cells around that."""
    shapes = torch.tensor(sides)
    cells = shapes.prod(1)
    offsets = 3 * torch.randn(batch, queries, HEADS, len(sides), points, 2)
    spots = torch.rand(batch, queries, 1, 1, 1, 2) + offsets / shapes.flip(1)[:, None]
    values = torch.randn(batch, int(cells.sum()), HEADS, CHANNELS)
    tensors = values, shapes, cells.cumsum(0) - cells, spots, torch.rand(spots.shape[:5])
    return [each.to(device) for each in tensors]


def attention(size: Any, device: torch.device) -> Contenders:
    """The peer in torch is the form that mmcv itself falls back on."""
    values, shapes, starts, spots, weights = _inputs(*size, device)  # type: ignore[call-arg]
    gradient = torch.randn(*spots.shape[:2], HEADS * CHANNELS, device=device)

    def step(attend: Callable[..., Tensor]) -> list[Tensor]:
        # A spot's gradient jumps at a cell's edge, where the two forms round differently.
        return both_passes(attend, [values, weights, spots], gradient)[:3]

    def in_kernel(wrapper: Any) -> list[Tensor]:
        apply = wrapper.MultiScaleDeformableAttnFunction.apply
        return step(lambda v, w, s: apply(v, shapes, starts, s, w, 64))

    found = through_mmcv("multi_scale_deform_attn", device, in_kernel)
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch as plain

    return {**found, **calls(torch=lambda: step(lambda v, w, s: plain(v, shapes, s, w)))}


def geometric(size: Any, device: torch.device) -> Contenders:
    values, shapes, starts, spots, weights = _inputs(*size, device)  # type: ignore[call-arg]
    sides = shapes[0].flip(0)
    pixels, ours = (spots * sides).long(), stand_in("GeometricKernelAttention")
    given = values, shapes, starts, pixels, weights
    gradient = torch.randn(*spots.shape[:2], HEADS * CHANNELS, device=device)

    def by_bags(values: Tensor, weights: Tensor) -> Tensor:
        x, y = pixels.clamp(min=0).minimum(sides - 1).unbind(5)
        samples = torch.arange(len(values), device=device).view(-1, 1, 1, 1, 1)
        heads = torch.arange(HEADS, device=device).view(-1, 1, 1)
        rows = ((samples * values.shape[1] + y * sides[0] + x) * HEADS + heads).flatten(0, 3)
        options: Any = dict(mode="sum", per_sample_weights=weights.flatten(0, 3))
        return F.embedding_bag(rows, values.view(-1, CHANNELS), **options).view(gradient.shape)

    def in_kernel() -> list[Tensor]:
        output = ours.geometric_kernel_attn_cuda_forward(*given, 64)
        return [output, *ours.geometric_kernel_attn_cuda_backward(*given, gradient, 64)]

    return calls(
        **{OURS: in_kernel, TORCH: lambda: both_passes(by_bags, [values, weights], gradient)}
    )


def aggregation(anchors: int, device: torch.device) -> Contenders:
    """Sparse4D's: 13 points of each anchor, in six cameras of which about one sees it."""
    sides = [(64 >> level, 176 >> level) for level in range(4)]
    shapes = torch.tensor([sides] * 6, dtype=torch.int32, device=device)
    cells = shapes.prod(2).flatten()
    starts = (cells.cumsum(0) - cells).view(6, 4).int()
    feats = torch.randn(1, int(cells.sum()), HEADS * CHANNELS, device=device)
    spots = torch.rand(1, anchors, 1, 6, 2, device=device) * feats.new_tensor([6, 1])
    spots = spots + 0.02 * torch.randn(1, anchors, 13, 6, 2, device=device)
    weights = torch.rand(1, anchors, 13, 6, 4, HEADS, device=device)
    gradient, ours = torch.randn_like(feats[:, :anchors]), stand_in("deformable_aggregation_ext")

    def in_kernel() -> list[Tensor]:
        given = feats, shapes, starts, spots, weights
        output = ours.deformable_aggregation_forward(*given)
        buffers = [torch.zeros_like(each) for each in (feats, spots, weights)]
        ours.deformable_aggregation_backward(*given, gradient, *buffers)
        return [output, buffers[0]]

    def by_sampling(feats: Tensor, spots: Tensor, weights: Tensor) -> Tensor:
        by_camera, total = spots[0].movedim(2, 0), feats.new_zeros(())
        is_inside = ((by_camera > 0) & (by_camera < 1)).all(3)
        levels = feats.view(6, -1, HEADS * CHANNELS).split([a * b for a, b in sides], 1)
        for level, side, weight in zip(levels, sides, weights[0].unbind(3)):
            maps = level.unflatten(1, side).permute(0, 3, 1, 2)
            sampled = F.grid_sample(maps, 2 * by_camera - 1, align_corners=False)
            shares = weight.permute(2, 3, 0, 1) * is_inside[:, None]
            total = total + (sampled.unflatten(1, (HEADS, -1)) * shares[:, :, None]).sum((0, 4))
        return total.flatten(0, 1).t()[None]

    def in_torch() -> list[Tensor]:
        return both_passes(by_sampling, [feats, spots, weights], gradient)

    return calls(**{OURS: in_kernel, TORCH: in_torch})


def cameras(queries: int, device: torch.device) -> Contenders:
    """SparseBEV's sampling of one frame, in four groups. The peer is its kind of fallback."""
    levels = [torch.randn(4, 6, 64 >> at, 176 >> at, 64, device=device) for at in range(4)]
    spots, weights = (torch.rand(4, queries, 4, size, device=device) for size in (3, 4))
    spots[..., 2] = (5 * spots[..., 2]).round() / 5
    gradient, ours = torch.randn(4, queries, 64, 4, device=device), stand_in("_msmv_sampling_cuda")
    inputs = [*levels, spots, weights]

    def in_kernel() -> list[Tensor]:
        output = ours._ms_deform_attn_cuda_c2345_forward(*inputs)
        return [output, ours._ms_deform_attn_cuda_c2345_backward(gradient, *inputs)[0]]

    def by_sampling(*tensors: Tensor) -> Tensor:
        grid = 2 * tensors[4][:, :, :, None] - 1
        terms = [
            F.grid_sample(maps.movedim(4, 1), grid, align_corners=True)[..., 0] * weight[:, None]
            for maps, weight in zip(tensors[:4], tensors[5].unbind(3))
        ]
        return sum(terms[1:], terms[0]).transpose(1, 2)

    return calls(**{OURS: in_kernel, TORCH: lambda: both_passes(by_sampling, inputs, gradient)})


CASES = [
    Case(
        "attention",
        {
            "700 queries": (1, 700, [(200, 100)], 4),
            "10x 700 queries": (1, 7000, [(200, 100)], 4),
            "MapTRv2, batch 4": (4, 7000, [(200, 100)], 4),
            "BEVFormer-base": (6, 10000, PYRAMID, 8),
        },
        attention,
    ),
    Case(
        "geometric attention",
        {"500 queries": (6, 500, [(15, 25)], 15), "10x 500 queries": (6, 5000, [(15, 25)], 15)},
        geometric,
    ),
    Case("deformable aggregation", {"90 anchors": 90, "10x 90 anchors": 900}, aggregation),
    Case("SparseBEV's sampling", {"90 queries": 90, "10x 90 queries": 900}, cameras),
]

"""The BEV pools, grouping, focal loss and torch_scatter. A peer is given what the op is given."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from mmvoxel.standins.packages import torch_scatter

from ..detector_ops import BEV_SIZE, frustum_cells
from ..peers import OURS, TORCH, Contenders
from . import Case, both_passes, calls, stand_in, through_mmcv

CHANNELS = 80


def _rays(batch: int, device: torch.device) -> list[Tensor]:
    """Each point of the frustums in a 100 x 50 grid: its depth, pixel and cell, by rising cell."""
    fine = frustum_cells(device).repeat(batch, 1, 1, 1)
    rows, columns = fine.div(4 * BEV_SIZE[1], rounding_mode="floor"), fine % BEV_SIZE[1]
    cameras, _, y, x = at = (fine >= 0).nonzero(as_tuple=True)
    samples = cameras.div(6, rounding_mode="floor")
    cells = (samples * 100 + rows[at]) * 50 + columns[at].div(4, rounding_mode="floor")
    depths, pixels = (fine.flatten() >= 0).nonzero()[:, 0], (cameras * 15 + y) * 25 + x
    return [each[cells.argsort()].int() for each in (depths, pixels, cells)]


def _intervals(keys: Tensor) -> tuple[Tensor, Tensor]:
    lengths = keys.unique_consecutive(return_counts=True)[1].int()
    return lengths, lengths.cumsum(0).int() - lengths


def bev_pool(batch: int, device: torch.device) -> Contenders:
    cells, ours = _rays(batch, device)[2], stand_in("bev_pool_ext")
    rows = cells.div(50, rounding_mode="floor")
    coords = torch.stack(
        [rows % 100, cells % 50, 0 * rows, rows.div(100, rounding_mode="floor")], 1
    )
    rest = coords, *_intervals(cells), batch, 1, 100, 50
    feats = torch.randn(len(cells), CHANNELS, device=device)
    gradient = torch.randn(batch, 1, 100, 50, CHANNELS, device=device)

    def in_torch() -> list[Tensor]:
        h, w, _, sample = coords.unbind(1)
        index = w.add(h, alpha=50).add_(sample, alpha=5000).long()
        sums = torch.zeros_like(gradient)
        sums.view(-1, CHANNELS).index_add_(0, index, feats)
        return [sums, gradient.view(-1, CHANNELS).index_select(0, index)]

    def in_kernel() -> list[Tensor]:
        return [ours.bev_pool_forward(feats, *rest), ours.bev_pool_backward(gradient, *rest)]

    return calls(**{OURS: in_kernel, TORCH: in_torch})


def bev_pool_v2(batch: int, device: torch.device, backward: bool) -> Contenders:
    """Going backward, BEVDet's wrapper sorts the rays again, and that is timed too."""
    ranks, ours = _rays(batch, device), stand_in("bev_pool_v2_ext")
    depth = torch.rand(batch, 6, 68, 15, 25, device=device)
    feat = torch.randn(batch, 6, 15, 25, CHANNELS, device=device)
    gradient, intervals = (
        torch.randn(batch, 1, 100, 50, CHANNELS, device=device),
        _intervals(ranks[2]),
    )
    every_cell = torch.arange(batch * 5000, dtype=torch.int32, device=device)

    def in_kernel() -> list[Tensor]:
        out = torch.zeros_like(gradient)
        ours.bev_pool_v2_forward(depth, feat, out, *ranks, *intervals)
        if not backward:
            return [out]
        order, buffers = ranks[1].argsort(), [torch.zeros_like(each) for each in (depth, feat)]
        by_pixel = [each[order] for each in ranks]
        ours.bev_pool_v2_backward(
            gradient, *buffers, depth, feat, *by_pixel, *_intervals(by_pixel[1])
        )
        return [out, *buffers]

    def by_bags(depth: Tensor, feat: Tensor) -> Tensor:
        offsets = torch.searchsorted(ranks[2], every_cell, out_int32=True)
        options: Any = dict(
            mode="sum", per_sample_weights=depth.flatten().index_select(0, ranks[0])
        )
        return F.embedding_bag(ranks[1], feat.view(-1, CHANNELS), offsets, **options).view_as(
            gradient
        )

    def in_torch() -> list[Tensor]:
        return both_passes(by_bags, [depth, feat], gradient) if backward else [by_bags(depth, feat)]

    return calls(**{OURS: in_kernel, TORCH: in_torch})


def bev_depth(batch: int, device: torch.device) -> Contenders:
    """BEVDepth's, of which about a third of the points are outside."""
    xyz = torch.randint(-10, 118, (batch, 100_000, 3), dtype=torch.int32, device=device)
    xyz[..., 2], feats = 0, torch.randn(batch, 100_000, CHANNELS, device=device)
    pool = stand_in("voxel_pooling_train_ext").voxel_pooling_train_forward_wrapper

    def in_kernel() -> list[Tensor]:
        out, memo = feats.new_zeros(batch, 108, 108, CHANNELS), torch.full_like(xyz, -1)
        pool(batch, 100_000, CHANNELS, 108, 108, 1, xyz, feats, out, memo)
        return [out]

    def in_torch() -> list[Tensor]:
        x, y, _ = xyz.long().unbind(2)
        rows = (torch.arange(batch, device=device)[:, None] * 108 + y) * 108 + x
        rows = rows.masked_fill((torch.minimum(x, y) < 0) | (torch.maximum(x, y) >= 108), -1) + 1
        sums = feats.new_zeros(batch * 108 * 108 + 1, CHANNELS)
        sums.index_add_(0, rows.flatten(), feats.flatten(0, 1))
        return [sums[1:].view(batch, 108, 108, CHANNELS)]

    return calls(**{OURS: in_kernel, TORCH: in_torch})


def grouping(size: tuple[int, int, int], device: torch.device) -> Contenders:
    """PointNet++'s, with 64 channels. mmcv's wrapper allocates on a GPU, so this one is ours."""
    batch, centres, members = size
    feats, ours = torch.randn(batch, 64, 4096, device=device), stand_in("pointnet2_batch_cuda")
    index = torch.randint(4096, (batch, centres, members), dtype=torch.int32, device=device)
    gradient = torch.randn(batch, 64, centres, members, device=device)

    def in_kernel() -> list[Tensor]:
        out, for_feats = torch.empty_like(gradient), torch.zeros_like(feats)
        ours.group_points_wrapper(batch, 64, 4096, centres, members, feats, index, out)
        ours.group_points_grad_wrapper(
            batch, 64, 4096, centres, members, gradient, index, for_feats
        )
        return [out, for_feats]

    def in_torch() -> list[Tensor]:
        spread = index.flatten(1)[:, None].long().expand(-1, 64, -1)
        for_feats = torch.zeros_like(feats).scatter_add_(2, spread, gradient.flatten(2))
        return [feats.gather(2, spread).view_as(gradient), for_feats]

    return calls(**{OURS: in_kernel, TORCH: in_torch})


def interpolation(points: int, device: torch.device) -> Contenders:
    feats, gradient = (torch.randn(4, 128, size, device=device) for size in (1024, points))
    index = torch.randint(1024, (4, points, 3), dtype=torch.int32, device=device)
    weights = torch.rand(index.shape, device=device)

    def in_kernel(wrapper: Any) -> list[Tensor]:
        return both_passes(
            lambda x: wrapper.three_interpolate(x, index, weights), [feats], gradient
        )

    def by_gathering(feats: Tensor) -> Tensor:
        spread = index.long().flatten(1)[:, None].expand(-1, 128, -1)
        return (feats.gather(2, spread).view(4, 128, points, 3) * weights[:, None]).sum(3)

    found = through_mmcv("three_interpolate", device, in_kernel)
    return {**found, **calls(torch=lambda: both_passes(by_gathering, [feats], gradient))}


def focal_loss(rows: int, device: torch.device) -> Contenders:
    logits, targets = (
        torch.randn(rows, 10, device=device),
        torch.randint(11, (rows,), device=device),
    )
    gradient = torch.rand_like(logits)

    def in_kernel(wrapper: Any) -> list[Tensor]:
        loss = wrapper.sigmoid_focal_loss
        return both_passes(lambda x: loss(x, targets, 2.0, 0.25, None, "none"), [logits], gradient)

    def in_torch(logits: Tensor) -> Tensor:
        is_target = (targets[:, None] == torch.arange(10, device=device)).float()
        wrong = (logits.sigmoid() - is_target).square() * (0.75 - 0.5 * is_target)
        return wrong * F.binary_cross_entropy_with_logits(logits, is_target, reduction="none")

    found = through_mmcv("focal_loss", device, in_kernel)
    return {**found, **calls(torch=lambda: both_passes(in_torch, [logits], gradient))}


def scatter(size: tuple[int, int, int], device: torch.device, reduce: str) -> Contenders:
    """An (N, 1) index, into the middle of three axes. The peer is what torch_scatter itself does
    for a sum or a mean. For a maximum it is torch's, and then a second pass for the rows."""
    batch, rows, groups = size
    values = torch.randn(batch, rows, 64, device=device)
    index = torch.randint(groups, (batch, rows, 1), device=device)
    spread, shape = index.expand_as(values), (batch, groups, 64)

    def in_kernel() -> list[Tensor]:
        found = torch_scatter.scatter(values, index, 1, None, groups, reduce, with_rows=True)
        return list(found) if reduce == "max" else [found]

    def sums() -> list[Tensor]:
        found = values.new_zeros(shape).scatter_add_(1, spread, values)
        if reduce == "mean":
            ones = values.new_ones(index.shape)
            found /= values.new_zeros(batch, groups, 1).scatter_add_(1, index, ones).clamp_(min=1)
        return [found]

    def maxima() -> list[Tensor]:
        found = values.new_zeros(shape).scatter_reduce_(
            1, spread, values, "amax", include_self=False
        )
        numbers = torch.arange(rows, dtype=values.dtype, device=device)[:, None]
        rivals = torch.where(values == found.gather(1, spread), numbers, rows)
        return [
            found,
            values.new_full(shape, rows).scatter_reduce_(1, spread, rivals, "amin").long(),
        ]

    return calls(**{OURS: in_kernel, TORCH: maxima if reduce == "max" else sums})


_BATCHES = {"batch 1": 1, "10x batch 1": 10}
_SCATTERED = {
    "27,100 rows": (1, 27_100, 6000),
    "10x 27,100 rows": (1, 271_000, 60_000),
    "8 x 10,000 rows": (8, 10_000, 2000),
}
CASES = [
    Case("bev_pool, both passes", _BATCHES, bev_pool),
    Case("bev_pool_v2", _BATCHES, functools.partial(bev_pool_v2, backward=False)),
    Case("bev_pool_v2, both passes", _BATCHES, functools.partial(bev_pool_v2, backward=True)),
    Case("BEVDepth's pooling", _BATCHES, bev_depth),
    Case(
        "grouping, both passes", {"1 x 256": (1, 256, 16), "16 x 1,024": (16, 1024, 32)}, grouping
    ),
    Case("interpolation, both passes", {"1,000": 1000, "10x 1,000": 10_000}, interpolation),
    Case("focal loss, both passes", {"900 rows": 900, "300,000 rows": 300_000}, focal_loss),
    *(
        Case(f"scatter_{reduce}", _SCATTERED, functools.partial(scatter, reduce=reduce))
        for reduce in ("sum", "mean", "max")
    ),
]

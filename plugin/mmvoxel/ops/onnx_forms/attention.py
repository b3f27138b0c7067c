"""Deformable attention, by one GridSample for each level."""

from __future__ import annotations

from typing import Sequence

from torch import Tensor
from torch.nn import functional as F

from .indexing import widened


def deformable_attention(
    values: Tensor, spots: Tensor, weights: Tensor, heights: Sequence[int], widths: Sequence[int]
) -> Tensor:
    batch, _, heads, channels = values.shape
    by_head = widened(values).permute(0, 2, 3, 1).flatten(0, 1)  # (batch * heads, channels, keys)
    levels = by_head.split([rows * columns for rows, columns in zip(heights, widths)], 2)
    # (batch * heads, levels, points, queries, ...)
    spots, weights = (x.to(by_head.dtype).movedim(1, 4).flatten(0, 1) for x in (spots, weights))
    sums = []
    for at, level in enumerate(levels):
        maps = level.reshape(batch * heads, channels, heights[at], widths[at])
        sampled = F.grid_sample(maps, 2 * spots[:, at] - 1, align_corners=False)
        sums.append((sampled * weights[:, at, None]).sum(2))
    total = sum(sums[1:], sums[0]).view(batch, heads, channels, spots.shape[3])
    return total.permute(0, 3, 1, 2).to(values.dtype)

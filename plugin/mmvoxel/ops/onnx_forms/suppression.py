"""Greedy NMS at fixed shapes, as one loop that takes the best box and drops its rivals."""

from __future__ import annotations

from typing import Callable

import torch
from torch import Tensor

DROPPED = -1.0  # as a score


def _clamped(values: Tensor, bound: Tensor) -> Tensor:
    return torch.minimum(torch.maximum(values, -bound), bound)


def _integrals(x: Tensor, y: Tensor, half_x: Tensor, half_y: Tensor) -> Tensor:
    """Of y dx along each edge of (5, N) closed outlines, as `clamped_integral` in geometry.h."""
    run, rise, within = x[1:] - x[:-1], y[1:] - y[:-1], _clamped(x, half_x)
    slope = rise / torch.where(run == 0, 1, run)
    start, end = y[:-1] + slope * (within - x)[:-1], y[1:] + slope * (within - x)[1:]
    low, high = torch.minimum(start, end), torch.maximum(start, end)
    first, last = _clamped(low, half_y), _clamped(high, half_y)
    sums = (first - low) * first + (last - first) * (first + last) / 2 + (high - last) * last
    return (within[1:] - within[:-1]) * torch.where(first == last, first, sums / (high - low))


def overlaps_with_one(boxes: Tensor) -> Callable[[Tensor], Tensor]:
    """For (N, 5) rotated boxes: gives the (N,) IoUs with the box of a (1,) row."""
    x, y, width, height, angle = boxes.unbind(1)
    cos, sin, areas = angle.cos(), angle.sin(), width * height
    along = boxes.new_tensor([[1], [1], [-1], [-1], [1]]) * width / 2
    across = boxes.new_tensor([[1], [-1], [-1], [1], [1]]) * height / 2
    corner_x, corner_y = along * cos - across * sin, along * sin + across * cos
    frames = torch.stack([x, y, width.abs() / 2, height.abs() / 2, cos, sin, areas])

    def overlaps(row: Tensor) -> Tensor:
        own_x, own_y, half_x, half_y, c, s, area = frames.index_select(1, row).unbind()
        dx, dy = frames[0] - own_x + corner_x, frames[1] - own_y + corner_y
        shared = _integrals(dx * c + dy * s, dy * c - dx * s, half_x, half_y).sum(0).abs()
        return shared / (frames[6] + area - shared)

    return overlaps


def greedy_picks(scores: Tensor, limit: int, rivals_of: Callable[[Tensor], Tensor]) -> Tensor:
    """(limit,) places in the flattened scores, by falling score, and then -1.

    Args:
        scores: (classes, N), or DROPPED. A box competes only within a class.
        rivals_of: from a (1,) box's row, the (N,) mask of the boxes that it suppresses.
    """
    classes, count = scores.shape
    labels, rows, turns = torch.arange(classes)[:, None], torch.arange(count), torch.arange(limit)

    def goes_on(turn: Tensor, left: Tensor, picks: Tensor) -> Tensor:
        return (turn < limit) & (left.max() > DROPPED)

    def pick(turn: Tensor, left: Tensor, picks: Tensor) -> tuple[Tensor, ...]:
        best = left.argmax(0, keepdim=True)
        row = best % count
        is_out = ((labels == best // count) & (rivals_of(row) | (rows == row))).flatten()
        return turn + 1, torch.where(is_out, DROPPED, left), torch.where(turns == turn, best, picks)

    start = torch.tensor(0), scores.flatten(), torch.full((limit,), -1)
    return torch.while_loop(goes_on, pick, start)[2]

"""Sampling and resizing of feature maps.

On CUDA, torch adds these gradients with atomics, and so refuses them in deterministic mode. Each
function then takes another route to the same values.
"""

from __future__ import annotations

from typing import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from .point_voxel import spdevoxelize


def sample(maps: Tensor, spots: Tensor) -> Tensor:
    """(N, C, Y, X) maps at (N, A, B, 2) spots, as x and y from 0 to 1, give (N, C, A, B)."""
    if not torch.are_deterministic_algorithms_enabled():
        return F.grid_sample(maps, 2 * spots - 1, align_corners=False)
    count, channels, rows, columns = maps.shape
    x, x_weights = _two_nearest(spots[..., 0], columns)  # (N, A, B, 2)
    y, y_weights = _two_nearest(spots[..., 1], rows)
    x, y = x[..., None, :], y[..., None]
    first_rows = rows * torch.arange(count, device=maps.device).view(-1, 1, 1, 1, 1)
    cells = ((first_rows + y) * columns + x).masked_fill((x < 0) | (y < 0), -1)  # (N, A, B, 2, 2)
    weights = y_weights[..., None] * x_weights[..., None, :]
    by_cell = maps.movedim(1, -1).reshape(-1, channels)
    found = spdevoxelize(by_cell, cells.reshape(-1, 4), weights.reshape(-1, 4))
    return found.view(*spots.shape[:3], channels).movedim(-1, 1)


def _two_nearest(spots: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The cells to either side of each spot, or -1 outside, and their weights."""
    position = spots * size - 0.5
    lower = position.detach().floor()
    cells, upper_share = torch.stack([lower, lower + 1], -1), position - lower
    cells = cells.masked_fill(~((cells >= 0) & (cells < size)), -1)
    return cells.long(), torch.stack([1 - upper_share, upper_share], -1)


def resize(features: Tensor, size: Sequence[int], mode: str = "bilinear") -> Tensor:
    if tuple(features.shape[2:]) == tuple(size):
        return features
    features = features.float()  # older torch cannot interpolate bfloat16
    if not torch.are_deterministic_algorithms_enabled():
        return F.interpolate(features, size=tuple(size), mode=mode, align_corners=False)
    by_row, by_column = (  # (before, after): the resizing of an identity matrix's rows
        F.interpolate(
            torch.eye(before, device=features.device)[None, None],
            (before, after),
            mode=mode,
            align_corners=False,
        )[0, 0]
        for before, after in zip(features.shape[2:], size)
    )
    return (by_row.T @ features @ by_column).float()

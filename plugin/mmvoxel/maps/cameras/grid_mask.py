"""MapTR's grid mask, which hides a lattice of squares in the training images."""

from __future__ import annotations

import torch
from torch import Tensor


def _on_stripes(side: int, period: int) -> Tensor:
    """The stripes are laid on a canvas half as large again, whose middle is then cut out."""
    canvas, width = int(1.5 * side), min(max((period + 1) // 2, 1), period - 1)
    along = torch.arange(side) + (canvas - side) // 2 - int(torch.randint(period, ()))
    return (along >= 0) & (along < canvas // period * period) & (along % period < width)


def draw_grid_mask(height: int, width: int) -> Tensor:
    """(height, width): True where a pixel is kept, which is about three in four."""
    period = int(torch.randint(2, max(height, 3), ()))
    return _on_stripes(height, period)[:, None] | _on_stripes(width, period)

"""Where each pixel lands in the BEV grid, at each depth."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

import torch
from torch import Tensor


class DepthBins(NamedTuple):
    """In metres along the optical axis. Bin k starts at `least` + k x `step`."""

    least: float
    most: float
    step: float

    @property
    def number(self) -> int:
        return round((self.most - self.least) / self.step)


def frustum_cells(
    pixel_to_lidar: Tensor,
    image_size: Sequence[int],
    feature_size: Sequence[int],
    bins: DepthBins,
    box: Sequence[float],
    grid_size: Sequence[int],
    cells_below_range: Tensor,
) -> Tensor:
    """(V, h, w, bins): cells of a flattened (Y, X) grid over `box`, or -1, from (V, 4, 4) matrices.

    As in MapTR, whose weights depend on it, the features stand for pixels from the first to the
    last, and not for their blocks' centres. A point up to `cells_below_range` below the range lands
    in its first cell. That is 0, or 1 as in MapTR, which truncates the index.
    """
    like: dict[str, Any] = {"dtype": pixel_to_lidar.dtype, "device": pixel_to_lidar.device}
    steps = (torch.arange(n, **like) / max(n - 1, 1) for n in feature_size)
    v, u = (each * (side - 1) for each, side in zip(steps, image_size))
    depths = bins.least + bins.step * torch.arange(bins.number, **like)
    cell, inside = [], []
    for axis, count in enumerate((grid_size[1], grid_size[0], 1)):
        a, b, c, origin = pixel_to_lidar[:, axis, :, None, None, None].unbind(1)  # (V, 1, 1, 1)
        position = (a * u[:, None] + b * v[:, None, None] + c) * depths + origin  # (V, h, w, bins)
        in_cells = (position - box[axis]) * (count / (box[3 + axis] - box[axis]))
        inside.append(((in_cells >= 0) | (in_cells > -cells_below_range)) & (in_cells < count))
        cell.append(in_cells.int())
    return (cell[1] * grid_size[1] + cell[0]).masked_fill(~(inside[0] & inside[1] & inside[2]), -1)

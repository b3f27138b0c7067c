"""TorchSparse's order of taps and of cells, and the cells that a strided kernel reaches."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Sequence, Tuple

import torch
from torch import Tensor
from torch.types import Device

from ....ops import cell_lookup
from ....ops.cell_lookup import Offsets
from ....sparse.module import Size
from ..cell_layers import as_sizes
from .tensors import make_ntuple

Triple = Tuple[int, ...]
ONES = 1, 1, 1


def times(a: Triple, b: Triple) -> Triple:
    return tuple(x * y for x, y in zip(a, b))


def as_row(numbers: Sequence[int], like: Tensor) -> Tensor:
    return cell_lookup.on_device((tuple(numbers),), like.device)


@functools.lru_cache(maxsize=256)
def tap_offsets(
    kernel_size: Triple, sample_column: int, steps: Triple = ONES, before: Triple | None = None
) -> Offsets:
    """An odd count of taps has x fastest, and an even count has z.

    `before` is the number of taps below the output's cell. By default the kernel is centred.
    """
    before = before or tuple((k - 1) // 2 for k in kernel_size)
    axes = [[(at - b) * step for at in range(k)] for k, b, step in zip(kernel_size, before, steps)]
    order = -1 if math.prod(kernel_size) % 2 else 1
    taps = (each[::order] for each in itertools.product(*axes[::order]))
    return tuple((*each[:sample_column], 0, *each[sample_column:]) for each in taps)


def get_kernel_offsets(
    size: Size, stride: Size = 1, dilation: Size = 1, device: Device = "cpu"
) -> Tensor:
    steps = times(make_ntuple(stride, 3), make_ntuple(dilation, 3))
    offsets = tap_offsets(as_sizes("kernel_size", size, 3), 3, steps)
    indexed = torch.empty(0, device=device).device
    return cell_lookup.on_device(offsets, indexed)[:, :3].clone()


def only_floors(kernel_size: Triple, stride: Triple) -> bool:
    """Whether TorchSparse takes it that each input falls into one output."""
    return all(s in (1, k) for s, k in zip(stride, kernel_size))


def sorted_distinct(cells: Tensor, sample_column: int, wanted: Tensor | None = None) -> Tensor:
    """By sample, x, y and z."""
    cells = cells[cell_lookup.distinct(cells, wanted).rows]
    x, y, z = (column for column in range(4) if column != sample_column)
    for major, minor in ((y, z), (sample_column, x)):
        keys = cells[:, major].long() * 2**32 + cells[:, minor] + 2**31
        cells = cells[keys.sort(stable=True, dim=0).indices]
    return cells


def reached_multiples(
    cells: Tensor,
    reach: Offsets,
    steps: Sequence[int],
    sample_column: int,
    least: Tensor,
    most: Tensor | None = None,
) -> Tensor:
    """The multiples of `steps` in the box of these offsets around any cell, within the bounds."""
    lowest, highest = min(reach), max(reach)
    axes = [range(0, low - high - 1, -step) for low, high, step in zip(lowest, highest, steps)]
    last = cell_lookup.floored(cells + as_row(highest, cells), steps)
    found = last[:, None] + cell_lookup.on_device(tuple(itertools.product(*axes)), cells.device)
    is_reached = (found >= (cells + as_row(lowest, cells))[:, None]).all(2, keepdim=True)
    found = torch.where(is_reached, found, least - 1).flatten(0, 1)
    wanted = found >= least if most is None else (found >= least) & (found <= most)
    return sorted_distinct(found, sample_column, wanted.all(1))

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
from ....ops.scatter import scatter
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


def divided(cells: Tensor, steps: Sequence[int], rounding: str = "floor") -> Tensor:
    return torch.div(cells, as_row(steps, cells), rounding_mode=rounding)


def sorted_distinct(cells: Tensor, least: Tensor | None = None) -> Tensor:
    """Of cells with the sample first. Those below `least` in any column are left out."""
    if not len(cells):
        return cells
    least = cells.amin(0) if least is None else least
    # `scatter` is the faster way, but it waits twice for a GPU, and its cells count up from 0.
    if not cells.is_cuda and int(cells.max()) - int(least.min()) < 2**31:
        return (
            scatter(torch.empty(len(cells), 0, device="cpu"), cells - least, "sum", False)[1]
            + least
        )
    cells = cells[cell_lookup.distinct(cells, (cells >= least).all(1)).rows]
    for major, minor in ((2, 3), (0, 1)):
        keys = cells[:, major].long() * 2**32 + cells[:, minor] + 2**31
        cells = cells[keys.sort(stable=True, dim=0).indices]
    return cells


def reached_multiples(
    cells: Tensor, reach: Offsets, steps: Sequence[int], least: Tensor, most: Tensor | None = None
) -> Tensor:
    """The multiples of `steps` in the box of these offsets around any cell, within the bounds.

    The bounds and the result are counted in steps. The sample comes first.
    """
    lowest, highest = min(reach), max(reach)
    first = torch.maximum(-divided(-cells - as_row(lowest, cells), steps), least)
    last = divided(cells + as_row(highest, cells), steps)
    last = last if most is None else torch.minimum(last, most)
    last = torch.where((first <= last).all(1, keepdim=True), last, least - 1)
    axes = [range((high - low) // step + 1) for low, high, step in zip(lowest, highest, steps)]
    found = first[:, None] + cell_lookup.on_device(tuple(itertools.product(*axes)), cells.device)
    # A cell that reaches fewer than the most repeats its last.
    return sorted_distinct(torch.minimum(found, last[:, None], out=found).flatten(0, 1), least)

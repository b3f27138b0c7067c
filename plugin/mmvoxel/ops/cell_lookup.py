"""Sets of cells with no grid around them: (N, 1 + axes) int32 rows, of any sign.

A list of offsets is all that describes a kernel, so its order is the order of the weights' taps.
"""

from __future__ import annotations

import functools
from typing import NamedTuple, Sequence, Tuple

import torch
from torch import Tensor

from .._native.launch import Call
from .._native.operator import define
from ..checks import check_size
from .kernel_map import KernelMap

Offsets = Tuple[Tuple[int, ...], ...]  # each with a cell's columns, the sample's too


def _fake(cells: Tensor, queries: Tensor, offsets: Tensor, with_order: bool) -> tuple[Tensor, ...]:
    rows = queries.shape[0]
    return cells.new_empty(rows, offsets.shape[0]), cells.new_empty(rows if with_order else 0)


@define(_fake)
def _find_rows(
    cells: Tensor, queries: Tensor, offsets: Tensor, with_order: bool
) -> tuple[Tensor, Tensor]:
    check_size("neighbours", queries.shape[0] * offsets.shape[0])
    call = Call("find_rows", cells.device, cells=cells, queries=queries, offsets=offsets)
    order = call.output("order") if with_order else cells.new_empty(0)
    return call.result("table"), order


@functools.lru_cache(maxsize=256)
def on_device(numbers: Offsets, device: torch.device) -> Tensor:
    """Kept, because a copy to a GPU waits for it. Do not edit the result."""
    with torch.inference_mode(False):
        return torch.tensor(numbers, dtype=torch.int32, device=device)


def find_rows(cells: Tensor, queries: Tensor, offsets: Offsets | None = None) -> Tensor:
    """(queries, taps): the first row that is each query plus each offset, or -1."""
    offsets = offsets or ((0,) * cells.shape[1],)
    return _find_rows(cells, queries, on_device(offsets, cells.device), False)[0]


def map_between(inputs: Tensor, outputs: Tensor, offsets: Offsets) -> KernelMap:
    """Tap t of output cell o reads input cell o + offsets[t]. Neither set may repeat a cell."""

    def look_up(cells: Tensor, queries: Tensor, by: Offsets) -> tuple[Tensor, Tensor | None]:
        table, order = _find_rows(cells, queries, on_device(by, cells.device), cells.is_cuda)
        return table, order if cells.is_cuda else None

    backwards = tuple(tuple(-each for each in offset) for offset in offsets)
    forward = look_up(inputs, outputs, offsets)
    if inputs is outputs and backwards == offsets[::-1]:
        return KernelMap(*forward, *forward, False, True)
    return KernelMap(*forward, *look_up(outputs, inputs, backwards))


def floored(cells: Tensor, steps: Sequence[int]) -> Tensor:
    """Down to a multiple of each column's step."""
    return cells - cells % on_device((tuple(steps),), cells.device)


def reached_from(cells: Tensor, offsets: Offsets) -> Tensor:
    check_size("cells", cells.shape[0] * len(offsets))
    return (cells[:, None] + on_device(offsets, cells.device)).flatten(0, 1)


class Distinct(NamedTuple):
    rows: Tensor  # (M,) int64: where each cell first appears, rising
    inverse: Tensor  # (N,) int64: each row's place among those


def distinct(
    cells: Tensor, wanted: Tensor | None = None, fault: tuple[Tensor, str] | None = None
) -> Distinct:
    """It waits for the device once.

    Args:
        wanted: (N,) bool, equal for equal cells. The others are left out, with no true inverse.
        fault: a bool on the device that is read in the same wait, and the message if it is set.
    """
    firsts = find_rows(cells, cells)[:, 0].long()
    is_kept = firsts == torch.arange(len(cells), device=cells.device)
    is_kept = is_kept if wanted is None else is_kept & wanted
    if fault is None:
        count = int(is_kept.sum())
    else:
        count, is_faulty = torch.stack([is_kept.sum(), fault[0].long()]).tolist()
        if is_faulty:
            raise ValueError(fault[1])
    places = is_kept.cumsum(0) - 1
    rows = torch.searchsorted(places, torch.arange(count, device=cells.device))
    return Distinct(rows, places[firsts])

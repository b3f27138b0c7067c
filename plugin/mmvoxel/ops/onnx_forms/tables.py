"""Neighbour tables."""

from __future__ import annotations

import math
from typing import Any, Sequence

import torch
from torch import Tensor

from ..neighbours import SUBMANIFOLD, TRANSPOSED, Window
from .cells import CellIndex
from .indexing import flat, row_numbers, take, without_zero_row, zero_or_failure


def _along(values: Tensor, axis: int, axes: int) -> Tensor:
    """(N, K) values as (N, 1, ..., K, ..., 1), to broadcast over a window."""
    sizes = [values.shape[1] if each == axis else 1 for each in range(axes)]
    return values.view(values.shape[0], *sizes)


def _look_around(
    index: CellIndex, firsts: Tensor, columns: Sequence[Tensor], window: Window, sign: int
) -> Tensor:
    axes = len(window.kernel_size)
    cells = [_along(columns[0][:, None], 0, axes)]
    for axis, (column, size, _, padding, dilation) in enumerate(zip(columns[1:], *window[1:])):
        offsets = torch.arange(size, device=column.device) * dilation - padding
        cells.append(_along(column[:, None] + sign * offsets, axis, axes))
    return take(firsts, index.find(cells)).view(columns[0].shape[0], math.prod(window.kernel_size))


def _reach(column: Tensor, kind: int, *geometry: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the (N, K) outputs that may read each input, or -1; and by which taps."""
    size, stride, padding, dilation = geometry
    cells, taps = column[:, None], torch.arange(size, device=column.device)[None]
    if kind == TRANSPOSED:
        return cells * stride - padding + taps * dilation, taps
    if dilation == 1:  # only every stride-th tap can fit
        taps = (cells + padding) % stride + taps[:, ::stride]
    start = cells + padding - taps * dilation
    return torch.where((start % stride == 0) & (taps < size), start // stride, -1), taps


def _spread(
    columns: Sequence[Tensor], sizes: Sequence[int], window: Window
) -> tuple[Tensor, Tensor, Tensor]:
    """The table, its inverse and the output cells of a window that makes new cells."""
    axes, all_taps = len(window.kernel_size), math.prod(window.kernel_size)
    cells, taps = [_along(columns[0][:, None], 0, axes)], columns[0].new_zeros(())
    for axis, (column, *geometry) in enumerate(zip(columns[1:], *window[1:])):
        reached, by_taps = _reach(column, window.kind, *geometry)
        cells.append(_along(reached, axis, axes))
        taps = taps * geometry[0] + _along(by_taps, axis, axes)
    index = CellIndex(cells, [sizes[0], *window.output_shape(sizes[1:])])
    outputs = index.numbers
    inputs = _along(row_numbers(columns[0])[:, None] + 1, 0, axes).expand(outputs.shape)

    def table(rows: Tensor, entries: Tensor, count: int) -> Tensor:
        slots = flat((rows * all_taps + taps) * (outputs > 0).long())
        found = slots.new_zeros((count + 1) * all_taps, dtype=torch.int32)
        found = found.scatter(0, slots, flat(entries).int()).view(count + 1, all_taps)
        return without_zero_row(found, count) - 1

    return (
        table(outputs, inputs, index.count),
        table(inputs, outputs, columns[0].shape[0]),
        index.cells(),
    )


def find_tables(
    indices: Tensor, batch_size: int, shape: Sequence[int], window: Window, distinct: bool
) -> tuple[Any, ...]:
    """The table, its inverse, the output cells and `first_rows`; None for one that is not needed.

    Where the native op raises an error, the runtime fails on an index out of range.
    """
    columns, sizes = list(indices.long().unbind(1)), [batch_size, *shape]
    faults = torch.stack([(x < 0) | (x >= size) for x, size in zip(columns, sizes)])
    columns[0] = columns[0] + zero_or_failure(faults)
    first_rows = None
    if window.kind == SUBMANIFOLD or not distinct:
        index = CellIndex(columns, sizes)
        firsts = index.first_rows()
        own_firsts = take(firsts, index.numbers)
        repeats = own_firsts != row_numbers(indices)
        if distinct:
            columns[0] = columns[0] + zero_or_failure(repeats)
        else:
            columns[0], first_rows = torch.where(repeats, -1, columns[0]), own_firsts.int()
    if window.kind != SUBMANIFOLD:
        return (*_spread(columns, sizes, window), first_rows)
    firsts = torch.where(row_numbers(firsts) > 0, firsts, -1).int()
    table = _look_around(index, firsts, columns, window, 1)
    inverse = None if window.is_symmetric else _look_around(index, firsts, columns, window, -1)
    return table, inverse, None, first_rows

"""Numbers and finds occupied cells with no hash table, no sort and no array of the grid's size."""

from __future__ import annotations

import math
from typing import Iterator, Sequence

import torch
from torch import Tensor

from .indexing import flat, row_numbers, take, where_true

MAX_FAN_OUT = 64
MAX_NODES = 2**31 - 1


def _bases(size: int) -> list[int]:
    """The base of each digit of a coordinate. A size that is a symbol is a batch's, and small."""
    if not isinstance(size, int) or size <= MAX_FAN_OUT:
        return [size]
    digits = math.ceil(math.log(size, MAX_FAN_OUT))
    base = next(each for each in range(2, MAX_FAN_OUT + 2) if each**digits >= size)
    return [base] * digits


class CellIndex:
    """A radix tree of cells, with one level for each digit of each coordinate.

    A level is an array with `base` slots for each node above it, so it has at most 64 a cell.
    Nodes are numbered from 1 in the order of their slots, which sorts the cells. Node 0 has only
    empty slots, and a cell that is absent, or outside `sizes`, ends there.

    Args:
        columns: one int64 tensor for each coordinate. They broadcast against each other, so that
            a window's taps along one axis cost nothing along the others.
        sizes: each coordinate's limit.

    Attributes:
        numbers: each given cell's number, from 1 in lexicographic order, or 0.
        count: the distinct cells.
    """

    def __init__(self, columns: Sequence[Tensor], sizes: Sequence[int]) -> None:
        self._sizes = sizes
        self._levels: list[Tensor] = []
        self._used_slots: list[Tensor] = []
        nodes, count = columns[0].new_ones(()), 1
        for base, stride, digit in self._digits(columns):
            slots = nodes * stride + digit
            length = (count + 1) * base
            is_used = slots.new_zeros(length, dtype=torch.bool).scatter(0, flat(slots), True)
            used = where_true(is_used.narrow(0, base, count * base)) + base
            level = slots.new_zeros(length, dtype=torch.int32)
            level = level.scatter(0, used, row_numbers(used).int() + 1)
            self._levels.append(level)
            self._used_slots.append(used)
            nodes, count = take(level, slots).long(), used.shape[0]
            torch._check(count <= MAX_NODES)  # or the exporter's own bound would overflow int64
        self.numbers, self.count = nodes, count

    def _digits(self, columns: Sequence[Tensor]) -> Iterator[tuple[int, Tensor | int, Tensor]]:
        """For each level: its base, what to multiply a node by, and the digit to add."""
        for column, size in zip(columns, self._sizes):
            # Not `< size`, since OpenVINO holds integers in 32 bits and a size may be 2^31.
            inside, bases = ((column >= 0) & (column <= size - 1)).long(), _bases(size)
            rest, digits = column * inside, []
            for base in bases[:0:-1]:
                digits.append(rest % base)
                rest = rest // base
            yield bases[0], inside * bases[0], rest
            yield from zip(bases[1:], bases[1:], reversed(digits))

    def find(self, columns: Sequence[Tensor]) -> Tensor:
        """The numbers of these cells, or 0 for one that is not in the index."""
        nodes = columns[0].new_ones(())
        for level, (_, stride, digit) in zip(self._levels, self._digits(columns)):
            nodes = take(level, nodes * stride + digit).long()
        return nodes

    def first_rows(self) -> Tensor:
        """(count + 1,): the first of the given (N,) cells that has each number."""
        rows = row_numbers(self.numbers)
        firsts = rows.new_zeros(self.count + 1) + rows.shape[0]
        return firsts.scatter_reduce(0, self.numbers, rows, "amin")

    def cells(self) -> Tensor:
        """(count, coordinates) int32, in order."""
        used, columns = iter(reversed(self._used_slots)), []
        nodes = row_numbers(self._used_slots[-1]) + 1
        for size in reversed(self._sizes):
            column, unit = torch.zeros_like(nodes), 1
            for base in _bases(size):
                slots = take(next(used), nodes - 1)
                nodes, column, unit = slots // base, column + slots % base * unit, unit * base
            columns.append(column)
        return torch.stack(columns[::-1], 1).int()

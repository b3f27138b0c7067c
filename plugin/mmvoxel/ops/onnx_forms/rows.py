"""Gathering, scattering and reducing rows."""

from __future__ import annotations

import math
from typing import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from .cells import CellIndex
from .indexing import (
    count_rows,
    flat,
    row_numbers,
    sum_rows,
    take,
    where_true,
    widened,
    with_zero_row,
    without_zero_row,
)


def _numbers(index: Tensor, rows: int) -> Tensor:
    return (index.long() + 1) * ((index >= 0) & (index < rows)).long()


def _divided(values: Tensor, counts: Tensor | None) -> Tensor:
    if counts is None:
        return values
    return torch.where(counts[:, None] > 0, values / counts[:, None], 0)


def cell_rows(cells: Tensor, sizes: Sequence[int], steps: Sequence[int]) -> Tensor:
    cells = cells.long()
    is_outside = ((cells < 0) | (cells >= cells.new_tensor(sizes))).long().sum(1) > 0
    return (cells * cells.new_tensor(steps)).sum(1).masked_fill(is_outside, -1).int()


def gather_rows(
    values: Tensor, index: Tensor, weights: Tensor | None, counts: Tensor | None
) -> Tensor:
    numbers = _numbers(index, values.shape[0])  # (N, K)
    found = F.embedding(numbers, with_zero_row(_divided(widened(values), counts)))  # (N, K, C)
    if weights is not None:
        found = found * torch.where(numbers > 0, weights, 0)[..., None]
    return found.sum(1).to(values.dtype)


def scatter_rows(
    values: Tensor, index: Tensor, weights: Tensor | None, counts: Tensor | None, rows: int
) -> Tensor:
    numbers = flat(_numbers(index, rows))  # (N * K,)
    is_fixed = isinstance(numbers.shape[0], int)  # and then no later shape depends on the data
    used = row_numbers(numbers) if is_fixed else where_true(numbers > 0)
    terms = widened(values).index_select(0, used // index.shape[1])
    if weights is not None:
        terms = terms * take(flat(weights), used)[:, None]
    return _divided(sum_rows(terms, take(numbers, used), rows), counts).to(values.dtype)


def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce: str, with_map: bool
) -> tuple[Tensor, ...]:
    index = CellIndex(coors.long().unbind(1), [2**31] * coors.shape[1])
    numbers, rows, values = index.numbers, index.count, widened(feats)
    counts = without_zero_row(count_rows(numbers, rows), rows).int()
    if reduce == "max":
        values = torch.where(values.isnan(), -math.inf, values)
        reduced = values.new_full((rows + 1, values.shape[1]), -math.inf)
        reduced = reduced.scatter_reduce(0, numbers[:, None].expand(values.shape), values, "amax")
        reduced = without_zero_row(reduced, rows)
    else:
        reduced = _divided(sum_rows(values, numbers, rows), counts if reduce == "mean" else None)
    cells = coors.index_select(0, without_zero_row(index.first_rows(), rows))
    return reduced.to(feats.dtype), cells, numbers.int() - 1, counts

"""The few ways to index that the other forms are made of."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F


def row_numbers(values: Tensor) -> Tensor:
    return torch.arange(values.shape[0], device=values.device)


def flat(values: Tensor) -> Tensor:
    return values.reshape(values.numel())  # -1 would be ambiguous if there are no rows


def take(values: Tensor, index: Tensor) -> Tensor:
    """values[index], of (N,) values. It is several times faster in onnxruntime."""
    return values.gather(0, flat(index)).view(index.shape)


def where_true(mask: Tensor) -> Tensor:
    return mask.nonzero().squeeze(1)


def with_zero_row(rows: Tensor) -> Tensor:
    return F.pad(rows, (0, 0) * (rows.dim() - 1) + (1, 0))


def without_zero_row(rows: Tensor, count: int) -> Tensor:
    return rows.narrow(0, 1, count)


def sum_rows(values: Tensor, numbers: Tensor, count: int) -> Tensor:
    """(count, C): the sums of the (N, C) values with each number from 1 to `count`, in order."""
    totals = values.new_zeros(count + 1, values.shape[1])
    totals = totals.scatter_add(0, numbers[:, None].expand(values.shape), values)
    return without_zero_row(totals, count)


def count_rows(numbers: Tensor, count: int) -> Tensor:
    """(count + 1,): how often each number from 0 to `count` occurs."""
    return numbers.new_zeros(count + 1).scatter_add(0, numbers, torch.ones_like(numbers))


def zero_or_failure(faults: Tensor) -> Tensor:
    """A (1,) zero, or an index out of range if any is true. ONNX has no other way to raise."""
    count = faults.long().sum().view(1)
    return count.new_zeros(1).gather(0, count)


def widened(values: Tensor) -> Tensor:
    return values if values.dtype == torch.float64 else values.float()

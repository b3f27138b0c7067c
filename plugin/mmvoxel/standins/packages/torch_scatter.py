"""torch_scatter's sums, means and extremes, summed in a fixed order."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor

from ...ops import scatter as groups
from ...ops.grouping import check_rows
from ..package_swap import Package
from ..shims import by_name

_REDUCTIONS = ("sum", "add", "mean", "max", "min")


def _as_exact_floats(integers: Tensor, reduce: str) -> Tensor:
    values = integers.double()
    sizes = values.abs() if reduce in ("max", "min") else values.abs().sum(0)
    if (sizes >= 2**53).any():
        raise ValueError(
            f"src reaches {float(sizes.max()):.3g}, but mmvoxel's torch_scatter is exact only "
            "below 2^53; reduce the ranks that torch.unique gives"
        )
    return values


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
    *,
    with_rows: bool = False,
) -> Any:
    """`with_rows` is how `scatter_max` and `scatter_min` also get the row of each result."""
    if reduce not in _REDUCTIONS:
        raise ValueError(f"reduce is {reduce!r}, but mmvoxel's torch_scatter has {_REDUCTIONS}")
    if out is not None:
        raise ValueError(
            "mmvoxel's torch_scatter takes no `out`; pass dim_size, and use the result"
        )
    size = (int(index.max()) + 1 if index.numel() else 0) if dim_size is None else int(dim_size)
    check_rows("index", index, size, of="groups")
    length, others = src.shape[dim], src.movedim(dim, 0).shape[1:]
    width = math.prod(others)
    values = src.movedim(dim, 0).reshape(length, width)
    values = values if src.is_floating_point() else _as_exact_floats(values, reduce)
    columns = 1
    if index.dim() > 1:  # each element has a group of its own
        index = index[(..., *[None] * (src.dim() - index.dim()))].expand_as(src).movedim(dim, 0)
        index = index.reshape(length, width) * width + torch.arange(width, device=src.device)
        values, index, columns = values.reshape(-1, 1), index.flatten(), width
    index = index.long().expand(len(values))
    if reduce == "min":
        found = -groups.reduce_groups(-values, index, size * columns, "max")
    else:
        found = groups.reduce_groups(values, index, size * columns, reduce)
    results = [found if src.is_floating_point() else found.floor().to(src.dtype)]
    if with_rows:
        rows = groups.rows_of_maxima(values, found, index)
        results.append(rows.div(columns, rounding_mode="floor").masked_fill(rows < 0, length))
    results = [each.view(size, *others).movedim(0, dim) for each in results]
    return tuple(results) if with_rows else results[0]


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    if indptr.dim() != 1:
        raise ValueError(f"indptr has shape {tuple(indptr.shape)}, but mmvoxel takes one axis")
    check_rows("indptr", indptr, len(src) + 1, of="places between rows")
    index = torch.repeat_interleave(indptr[1:] - indptr[:-1])
    first = int(indptr[0])
    return scatter(src[first : first + len(index)], index, 0, out, len(indptr) - 1, reduce)


_BY_REDUCTION = {
    f"scatter_{name}": functools.partial(scatter, reduce=name, with_rows=name in ("max", "min"))
    for name in _REDUCTIONS
}
TORCH_SCATTER = Package(
    "torch_scatter",
    {"torch_scatter": {"__version__": "2.1.2", **by_name(scatter, segment_csr), **_BY_REDUCTION}},
)

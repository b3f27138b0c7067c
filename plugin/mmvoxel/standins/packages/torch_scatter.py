"""torch_scatter's sums, means, extremes and softmax."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from ..._native.tracing import HAS_TORCH_LIBRARY
from ...checks import MAX_POINTS, check_floats
from ...ops.extremes import find_extremes
from ...ops.ragged import sample_of_rows
from ...ops.rows import may_use_atomics
from ...ops.scatter import reduce_groups
from ..batches import check_on_cpu
from ..package_swap import Package
from ..shims import by_name

_REDUCTIONS = ("sum", "add", "mean", "max", "min")
_WIDE_ROW = 8  # from this many channels, sorting the rows pays


def _as_exact_floats(integers: Tensor) -> Tensor:
    values = integers.double()
    is_exact = (values.abs() < 2**53).all()
    if values.is_cuda:
        torch._assert_async(is_exact)
    elif not is_exact:
        raise ValueError(
            f"src reaches {float(values.abs().max()):.3g}, but mmvoxel's torch_scatter is exact "
            "only below 2^53; reduce the ranks that torch.unique gives"
        )
    return values


def _sums(values: Tensor, index: Tensor, size: int, reduce: str) -> Tensor:
    """Of (outer, length, inner) values. The index has that shape, or 1 along the outer or inner."""
    outer, _, inner = values.shape
    by_rows = index.shape[2] == 1 and inner >= _WIDE_ROW and values.is_floating_point()
    if by_rows and outer == 1 and not may_use_atomics(values):
        return reduce_groups(values[0], index[0, :, 0], size, reduce)[None]
    if by_rows and not values.is_cuda and outer * size <= MAX_POINTS:  # where the index is checked
        groups = index[:, :, 0] + size * torch.arange(outer, device=index.device)[:, None]
        sums = reduce_groups(values.flatten(0, 1), groups.flatten(), outer * size, reduce)
        return sums.view(outer, size, inner)
    index = index.long()
    sums = values.new_zeros(outer, size, inner).scatter_add_(1, index.expand_as(values), values)
    if reduce != "mean":
        return sums
    counts = index.new_zeros(len(index), size, index.shape[2])
    counts = counts.scatter_add_(1, index, torch.ones_like(index)).clamp_(min=1)
    return sums.div_(counts, rounding_mode=None if sums.is_floating_point() else "floor")


def _on_three_axes(tensor: Tensor, dim: int) -> Tensor:
    shape = tensor.shape
    return tensor.reshape(shape[:dim].numel(), shape[dim], shape[dim + 1 :].numel())


def _broadcast(index: Tensor, src: Tensor, dim: int) -> Tensor:
    """On three axes. It is spread only along those before or after `dim` where it varies."""
    index = index[(*[None] * dim, ...)] if index.dim() == 1 else index
    index = index[(..., *[None] * (src.dim() - index.dim()))].expand_as(src)
    for axes in (range(dim), range(dim + 1, src.dim())):
        if all(index.stride(axis) == 0 or index.shape[axis] == 1 for axis in axes):
            index = index[tuple(slice(1 if x in axes else None) for x in range(src.dim()))]
    return _on_three_axes(index, dim)


def _group_count(index: Tensor, dim_size: int | None) -> int:
    return (int(index.max()) + 1 if index.numel() else 0) if dim_size is None else int(dim_size)


def _refuse_out(out: Tensor | None) -> None:
    if out is not None:
        raise ValueError(
            "mmvoxel's torch_scatter takes no `out`; pass dim_size, and use the result"
        )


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
    _refuse_out(out)
    size, dim = _group_count(index, dim_size), range(src.dim())[dim]
    values, index = _on_three_axes(src, dim), _broadcast(index, src, dim)
    check_on_cpu("index", index, size, "groups")
    shape = *src.shape[:dim], size, *src.shape[dim + 1 :]
    if reduce not in ("max", "min"):
        return _sums(values, index, size, reduce).view(shape)
    values = values if src.is_floating_point() else _as_exact_floats(values)
    found, rows = find_extremes(values, index.expand_as(values), size, reduce == "min")
    found = found.to(src.dtype).view(shape)
    return (found, rows.view(shape)) if with_rows else found


def _exponents(
    src: Tensor, index: Tensor, dim: int, dim_size: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    """For each value: itself less its group's largest, e to that, and its group's sum of those."""
    check_floats("src", src)
    size, dim = _group_count(index, dim_size), range(src.dim())[dim]
    values, index = _on_three_axes(src, dim), _broadcast(index, src, dim)

    def of_own_group(given: Tensor, reduce: str) -> Tensor:
        found = scatter(given, index, 1, None, size, reduce)
        return found.gather(1, index.long().expand_as(given)).view(src.shape)

    shifted = src - of_own_group(values.detach(), "max")
    powers = shifted.exp()
    return shifted, powers, of_own_group(powers.reshape(values.shape), "sum")


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    _, powers, totals = _exponents(src, index, dim, dim_size)
    return powers / totals


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    shifted, _, totals = _exponents(src, index, dim, dim_size)
    return shifted - (totals + eps).log()


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    return scatter(src, index, index.dim() - 1, out, dim_size, reduce)


def _check_one_axis(indptr: Tensor) -> None:
    if indptr.dim() != 1:
        raise ValueError(f"indptr has shape {tuple(indptr.shape)}, but mmvoxel takes one axis")


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    _check_one_axis(indptr)
    _refuse_out(out)
    rows = torch.arange(int(indptr[-1]), device=src.device)
    return src.index_select(0, sample_of_rows(rows, indptr))


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    _check_one_axis(indptr)
    check_on_cpu("indptr", indptr, len(src) + 1, "places between rows")
    is_plain_sum = reduce in ("sum", "add", "mean") and out is None and src.is_floating_point()
    if is_plain_sum and src.is_cuda and HAS_TORCH_LIBRARY:  # one kernel, in a fixed order
        kind = "mean" if reduce == "mean" else "sum"
        return torch.segment_reduce(src, kind, offsets=indptr, unsafe=True, initial=0)
    # The rows before the first segment and after the last make two more groups, to be cut off.
    index = torch.bucketize(torch.arange(len(src), device=src.device), indptr.long(), right=True)
    return scatter(src, index, 0, out, len(indptr) + 1, reduce)[1:-1]


_BY_REDUCTION = {
    f"scatter_{name}": functools.partial(scatter, reduce=name, with_rows=name in ("max", "min"))
    for name in _REDUCTIONS
}
_SOFTMAXES = by_name(scatter_softmax, scatter_log_softmax)
_OTHERS = by_name(scatter, segment_coo, segment_csr, gather_csr)
TORCH_SCATTER = Package(
    "torch_scatter",
    {
        "torch_scatter": {"__version__": "2.1.2", **_BY_REDUCTION, **_SOFTMAXES, **_OTHERS},
        "torch_scatter.composite": _SOFTMAXES,
    },
)

"""Weighted gathering and scattering of rows. Each is the other's gradient."""

from __future__ import annotations

import torch
from torch import Tensor

from .._native.arguments import wide_dtype
from .._native.launch import Call
from .._native.operator import ByName, Named, SymInt, define
from .._native.tracing import is_plain
from ..checks import check_size
from .onnx_forms import rows as in_onnx


def _save(given: Named, output: Tensor) -> ByName:
    values = given.values if "weights" in given.needs else None
    return {**vars(given), "values": values, "value_rows": given.values.shape[0]}


def _gather_backward(saved: Named, gradient: Tensor) -> ByName:
    index, counts = saved.index, saved.counts
    found = {"values": scatter_rows(gradient, index, saved.weights, counts, saved.value_rows)}
    if "weights" in saved.needs:
        found["weights"] = row_products(gradient, saved.values, index, counts)
    return found


def _scatter_backward(saved: Named, gradient: Tensor) -> ByName:
    found = {"values": gather_rows(gradient, saved.index, saved.weights, saved.counts)}
    if "weights" in saved.needs:
        found["weights"] = row_products(saved.values, gradient, saved.index, saved.counts)
    return found


def _products_backward(saved: Named, gradient: Tensor) -> ByName:
    taps = saved.index, gradient, saved.counts
    return {
        "by_point": gather_rows(saved.by_row, *taps),
        "by_row": scatter_rows(saved.by_point, *taps, saved.by_row.shape[0]),
    }


@define(
    lambda values, index, *unused: values.new_empty(index.shape[0], values.shape[1]),
    _gather_backward,
    _save,
    in_onnx.gather_rows,
)
def gather_rows(
    values: Tensor, index: Tensor, weights: Tensor | None, counts: Tensor | None
) -> Tensor:
    check_size("indices", index.numel())  # again, for a graph that was traced without its size
    taps = dict(index=index, weights=weights, counts=counts)
    return Call("gather_rows", values.device, input=values, **taps).result("output")


@define(
    lambda values, index, weights, counts, rows: values.new_empty(rows, values.shape[1]),
    _scatter_backward,
    _save,
    in_onnx.scatter_rows,
)
def scatter_rows(
    values: Tensor, index: Tensor, weights: Tensor | None, counts: Tensor | None, rows: SymInt
) -> Tensor:
    check_size("indices", index.numel())
    taps = dict(index=index, weights=weights, counts=counts)
    return Call("scatter_rows", values.device, rows=rows, input=values, **taps).result("output")


@define(
    lambda by_point, by_row, index, counts: by_point.new_empty(
        index.shape, dtype=wide_dtype(by_point.dtype)
    ),
    _products_backward,
)
def row_products(by_point: Tensor, by_row: Tensor, index: Tensor, counts: Tensor | None) -> Tensor:
    """The dot product of each of the (N, C) points with each of the (M, C) rows that it indexes."""
    given = dict(by_point=by_point, by_row=by_row, index=index, counts=counts)
    return Call("row_products", by_point.device, **given).result("products")


def may_use_atomics(like: Tensor) -> bool:
    """For a sum whose original is made by atomics too, in an order that varies."""
    return like.is_cuda and not torch.are_deterministic_algorithms_enabled()


def add_to_rows(out: Tensor, values: Tensor, index: Tensor, weights: Tensor | None = None) -> None:
    """`scatter_rows` into zeros. On a GPU it is one launch with no sort, where it may be.

    `index` and `weights` are (groups, taps, run), for groups * run rows of `values`.
    """
    _, taps, run = index.shape
    is_atomic = may_use_atomics(values) and values.dtype == torch.float32

    def by_row(tensor: Tensor) -> Tensor:
        in_order = tensor if is_atomic or 1 in (taps, run) else tensor.transpose(1, 2)
        return in_order.reshape(values.shape[0], taps)

    index = by_row(index)
    weights = None if weights is None else by_row(weights).to(wide_dtype(values.dtype))
    if is_atomic or (out.dtype is values.dtype and out.is_contiguous() and is_plain(out)):
        check_size("indices", index.numel())
        call = Call("scatter_rows", values.device, input=values, index=index, weights=weights)
        call.set(adds=is_atomic, run=max(run, 1))
        call.output("output", into=out)
        call.run()
    else:
        with torch.no_grad():
            out.copy_(scatter_rows(values, index, weights, None, len(out)))

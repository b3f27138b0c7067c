"""Weighted gathering and scattering of rows. Each is the other's gradient."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._native import abi, operator
from .._native.launch import Launcher, address
from .._native.threads import contiguous
from ..checks import check_size
from .onnx_forms import rows as in_onnx


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which elements of `dtype` are computed."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def _run(
    name: str,
    values: Tensor,
    index: Tensor,  # (points, taps)
    weights: Tensor | None,
    counts: Tensor | None,
    rows: int,
    output_rows: int,
) -> Tensor:
    check_size("indices", index.numel())  # again, for a graph that was traced without its size
    launcher = Launcher(values.device)
    output = launcher.empty(output_rows, values.shape[1], dtype=values.dtype)
    inputs = [None if x is None else contiguous(x) for x in (values, index, weights, counts)]
    args = abi.RowsArgs(
        *map(address, inputs),
        *index.shape,
        rows,
        values.shape[1],
        abi.DTYPES[values.dtype],
        output.data_ptr(),
    )
    launcher.run(name, args)
    return output


def _gather(values: Tensor, index: Tensor, weights: Tensor | None, counts: Tensor | None) -> Tensor:
    return _run("mmv_gather_rows", values, index, weights, counts, len(values), len(index))


def _scatter(
    values: Tensor, index: Tensor, weights: Tensor | None, counts: Tensor | None, rows: int
) -> Tensor:
    return _run("mmv_scatter_rows", values, index, weights, counts, rows, rows)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    values, index, weights, counts = inputs[:4]
    ctx.value_rows = values.shape[0]
    ctx.save_for_backward(values if ctx.needs_input_grad[2] else None, index, weights, counts)


def _products(by_point: Tensor, by_row: Tensor, index: Tensor, counts: Tensor | None) -> Tensor:
    """The dot product of each of the (N, C) points with each of the (M, C) rows that it indexes."""
    launcher = Launcher(by_point.device)
    products = launcher.empty(*index.shape, dtype=wide_dtype(by_point.dtype))
    inputs = [None if x is None else contiguous(x) for x in (by_point, by_row, index, counts)]
    sizes = *index.shape, *by_row.shape, abi.DTYPES[by_row.dtype]
    args = abi.RowProductsArgs(*map(address, inputs), *sizes, products.data_ptr())
    launcher.run("mmv_row_products", args)
    return products


def _products_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    by_point, by_row, index, counts = ctx.saved_tensors
    for_rows = scatter_rows(by_point, index, gradient, counts, by_row.shape[0])
    return gather_rows(by_row, index, gradient, counts), for_rows, None, None


def _gather_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    values, index, weights, counts = ctx.saved_tensors
    for_values = scatter_rows(gradient, index, weights, counts, ctx.value_rows)
    for_weights = None if values is None else _row_products(gradient, values, index, counts)
    return for_values, None, for_weights, None


def _scatter_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    values, index, weights, counts = ctx.saved_tensors
    for_weights = None if values is None else _row_products(values, gradient, index, counts)
    return gather_rows(gradient, index, weights, counts), None, for_weights, None, None


gather_rows = operator.define(
    "gather_rows(Tensor values, Tensor index, Tensor? weights, Tensor? counts) -> Tensor",
    _gather,
    lambda values, index, weights, counts: values.new_empty(index.shape[0], values.shape[1]),
    _setup_context,
    _gather_backward,
    in_onnx.gather_rows,
)
scatter_rows = operator.define(
    "scatter_rows(Tensor values, Tensor index, Tensor? weights, Tensor? counts, SymInt rows)"
    " -> Tensor",
    _scatter,
    lambda values, index, weights, counts, rows: values.new_empty(rows, values.shape[1]),
    _setup_context,
    _scatter_backward,
    in_onnx.scatter_rows,
)
_row_products = operator.define(
    "row_products(Tensor by_point, Tensor by_row, Tensor index, Tensor? counts) -> Tensor",
    _products,
    lambda by_point, by_row, index, counts: by_point.new_empty(
        index.shape, dtype=wide_dtype(by_point.dtype)
    ),
    lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    _products_backward,
)

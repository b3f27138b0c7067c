"""Sparse max pooling over a neighbour table."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from .._native import abi, operator
from .._native.launch import Launcher
from .._native.threads import contiguous
from .onnx_forms import products as in_onnx


def _run(name: str, inputs: Tensor, table: Tensor, *compared: Tensor) -> Tensor:
    launcher = Launcher(inputs.device)
    outputs = launcher.empty(len(table), inputs.shape[1], dtype=inputs.dtype)
    inputs, *compared = map(contiguous, (inputs, *compared))  # type: ignore[assignment]
    args = abi.PoolArgs(
        *map(Tensor.data_ptr, (inputs, table, outputs)),
        *table.shape,
        inputs.shape[1],
        abi.DTYPES[inputs.dtype],
        *map(Tensor.data_ptr, compared),
    )
    launcher.run(name, args)
    return outputs


def _fake(inputs: Tensor, table: Tensor, *unused: Tensor) -> Tensor:
    return inputs.new_empty(table.shape[0], inputs.shape[1])


def _setup_backward_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    _, table, inverse, own_values, other_values = inputs
    ctx.save_for_backward(inverse, table, other_values, own_values)


# Sums the gradient rows that `table` lists, wherever `own_values` equals `other_values`. Its own
# gradient is the same op with the two tables swapped and the two value tensors swapped.
_max_pool_backward_op: Any = operator.define(
    "max_pool_backward(Tensor gradient, Tensor table, Tensor inverse, Tensor own_values,"
    " Tensor other_values) -> Tensor",
    lambda gradient, table, inverse, *values: _run(
        "mmv_max_pool_backward", gradient, table, *values
    ),
    _fake,
    _setup_backward_context,
    lambda ctx, gradient: (
        _max_pool_backward_op(gradient, *ctx.saved_tensors),
        None,
        None,
        None,
        None,
    ),
)


def _setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    features, table, inverse = inputs
    ctx.save_for_backward(inverse, table, features, output)


max_pool = operator.define(
    "max_pool(Tensor features, Tensor table, Tensor inverse) -> Tensor",
    lambda features, table, inverse: _run("mmv_max_pool", features, table),
    _fake,
    _setup_context,
    lambda ctx, gradient: (
        _max_pool_backward_op(gradient, *map(Tensor.detach, ctx.saved_tensors)),
        None,
        None,
    ),
    in_onnx.max_pool,
)

"""Sparse max pooling over a neighbour table."""

from __future__ import annotations

from torch import Tensor

from .._native.launch import Call
from .._native.operator import ByName, Named, define
from .onnx_forms import products as in_onnx


def _fake(inputs: Tensor, table: Tensor, *unused: Tensor) -> Tensor:
    return inputs.new_empty(table.shape[0], inputs.shape[1])


def _save_backward(given: Named, output: Tensor) -> ByName:
    return {**vars(given), "gradient": None}


def _backward_backward(saved: Named, gradient: Tensor) -> ByName:
    swapped = saved.inverse, saved.table, saved.other_values, saved.own_values
    return {"gradient": _max_pool_backward(gradient, *swapped)}


@define(_fake, _backward_backward, _save_backward)
def _max_pool_backward(
    gradient: Tensor, table: Tensor, inverse: Tensor, own_values: Tensor, other_values: Tensor
) -> Tensor:
    """Sums the gradient rows that `table` lists, wherever `own_values` equals `other_values`."""
    given = dict(inputs=gradient, table=table, own_values=own_values, other_values=other_values)
    return Call("max_pool_backward", gradient.device, **given).result("outputs")


def _backward(saved: Named, gradient: Tensor) -> ByName:
    values = saved.features.detach(), saved.output.detach()
    return {"features": _max_pool_backward(gradient, saved.inverse, saved.table, *values)}


@define(_fake, _backward, lambda given, output: {**vars(given), "output": output}, in_onnx.max_pool)
def max_pool(features: Tensor, table: Tensor, inverse: Tensor) -> Tensor:
    return Call("max_pool", features.device, inputs=features, table=table).result("outputs")

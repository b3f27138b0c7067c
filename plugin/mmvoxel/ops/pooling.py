"""Sparse max pooling over a neighbour table."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .._native.launch import Call
from .._native.operator import ByName, Named, define
from ..checks import check_size
from .onnx_forms import products as in_onnx
from .onnx_forms.indexing import flat
from .rows import gather_rows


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
    """spconv's: no maximum is below 0, and each input that ties for one gets its gradient."""
    call = Call("max_pool", features.device, inputs=features, table=table, floor=0)
    return call.result("outputs")


@define(
    lambda features, table: table.new_empty(table.shape[0], features.shape[1]),
    onnx_form=in_onnx.pool_winners,
)
def _pool_winners(features: Tensor, table: Tensor) -> Tensor:
    call = Call("max_pool", features.device, inputs=features, table=table, floor=-math.inf)
    return call.results("outputs", "winners")[1]


def pool(features: Tensor, table: Tensor, reduce: str) -> Tensor:
    """The "sum", "mean" or "max" of the rows under each window, or 0 if there are none.

    The first tap that reaches a maximum gets its gradient.
    """
    if reduce == "max":
        check_size("features", features.numel())
        winners, width = _pool_winners(features.detach(), table), features.shape[1]
        elements = winners * width + torch.arange(width, dtype=torch.int32, device=table.device)
        found = gather_rows(flat(features)[:, None], flat(elements)[:, None], None, None)
        return found.view(winners.shape).clone()  # which an activation may then edit in place
    sums = gather_rows(features, table, None, None)
    return sums / (table >= 0).sum(1, keepdim=True).clamp(min=1) if reduce == "mean" else sums

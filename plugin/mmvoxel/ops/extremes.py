"""The largest or least value of each group, and where it is."""

from __future__ import annotations

import torch
from torch import Tensor

from .._native.launch import Call
from .._native.operator import ByName, Named, SymInt, define


def _fake(values: Tensor, index: Tensor, groups: int, least: bool) -> tuple[Tensor, Tensor]:
    shape = values.shape[0], groups, values.shape[2]
    return values.new_empty(shape), values.new_empty(shape, dtype=torch.int64)


def _backward(saved: Named, gradient: Tensor) -> ByName:
    with_spare = gradient.new_zeros(gradient.shape[0], saved.length + 1, gradient.shape[2])
    return {"values": with_spare.scatter_(1, saved.winners, gradient)[:, :-1]}


@define(
    _fake, _backward, lambda given, output: dict(winners=output[1], length=given.values.shape[1])
)
def find_extremes(
    values: Tensor, index: Tensor, groups: SymInt, least: bool
) -> tuple[Tensor, Tensor]:
    """Along the middle of three axes, as `mmv_extremes_args` describes."""
    call = Call("find_extremes", values.device, values=values, index=index)
    call.set(groups=groups, finds_least=least)
    return call.results("extremes", "winners")

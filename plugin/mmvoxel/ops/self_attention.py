"""Dropout, and softmax attention with it, on a CPU. Neither stores a mask or a pair's weight."""

from __future__ import annotations

import itertools
import math
from typing import Any, Sequence

import torch
from torch import Tensor

from .._native.arguments import empty
from .._native.launch import Call
from .._native.tracing import is_plain


def runs_natively(tensor: Tensor) -> bool:
    """Tracers, other dtypes and GPUs have torch's own ops."""
    return is_plain(tensor) and tensor.device.type == "cpu" and tensor.dtype == torch.float32


def draw_seed() -> int:
    return int(torch.randint(2**62, (), device="cpu"))


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, chance: float, seed: int, inplace: bool) -> Tensor:
        ctx.mask = chance, seed
        if inplace and values.is_contiguous():
            ctx.mark_dirty(values)
            output = values
        else:
            output = empty(values.device, *values.shape, dtype=values.dtype)
        call = Call("drop", values.device, values=values.flatten(0, -2), chance=chance, seed=seed)
        call.output("output", into=output.flatten(0, -2))
        call.run()
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        return dropout(gradients[0], *ctx.mask), None, None, None


def dropout(values: Tensor, chance: float, seed: int, inplace: bool = False) -> Tensor:
    """Of two or more axes. With `inplace`, it may overwrite the values."""
    return _Dropout.apply(values, chance, seed, inplace)


def _for_each_group(op: str, inputs: Sequence[Tensor], settings: Any, **outputs: Tensor) -> None:
    (query_keys, values), (groups, chance, seeds) = inputs, settings
    for end, count, seed in zip(itertools.accumulate(groups), groups, seeds):
        call = Call(op, values.device, query_keys=query_keys, values=values, **outputs)
        call.set(first=end - count, count=count, chance=chance, seed=seed)
        call.run()


def _in_torch(
    query_keys: Tensor, values: Tensor, groups: Sequence[int], chance: float, seeds: Sequence[int]
) -> Tensor:
    """The same, from ops that autograd can differentiate again."""
    parts = (
        x.permute(0, 2, 3, 1, 4).split(list(groups), 3) for x in (*query_keys.unbind(3), values)
    )
    attended = []
    for query, key, value, seed in zip(*parts, seeds):
        weights = (key @ query.transpose(3, 4) / math.sqrt(query.shape[4])).softmax(3)
        attended.append(dropout(weights, chance, seed).transpose(3, 4) @ value)
    return torch.cat(attended, 3).permute(0, 3, 1, 2, 4)


class _SelfAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query_keys: Tensor, values: Tensor, settings: Any) -> Tensor:
        ctx.settings = settings
        ctx.save_for_backward(query_keys, values)
        output = empty(values.device, *values.shape, dtype=values.dtype)
        _for_each_group("self_attend", (query_keys, values), settings, output=output)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        if torch.is_grad_enabled():
            inputs = [x[:] if x.requires_grad else x.detach().requires_grad_() for x in inputs]
            output = _in_torch(inputs[0], inputs[1], *ctx.settings)
            return *torch.autograd.grad(output, inputs, gradients, create_graph=True), None
        for_query_keys, for_values = (empty(x.device, *x.shape, dtype=x.dtype) for x in inputs)
        found = dict(query_key_gradients=for_query_keys, value_gradients=for_values)
        output = gradients[0].contiguous()
        _for_each_group("self_attend_backward", inputs, ctx.settings, output=output, **found)
        return for_query_keys, for_values, None


def self_attention(
    query_keys: Tensor, values: Tensor, groups: Sequence[int], chance: float, seeds: Sequence[int]
) -> Tensor:
    """Attention along the second axis, which is cut into groups that do not see each other.

    Args:
        query_keys: (outer, length, inner, 2, heads, channels).
        values: (outer, length, inner, heads, channels), like the result.
        chance, seeds: of dropping a weight, with a seed for each group.
    """
    if sum(groups) != values.shape[1] or len(seeds) != len(groups):
        raise ValueError(
            f"groups is {groups}, but needs a seed each and a sum of {values.shape[1]}"
        )
    return _SelfAttention.apply(query_keys, values, (groups, chance, seeds))

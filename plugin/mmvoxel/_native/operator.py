"""Defines an op once, for eager autograd on every torch and for torch.compile on 2.4 and later."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import torch
from torch import Tensor

HAS_TORCH_LIBRARY = hasattr(torch.library, "register_fake") if hasattr(torch, "library") else False
is_compiling: Callable[[], bool] = (
    torch.compiler.is_compiling if HAS_TORCH_LIBRARY else lambda: False
)


_USUAL_TYPES = frozenset(
    {Tensor, torch.nn.Parameter, type(None), bool, int, float, str, list, tuple}
)


def _any_is_traced(values: Sequence[Any]) -> bool:
    """Tracers pass tensors of their own classes, which have no memory for a kernel to read."""
    if _USUAL_TYPES.issuperset(map(type, values)):
        return False
    return any(type(each) not in _USUAL_TYPES and isinstance(each, Tensor) for each in values)


def needs_gradient(*values: Any) -> bool:
    return torch.is_grad_enabled() and any(
        isinstance(value, Tensor) and value.requires_grad for value in values
    )


def define(
    schema: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    setup_context: Callable[..., None] | None = None,
    backward: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Defines an op, and returns a function that takes the schema's arguments by position.

    `setup_context` and `backward` are as in torch.library.register_autograd. Only the first
    argument may be a list of tensors. Eager calls bypass the dispatcher, because it takes longer
    than a small op.
    """
    name, signature = schema.split("(", 1)
    takes_list = signature.startswith("Tensor[]")
    registered: Any = None
    if HAS_TORCH_LIBRARY:
        qualified = f"mmvoxel::{name}"
        # A second import, as after a reload, finds the op in place.
        if not hasattr(torch.ops.mmvoxel, name):
            torch.library.define(qualified, f"({signature}")
            torch.library.impl(qualified, ("cpu", "cuda"), kernel)
            torch.library.register_fake(qualified, fake)
            if backward:
                torch.library.register_autograd(qualified, backward, setup_context=setup_context)
        registered = getattr(torch.ops.mmvoxel, name).default

    class Differentiable(torch.autograd.Function):
        """Autograd sees only top-level tensors, so a list's items are also passed at the end."""

        @staticmethod
        def forward(ctx: Any, *spread: Any) -> Any:
            assert setup_context
            inputs = spread[: -len(spread[0])] if takes_list else spread
            output = kernel(*inputs)
            setup_context(ctx, inputs, output)
            return output

        @staticmethod
        def backward(ctx: Any, *output_gradients: Tensor) -> Any:
            assert backward
            first, *rest = backward(ctx, *output_gradients)
            return (None, *rest, *first) if takes_list else (first, *rest)

    def call(*inputs: Any) -> Any:
        spread = (*inputs, *inputs[0]) if takes_list else inputs
        if is_compiling() or (registered and _any_is_traced(spread)):
            return registered(*inputs)
        if backward and needs_gradient(*spread):
            return Differentiable.apply(*spread)
        return kernel(*inputs)

    return call


def data_dependent_size() -> Any:
    return torch.library.get_ctx().new_dynamic_size()

"""Defines an op once: for eager autograd on every torch, and for torch's tracers from 2.4."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from . import tracing
from .tracing import HAS_TORCH_LIBRARY, is_compiling

MAX_ROWS = 2**30


def needs_gradient(*values: Any) -> bool:
    return torch.is_grad_enabled() and any(
        isinstance(value, Tensor) and value.requires_grad for value in values
    )


def _with_row_limit(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """A graph is traced before its sizes are known, so its ops check them as they run."""

    def checked(*inputs: Any) -> Any:
        first = inputs[0] if isinstance(inputs[0], list) else inputs[:1]
        rows = [sum(map(len, first)), *(len(x) for x in inputs[1:] if isinstance(x, Tensor))]
        if max(rows) > MAX_ROWS:
            raise ValueError(f"{max(rows):,} rows are more than the limit of 2^30; use fewer")
        return kernel(*inputs)

    return checked


def define(
    schema: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    setup_context: Callable[..., None] | None = None,
    backward: Callable[..., Any] | None = None,
    onnx_form: Callable[..., Any] | None = None,
    flops: Callable[..., int] | None = None,
) -> Callable[..., Any]:
    """Defines an op, and returns a function that takes the schema's arguments by position.

    `setup_context` and `backward` are as in torch.library.register_autograd. Only the first
    argument may be a list of tensors. Eager calls bypass the dispatcher, because it takes longer
    than a small op. `onnx_form` computes the same in torch ops that ONNX has, and `flops` gives
    FlopCounterMode its count. Both take the op's arguments.
    """
    name, signature = schema.split("(", 1)
    takes_list = signature.startswith("Tensor[]")
    registered: Any = None
    if HAS_TORCH_LIBRARY:
        qualified = f"mmvoxel::{name}"
        # A second import, as after a reload, finds the op in place.
        if not hasattr(torch.ops.mmvoxel, name):
            torch.library.define(qualified, f"({signature}")
            torch.library.impl(qualified, ("cpu", "cuda"), _with_row_limit(kernel))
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

    def count_flops(*inputs: Any, out_val: Any = None) -> int:
        assert flops
        return flops(*inputs)

    def call(*inputs: Any) -> Any:
        spread = (*inputs, *inputs[0]) if takes_list else inputs
        if is_compiling():
            return (onnx_form if onnx_form and tracing.is_exporting_onnx() else registered)(*inputs)
        if registered and tracing.has_tensor_subclass(spread):
            return registered(*inputs)
        tracing.refuse_tracers()
        registries = tracing.flop_registries() if flops else []
        for registry in registries:
            registry.setdefault(registered.overloadpacket, count_flops)
        if registries:
            return registered(*inputs)
        if backward and needs_gradient(*spread):
            return Differentiable.apply(*spread)
        return kernel(*inputs)

    return call


def data_dependent_size() -> Any:
    return torch.library.get_ctx().new_dynamic_size()

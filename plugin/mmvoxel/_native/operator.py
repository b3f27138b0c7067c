"""Defines an op once: for eager autograd on every torch, and for torch's tracers from 2.4."""

from __future__ import annotations

import inspect
from types import SimpleNamespace
from typing import Any, Callable, Dict, NamedTuple, Sequence, TypeVar

import torch
from torch import Tensor

from . import tracing
from .arguments import check_stored
from .tracing import HAS_TORCH_LIBRARY, is_compiling

MAX_ROWS = 2**30
Kernel = TypeVar("Kernel", bound=Callable[..., Any])
SymInt = int  # as an argument's type: a size that a graph may learn only as it runs
Named = SimpleNamespace
ByName = Dict[str, Any]
_SCHEMA_TYPES = {
    "Tensor | None": "Tensor?",
    **{f"Sequence[{each}]": f"{each}[]" for each in ("Tensor", "int", "float")},
}


class Op(NamedTuple):
    call: Callable[..., Any]
    has_gradient: bool
    onnx_form: Callable[..., Any] | None


OPS: dict[str, Op] = {}


def needs_gradient(*values: object) -> bool:
    return torch.is_grad_enabled() and (
        any(isinstance(value, Tensor) and value.requires_grad for value in values)
        or tracing.is_functionalizing()  # whose wrappers do not say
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


def _schema(kernel: Callable[..., Any]) -> str:
    signature = inspect.signature(kernel)
    arguments = (
        f"{_SCHEMA_TYPES.get(each.annotation, each.annotation)} {name}"
        for name, each in signature.parameters.items()
    )
    results = signature.return_annotation.replace("tuple[", "(").replace("]", ")")
    return f"({', '.join(arguments)}) -> {results}"


def define(
    fake: Callable[..., Any],
    backward: Callable[[Named, Tensor], ByName] | None = None,
    save: Callable[[Named, Any], ByName] = lambda given, output: vars(given),
    onnx_form: Callable[..., Any] | None = None,
    flops: Callable[..., int] | None = None,
    waits: bool = False,
) -> Callable[[Kernel], Kernel]:
    """Makes a kernel the op mmvoxel::NAME, less a leading underscore. Call it by position.

    Its signature is the schema, which saved programs hold, so it cannot change once released. Only
    the first argument may be a list of tensors, and only the first output has a gradient.

    Args:
        fake: gives empty outputs of the right shapes, from the op's arguments.
        backward: gives the arguments' gradients by name, from what was saved and the output's.
        save: chooses that, from the arguments and the output. By default it is the arguments. Both
            these and what was saved also have `needs`, the names that need a gradient.
        onnx_form: computes the same in torch ops that ONNX has.
        flops: gives FlopCounterMode its count.
        waits: whether it waits for a GPU, so that torch.compile must keep it out of CUDA graphs.
    """
    return lambda kernel: _define(kernel, fake, backward, save, onnx_form, flops, waits)


def _define(
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    backward: Callable[[Named, Tensor], ByName] | None,
    save: Callable[[Named, Any], ByName],
    onnx_form: Callable[..., Any] | None,
    flops: Callable[..., int] | None,
    waits: bool,
) -> Any:
    name, schema = kernel.__name__.lstrip("_"), _schema(kernel)
    names, takes_list = list(inspect.signature(kernel).parameters), schema.startswith("(Tensor[]")

    def setup_context(ctx: Any, inputs: Sequence[object], output: object) -> None:
        given = dict(zip(names, inputs))
        needs = {key for key, x in given.items() if getattr(x, "requires_grad", False)}
        if takes_list:
            needs.add(names[0])
        saved = {**save(Named(**given, needs=needs), output), "needs": needs}
        ctx.tensor_names = [key for key, value in saved.items() if isinstance(value, Tensor)]
        ctx.save_for_backward(*map(saved.pop, ctx.tensor_names))
        ctx.settings = saved

    def gradients(ctx: Any, gradient: Tensor, *unused: Tensor) -> tuple[Any, ...]:
        if tracing.is_plain(gradient):
            check_stored("the gradient", gradient)
        saved = Named(**ctx.settings, **dict(zip(ctx.tensor_names, ctx.saved_tensors)))
        found = backward(saved, gradient)  # type: ignore[misc]
        return tuple(found.get(key) if key in saved.needs else None for key in names)

    registered: Any = None
    if HAS_TORCH_LIBRARY:
        qualified = f"mmvoxel::{name}"
        # A second import, as after a reload, finds the op in place.
        if not hasattr(torch.ops.mmvoxel, name):
            unsafe = getattr(torch.Tag, "cudagraph_unsafe", None)  # from torch 2.8
            tags = [unsafe] if waits and unsafe is not None else []
            torch.library.define(qualified, schema, tags=tags)
            torch.library.impl(qualified, ("cpu", "cuda"), _with_row_limit(kernel))
            torch.library.register_fake(qualified, fake)
            if backward:
                torch.library.register_autograd(qualified, gradients, setup_context=setup_context)
        registered = getattr(torch.ops.mmvoxel, name).default

    class Differentiable(torch.autograd.Function):
        """Autograd sees only top-level tensors, so a list's items are also passed at the end."""

        @staticmethod
        def forward(ctx: Any, *spread: Any) -> Any:
            inputs = spread[: -len(spread[0])] if takes_list else spread
            output = kernel(*inputs)
            setup_context(ctx, inputs, output)
            return output

        @staticmethod
        def backward(ctx: Any, *output_gradients: Tensor) -> Any:
            first, *rest = gradients(ctx, *output_gradients)
            return (None, *rest, *first) if takes_list else (first, *rest)

    def count_flops(*inputs: Any, out_val: object = None) -> int:
        return flops(*inputs)  # type: ignore[misc]

    def call(*inputs: Any) -> Any:
        """Eager calls bypass the dispatcher, because it takes longer than a small op."""
        spread = (*inputs, *inputs[0]) if takes_list else inputs
        if is_compiling():
            return (onnx_form if onnx_form and tracing.is_exporting_onnx() else registered)(*inputs)
        if backward:
            tracing.refuse_tangents(spread)
        if registered and (tracing.has_tensor_subclass(spread) or tracing.sees_only_ops()):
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

    OPS[name] = Op(call, bool(backward), onnx_form)
    return call


def data_dependent_size() -> Any:
    return torch.library.get_ctx().new_dynamic_size()

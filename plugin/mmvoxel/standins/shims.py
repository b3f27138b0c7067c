"""A shim gives mmvoxel's ops the names and signatures that a compiled extension has."""

from __future__ import annotations

import inspect
from typing import Any, Callable, Collection, Dict, NamedTuple, Sequence

import torch
from torch import Tensor

from .compiled import Extension

Functions = Dict[str, Callable[..., Any]]


class Shim(NamedTuple):
    extension: str  # the last part of its name
    about: str  # what the functions are, in a few words
    functions: Functions
    has_cpu_kernels: Collection[str] = ()  # those of the project's own that run on a CPU
    # Calls one of the functions on a tiny input. If the project's gives our result on a GPU, its
    # build runs there. Many do not check their launches, so an error alone would not tell.
    probe: Callable[[Functions, torch.device], Tensor] | None = None
    order: str = ""  # of a voxel op, which is ours even where the project's own runs
    # For extensions that share a name, but not their conventions.
    fits: Callable[[Extension], bool] = lambda extension: True


def by_name(*functions: Callable[..., Any]) -> Functions:
    return {function.__name__: function for function in functions}


def with_numbers(function: Callable[..., Any], names: str) -> Callable[..., Any]:
    """Projects agree on the order of the tensors, but put the numbers before, among or after them.

    `names` are those of the numbers, in order. A size that `function` does not take is one that
    its tensors have.
    """
    known, taken = names.split(), inspect.signature(function).parameters
    expected, wanted = set(known), [name for name in known if name in taken]

    def call(*arguments: Any, **options: Any) -> Any:
        tensors: list[Tensor] = []
        numbers: list[Any] = []
        for each in arguments:
            (tensors if isinstance(each, Tensor) else numbers).append(each)
        given = dict(zip(known, numbers), **options)
        if len(numbers) + len(options) != len(known) or given.keys() != expected:
            raise TypeError(
                f"{function.__name__} got {[*numbers, *options]} besides its tensors, but mmvoxel "
                f"knows the form that takes {known}; build this project's own extension"
            )
        given = {name: given[name] for name in wanted}
        if not torch.is_grad_enabled():  # as inside a wrapper; `no_grad` itself takes a while
            return function(*tensors, **given)
        with torch.no_grad():
            return function(*tensors, **given)

    return call


@torch.enable_grad()
def gradients_of(
    forward: Callable[..., Tensor], inputs: Sequence[Tensor], gradient: Tensor
) -> tuple[Tensor, ...]:
    """For an extension's backward, which is given no graph: runs the forward pass again."""
    leaves = [each.detach().requires_grad_() for each in inputs]
    output = forward(*leaves)
    return torch.autograd.grad(output, leaves, gradient.detach().to(output.dtype))


def fill(buffers: Sequence[Tensor], results: Sequence[Tensor]) -> None:
    for buffer, result in zip(buffers, results):
        buffer.copy_(result.reshape(buffer.shape))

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

    @torch.no_grad()
    def call(*arguments: Any, **options: Any) -> Any:
        numbers = [each for each in arguments if not isinstance(each, Tensor)]
        if len(numbers) + len(options) != len(known) or options.keys() - known[len(numbers) :]:
            raise TypeError(
                f"{function.__name__} got {[*numbers, *options]} besides its tensors, but mmvoxel "
                f"knows the form that takes {known}; build this project's own extension"
            )
        given = {**dict(zip(known, numbers)), **options}
        tensors = (each for each in arguments if isinstance(each, Tensor))
        return function(*tensors, **{name: given[name] for name in given if name in taken})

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

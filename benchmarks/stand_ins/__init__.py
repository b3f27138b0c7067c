"""The stand-ins, called as their projects call them. Each file of this folder has some `CASES`."""

from __future__ import annotations

import functools
import importlib
import sys
from types import SimpleNamespace
from typing import Any, Callable, Mapping, NamedTuple, Sequence

import torch
from torch import Tensor

import mmvoxel
from mmvoxel.standins.compiled import MMCV, Extension
from mmvoxel.standins.extensions import shims_for

from ..peers import OURS, Contenders


class Case(NamedTuple):
    """`contenders(size, device)` gives calls that each return a list of tensors, to be compared.

    The size named "10x NAME" is ten times the size NAME, and the table shows how much slower it is.
    """

    name: str
    sizes: Mapping[str, Any]
    contenders: Callable[[Any, torch.device], Contenders]


def stand_in(extension: str) -> Any:
    """Our functions for an extension whose project cannot be installed."""
    shims = shims_for(Extension(extension, None))
    return SimpleNamespace(**{name: x for shim in shims for name, x in shim.functions.items()})


@functools.lru_cache(maxsize=None)
def _compiled_mmcv() -> SimpleNamespace | None:
    """Its own functions, if it is built. Ours then take their place for good."""
    importlib.import_module("mmcv")
    extension = Extension.find(MMCV)
    compiled = extension.load() if extension else None
    functions = SimpleNamespace(**vars(compiled)) if compiled else None
    mmvoxel.replace_ops("mmcv", everything=True)
    return functions


def through_mmcv(
    module: str, device: torch.device, call: Callable[[Any], Any], has_cpu_op: bool = False
) -> Contenders:
    """`call(mmcv.ops.MODULE)` on our ops, and on mmcv's own if those run on this device."""
    compiled = _compiled_mmcv()
    wrapper: Any = importlib.import_module(f"mmcv.ops.{module}")
    extensions: dict[str, object] = {OURS: sys.modules[MMCV]}
    is_for_gpus = compiled and "not" not in compiled.get_compiling_cuda_version()
    if compiled and (is_for_gpus if device.type == "cuda" else has_cpu_op):
        extensions["mmcv"] = compiled

    def on(extension: object) -> Any:
        wrapper.ext_module = extension
        return call(wrapper)

    return calls(**{name: functools.partial(on, each) for name, each in extensions.items()})


def calls(**by_name: Callable[[], Any]) -> Contenders:
    """For contenders that need no set-up of their own."""
    return {name: functools.partial(lambda call: call, call) for name, call in by_name.items()}


@torch.enable_grad()
def both_passes(
    forward: Callable[..., Tensor], inputs: Sequence[Tensor], gradient: Tensor
) -> list[Tensor]:
    leaves = [each.detach().requires_grad_() for each in inputs]
    output = forward(*leaves)
    return [output.detach(), *torch.autograd.grad(output, leaves, gradient)]

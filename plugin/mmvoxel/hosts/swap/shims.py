"""A shim gives mmvoxel's ops the names and signatures that a compiled extension has."""

from __future__ import annotations

import importlib
import pkgutil
from typing import Any, Callable, Collection, Dict, NamedTuple

import torch
from torch import Tensor

from . import families
from .extensions import Extension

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


def every_shim() -> list[Shim]:
    modules = pkgutil.iter_modules(families.__path__, f"{families.__name__}.")
    return [shim for module in modules for shim in importlib.import_module(module.name).SHIMS]


def shims_for(extension: Extension, order: str = "zyx") -> list[Shim]:
    """There are none for an extension that mmvoxel can only let be imported."""
    return [
        shim
        for shim in every_shim()
        if shim.extension == extension.name.rpartition(".")[2] and shim.order in ("", order)
        if shim.fits(extension)
    ]

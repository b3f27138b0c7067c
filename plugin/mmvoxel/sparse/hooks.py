"""Tells whether a module may be computed without calling it."""

from __future__ import annotations

from typing import Iterable

from torch import nn
from torch.nn.modules import module as torch_module

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_CHANGES_TO_A_CALL = (*_HOOKS, "forward", "_compiled_call_impl")
_GLOBAL_HOOKS = tuple(f"_global{name}" for name in _HOOKS)


def have_no_hooks(modules: Iterable[nn.Module]) -> bool:
    """Whether calling these modules does nothing but run their classes' `forward`."""
    for attributes in map(vars, modules):
        if any(map(attributes.get, _CHANGES_TO_A_CALL)):
            return False
    return not any(map(vars(torch_module).get, _GLOBAL_HOOKS))

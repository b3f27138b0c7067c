"""A sequence of sparse and ordinary modules."""

from __future__ import annotations

from typing import Any

from torch import nn

from .fusion import conv_norm_act, count_fusable
from .module import SparseModule
from .norms import call_on_rows
from .tensor import SparseConvTensor


class SparseSequential(nn.Sequential, SparseModule):
    """Gives each `SparseModule` the sparse tensor, and any other module its (N, C) features.

    It takes modules, one OrderedDict, or modules by keyword. Every module runs even on no rows, so
    that each parameter gets a gradient. In eval mode, a convolution and the batch norm and ReLU
    after it run as one kernel, unless one of them has a hook.
    """

    def __init__(self, *args: Any, **named: nn.Module) -> None:
        super().__init__(*args)
        for name, module in named.items():
            self.add(module, name)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise ValueError(f"there is already a module named {name!r}; choose another name")
        self.add_module(name, module)

    def forward(self, input: Any) -> Any:
        modules: list[Any] = list(self)
        at = 0
        while at < len(modules):
            module, is_sparse = modules[at], isinstance(input, SparseConvTensor)
            group = count_fusable(modules, at)
            if group:
                input = conv_norm_act(input, *modules[at : at + group])
            elif is_sparse and not isinstance(module, SparseModule):
                input = input.replace_feature(call_on_rows(module, input.features))
            else:
                input = module(input)
            at += group or 1
        return input

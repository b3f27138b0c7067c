"""A sequence of sparse and ordinary modules."""

from __future__ import annotations

from typing import Any

from torch import nn

from .fusion import conv_norm_act, count_fusable
from .module import SparseModule, TakesSparse
from .norms import call_on_rows
from .tensor import SparseConvTensor


class SparseSequential(nn.Sequential, SparseModule):
    """An `nn.Sequential` that mixes sparse layers with ordinary torch modules.

    Each `SparseModule` gets the sparse tensor, and any other module gets its (N, C) features. Every
    module runs even when there are no rows, so that each parameter gets a gradient. In eval mode, a
    convolution and the batch norm and ReLU after it run as one kernel, unless one has a hook.

    Args:
        *args: the modules in order, or one OrderedDict of them.
        **named: more modules, appended under their keywords.

    Example:
        >>> from mmvoxel import sparse
        >>> x = sparse.SparseConvTensor(torch.ones(1, 1), torch.tensor([[0, 1, 0]]), [2, 2], 1)
        >>> net = sparse.SparseSequential(sparse.SubMConv2d(1, 16, 3), act=torch.nn.ReLU())
        >>> tuple(net(x).features.shape)
        (1, 16)
    """

    def __init__(self, *args: Any, **named: nn.Module) -> None:
        super().__init__(*args)
        for name, module in named.items():
            self.add(module, name)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        """Appends `module` under `name`, which defaults to its position and must be unused."""
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise ValueError(f"there is already a module named {name!r}; choose another name")
        self.add_module(name, module)

    def forward(self, input: Any) -> Any:
        """Runs the modules in order.

        Args:
            input: a `SparseConvTensor`. Any other value is passed to the modules as it is.

        Returns:
            A `SparseConvTensor`, unless a `SparseModule` turned it into something else.
        """
        modules: list[Any] = list(self)
        at = 0
        while at < len(modules):
            module, is_sparse = modules[at], isinstance(input, SparseConvTensor)
            group = count_fusable(modules, at)
            if group:
                input = conv_norm_act(input, *modules[at : at + group])
            elif is_sparse and not isinstance(module, TakesSparse):
                input = input.replace_feature(call_on_rows(module, input.features))
            else:
                input = module(input)
            at += group or 1
        return input

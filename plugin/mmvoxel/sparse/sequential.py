"""A sequence of sparse and ordinary modules."""

from __future__ import annotations

from typing import Any

from torch import nn

from .fusion import run_in_order
from .module import SparseModule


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
        return run_in_order(self, input)

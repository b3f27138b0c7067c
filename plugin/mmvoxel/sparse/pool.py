"""Sparse max pooling layers."""

from __future__ import annotations

from .apply_map import max_pool_rows
from .docstrings import layer_docstring
from .module import WindowLayer
from .tensor import SparseConvTensor


class SparseMaxPool(WindowLayer):
    """The base of the sparse max pools. Subclasses set `ndim`."""

    is_pool = True
    _as_spconv = False  # the stand-in keeps the floor of 0 that its weights were trained with

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        """Pools a sparse tensor.

        Args:
            input: a `SparseConvTensor` with (N, C) features.

        Returns:
            A `SparseConvTensor` with (M, C) features.
        """
        self._check_input(input)
        kernel_map, output = self._map_for(input)
        return output.replace_feature(max_pool_rows(input.features, kernel_map, self._as_spconv))


_pool_docstring = layer_docstring(
    """
    There is an output at every cell whose window covers an input, and the output rows are sorted
    by sample and cell. For a cell o and each channel, over the kernel's taps t:

        out[o] = max(input[o * stride - padding + t * dilation])

    An axis of size n becomes (n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1.
    Empty cells take no part, so a maximum may be below 0. NaN is passed over. Of the inputs that
    tie for a maximum, the first gets its gradient, as in torch.

    >>> y = sparse.SparseMaxPool{n}d(2)(x.replace_feature(torch.tensor([[1.0], [3.0], [-2.0]])))
    >>> y.features.tolist(), y.indices[:, -1].tolist()
    ([[3.0], [-2.0]], [0, 2])
    """,
    stride="the window's step: an int, or one per axis. None means `kernel_size`.",
)


@_pool_docstring
class SparseMaxPool3d(SparseMaxPool):
    """Sparse 3D max pooling."""

    ndim = 3


@_pool_docstring
class SparseMaxPool2d(SparseMaxPool):
    """Sparse 2D max pooling."""

    ndim = 2

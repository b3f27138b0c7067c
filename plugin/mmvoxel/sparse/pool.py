"""Sparse max pooling layers."""

from __future__ import annotations

from typing import Any, Hashable

from torch import Tensor

from ..ops import dynamic_scatter
from ..ops.neighbours import Tables
from ..ops.pooling import max_pool
from ..ops.rows import scatter_rows
from .docstrings import layer_docstring
from .module import Size, WindowLayer
from .tensor import SparseConvTensor


def pool_rows(features: Tensor, tables: Tables, first_rows: Tensor | None) -> Tensor:
    if first_rows is not None:  # put each repeated cell's maximum in its first row
        maxima, rows = dynamic_scatter(features, first_rows[:, None], "max")
        features = scatter_rows(maxima, rows, None, None, features.shape[0])
    return max_pool(features, tables.table, tables.inverse)


class SparseMaxPool(WindowLayer):
    """The base of the sparse max pools. Subclasses set `ndim`."""

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        indice_key: Hashable = None,
        algo: Any = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        stride = kernel_size if stride is None else stride
        super().__init__(
            kernel_size, stride, padding, dilation, indice_key, algo, record_voxel_count, name
        )

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        """Pools a sparse tensor.

        Args:
            input: a `SparseConvTensor` with (N, C) features.

        Returns:
            A `SparseConvTensor` with (M, C) features.
        """
        self._check_input(input)
        found, output = self._find_neighbours(input)
        output.features = pool_rows(input.features, found.tables, found.first_rows)
        return output


_pool_docstring = layer_docstring(
    """
    There is an output at every cell whose window covers an input, and the output rows are sorted
    by sample and cell. For a cell o and each channel, over the kernel's taps t:

        out[o] = max(0, max(input[o * stride - padding + t * dilation]))

    An axis of size n becomes (n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1.
    As in spconv, no output is below 0, NaN is ignored, and every input that equals an output gets
    that output's whole gradient.

    >>> y = sparse.SparseMaxPool{n}d(2)(x.replace_feature(torch.tensor([[1.0], [3.0], [-2.0]])))
    >>> y.features.tolist(), y.indices[:, -1].tolist()
    ([[3.0], [0.0]], [0, 2])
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

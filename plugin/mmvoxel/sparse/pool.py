"""Sparse max pooling layers."""

from __future__ import annotations

from typing import Any, Hashable

from ..ops import dynamic_scatter
from ..ops.pooling import max_pool
from ..ops.rows import scatter_rows
from .module import Size, WindowLayer
from .tensor import SparseConvTensor


class SparseMaxPool(WindowLayer):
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
        self._check_input(input)
        found, output = self._find_neighbours(input)
        features = input.features
        if found.first_rows is not None:
            maxima, rows = dynamic_scatter(features, found.first_rows[:, None], "max")
            features = scatter_rows(maxima, rows, None, None, len(features))
        output.features = max_pool(features, found.tables.table, found.tables.inverse)
        return output


class SparseMaxPool3d(SparseMaxPool):
    """The largest of 0 and the inputs under each window, at the cells of a `SparseConv3d`.

    Args:
        kernel_size, stride, padding, dilation: as in torch; the stride defaults to the kernel.
        indice_key: a name by which a `SparseInverseConv3d` can undo this layer.

    As in spconv, no output is below 0, and every input that equals an output gets its gradient.
    """

    ndim = 3


class SparseMaxPool2d(SparseMaxPool):
    """`SparseMaxPool3d` on two axes."""

    ndim = 2

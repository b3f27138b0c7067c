"""Sparse tensors and their layers, on the CPU and CUDA, with spconv 2's arguments and weights.

A `SparseConvTensor` holds a whole batch: (N, C) `features`, and (N, 1 + axes) `indices` that give
each row's sample and cell. Samples may have different numbers of rows, so nothing is padded.

Layers, each also in 2d:
    - `SubMConv3d`: a convolution that keeps the input's cells.
    - `SparseConv3d`: a convolution with an output wherever its window covers an input.
    - `SparseConvTranspose3d`: a transposed convolution.
    - `SparseInverseConv3d`: a transposed convolution back onto an earlier layer's input cells.
    - `SparseMaxPool3d`: max pooling.

`SparseSequential` chains them with ordinary torch modules. Derive your own from `SparseModule`.

Example:
    >>> import torch
    >>> from mmvoxel import sparse
    >>> indices = torch.tensor([[0, 1, 2, 3], [0, 1, 2, 4]])  # sample, then cell
    >>> x = sparse.SparseConvTensor(torch.ones(2, 4), indices, [8, 8, 8], batch_size=1)
    >>> net = sparse.SparseSequential(
    ...     sparse.SubMConv3d(4, 16, 3), torch.nn.ReLU(), sparse.SparseConv3d(16, 32, 2, stride=2)
    ... )
    >>> tuple(net(x).dense().shape)
    (1, 32, 4, 4, 4)
"""

from .conv_layers import (
    SparseConv2d,
    SparseConv3d,
    SparseConvTranspose2d,
    SparseConvTranspose3d,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SubMConv2d,
    SubMConv3d,
)
from .module import SparseModule
from .pool import SparseMaxPool2d, SparseMaxPool3d
from .sequential import SparseSequential
from .tensor import SparseConvTensor

__all__ = [
    "SparseConv2d",
    "SparseConv3d",
    "SparseConvTensor",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv2d",
    "SubMConv3d",
]

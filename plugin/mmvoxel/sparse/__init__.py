"""Sparse tensors and their layers, on the CPU and CUDA, with spconv 2's arguments and weights.

>>> import torch
>>> from mmvoxel import sparse
>>> indices = torch.tensor([[0, 1, 2, 3], [0, 1, 2, 4]])  # sample, then cell
>>> x = sparse.SparseConvTensor(torch.ones(2, 4), indices, [8, 8, 8], batch_size=1)
>>> net = sparse.SparseSequential(
...     sparse.SubMConv3d(4, 16, 3), torch.nn.ReLU(), sparse.SparseConv3d(16, 32, 2, stride=2)
... )
>>> net(x).dense().shape
torch.Size([1, 32, 4, 4, 4])
"""

from .conv import (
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

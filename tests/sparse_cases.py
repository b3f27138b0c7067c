"""Sparse layers of every kind, random inputs, and the dense computation that each stands for."""

import torch
from torch.nn import functional as F

from mmvoxel import sparse

SHAPES = {2: [13, 10], 3: [7, 12, 9]}


def _inverted(library, axes, kernel, *geometry, pool=False):
    down = (
        getattr(library, f"SparseMaxPool{axes}d")(kernel, *geometry, indice_key="down")
        if pool
        else getattr(library, f"SparseConv{axes}d")(6, 6, kernel, *geometry, indice_key="down")
    )
    return [down, getattr(library, f"SparseInverseConv{axes}d")(6, 9, kernel, "down")]


# Each makes a list of layers from a library, which is mmvoxel.sparse or spconv.pytorch.
LAYERS = {
    "subm": lambda m: [m.SubMConv3d(5, 16, 3, bias=False)],
    "subm, flat and wide": lambda m: [m.SubMConv3d(19, 140, (1, 3, 5))],
    "subm, dilated": lambda m: [m.SubMConv3d(4, 7, 3, dilation=(1, 2, 3))],
    "subm, told to stride and pad": lambda m: [m.SubMConv3d(4, 7, 3, stride=2, padding=3)],
    "subm, 125 taps": lambda m: [m.SubMConv3d(3, 2, 5)],
    "subm, 1x1": lambda m: [m.SubMConv3d(6, 10, 1)],
    "subm, 2d": lambda m: [m.SubMConv2d(8, 24, (5, 3))],
    "halving": lambda m: [m.SparseConv3d(16, 33, 3, 2, 1)],
    "halving, lopsided": lambda m: [m.SparseConv3d(3, 7, 3, 2, (0, 1, 1))],
    "along z": lambda m: [m.SparseConv3d(8, 64, (3, 1, 1), (2, 1, 1), bias=False)],
    "even kernel": lambda m: [m.SparseConv3d(4, 4, 2, (1, 2, 3), 1)],
    "growing": lambda m: [m.SparseConv3d(1, 1, 3, 1, 2)],
    "dilated": lambda m: [m.SparseConv3d(4, 5, 3, (1, 2, 1), 2, (2, 3, 1))],
    "1x1": lambda m: [m.SparseConv3d(6, 10, 1)],
    "1x1, strided": lambda m: [m.SparseConv3d(6, 10, 1, 2)],
    "2d": lambda m: [m.SparseConv2d(7, 20, (3, 4), (2, 1), (1, 2))],
    "transposed": lambda m: [m.SparseConvTranspose3d(6, 9, 3, 2, 1)],
    "transposed, with gaps": lambda m: [m.SparseConvTranspose3d(6, 9, 2, (3, 1, 2))],
    "transposed, dilated": lambda m: [m.SparseConvTranspose3d(6, 9, 3, 1, 1, 2)],
    "transposed, 2d": lambda m: [m.SparseConvTranspose2d(6, 9, (4, 3), 2, (1, 0))],
    "inverse": lambda m: _inverted(m, 3, 3, 2, 1),
    "inverse, with unread rows": lambda m: _inverted(m, 3, 2, 2),
    "inverse, 2d": lambda m: _inverted(m, 2, 3, 2, 0, 2),
    "inverse of a pool": lambda m: _inverted(m, 3, 2, pool=True),
    "pool": lambda m: [m.SparseMaxPool3d(2)],
    "pool, overlapping": lambda m: [m.SparseMaxPool3d(3, 2, 1)],
    "pool, 2d and dilated": lambda m: [m.SparseMaxPool2d((2, 3), 1, 1, 2)],
}
# spconv refuses these.
BEYOND_SPCONV = {
    "subm, even": lambda m: [m.SubMConv3d(4, 5, (2, 3, 4), dilation=(2, 1, 1))],
    "1x1, padded": lambda m: [m.SparseConv3d(6, 10, 1, padding=1)],
}


def random_input(layer, density=0.25, dtype=torch.float32, device="cpu", repeats=0):
    """Two samples, in random order, and `repeats` more rows at cells that have one."""
    shape = SHAPES[layer.ndim]
    indices = (torch.rand(2, *shape) < density).nonzero().int()
    indices = torch.cat([indices, indices[torch.randint(9, (repeats,))]]) if repeats else indices
    indices = indices[torch.randperm(len(indices))].contiguous().to(device)
    features = torch.randn(len(indices), getattr(layer, "in_channels", 6), dtype=dtype)
    return sparse.SparseConvTensor(features.to(device).requires_grad_(), indices, shape, 2)


def densely(x, features=None):
    """In float64 on the CPU, by torch alone. Rows that share a cell add up."""
    features = (x.features if features is None else features).cpu().double()
    volume = features.new_zeros(x.batch_size, *x.spatial_shape, features.shape[1])
    return volume.index_put(tuple(x.indices.cpu().long().T), features, True).movedim(-1, 1)


def rows_of(volume, x):
    return volume.movedim(1, -1)[tuple(x.indices.cpu().long().T)]


def _fit(volume, shape):
    """Cuts or pads the far end of each axis."""
    ends = [(0, wanted - size) for wanted, size in zip(shape, volume.shape[2:])]
    return F.pad(volume, [amount for pair in reversed(ends) for amount in pair])


def _pad(volume, padding):
    return F.pad(volume, [amount for amount in reversed(padding) for _ in range(2)])


def dense_layer(layer, volume, weight=None, undone=None, shape=None):
    """What torch gives at every cell, before the bias. `undone` is an inverse layer's partner."""
    axes, geometry = layer.ndim, undone or layer
    stride, padding, dilation = geometry.stride, geometry.padding, geometry.dilation
    if not hasattr(layer, "weight") and weight is None:
        pool = getattr(F, f"max_pool{axes}d")
        values = _pad(volume, padding)
        values = values.masked_fill(values == 0, -1e30)  # an empty cell takes no part
        maxima = pool(values, layer.kernel_size, stride, 0, dilation)
        return maxima.masked_fill(maxima == -1e30, 0)
    if weight is None:
        weight = layer.weight.cpu().double()
        if layer.conv1x1:
            weight = weight.view(layer.in_channels, -1).T.reshape(weight.shape)
    if layer.transposed or layer.inverse:
        transposed = getattr(F, f"conv_transpose{axes}d")
        whole = transposed(volume, weight.movedim(-1, 0), stride=stride, dilation=dilation)
        return _fit(whole[(..., *(slice(amount, None) for amount in padding))], shape)
    if layer.subm:
        stride, padding = 1, [k // 2 * d for k, d in zip(layer.kernel_size, dilation)]
    found = getattr(F, f"conv{axes}d")(
        volume, weight.movedim(-1, 1), None, stride, padding, dilation
    )
    return _fit(found, volume.shape[2:]) if layer.subm else found

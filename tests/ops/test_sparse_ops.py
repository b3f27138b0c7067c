"""The records of the ops under the sparse layers, which tests/sparse/ checks as users call them."""

import itertools

import torch

from mmvoxel.ops.neighbours import REGULAR, SUBMANIFOLD, TRANSPOSED
from op_case import OpCase, floats, indices

SHAPE = [4, 9]


def _cells(rows):
    return torch.ones(2, *SHAPE).nonzero().int()[torch.randperm(72)[:rows]]


def _neighbours(cells, kind, kernel, stride):
    """The table, its inverse and the output cells, in 2D with a padding of 1."""
    taps, inputs = (
        list(itertools.product(range(kernel), repeat=2)),
        list(map(tuple, cells.tolist())),
    )

    def joins(source, target, tap):
        near, far = (source, target) if kind == TRANSPOSED else (target, source)
        return far == (near[0], *(at * stride - 1 + step for at, step in zip(near[1:], tap)))

    grown, shrunk = (
        (lambda n: (n - 1) * stride - 2 + kernel),
        (lambda n: (n + 2 - kernel) // stride + 1),
    )
    shape = map(grown if kind == TRANSPOSED else shrunk, SHAPE)
    candidates = inputs if kind == SUBMANIFOLD else itertools.product(range(2), *map(range, shape))
    rows = {
        cell: [next((at for at, x in enumerate(inputs) if joins(x, cell, tap)), -1) for tap in taps]
        for cell in candidates
    }
    rows = {cell: row for cell, row in rows.items() if max(row) >= 0}
    table = torch.tensor(list(rows.values())).int().view(-1, len(taps))
    inverse = torch.full((len(inputs), len(taps)), -1).int()
    for output, tap in (table >= 0).nonzero().tolist():
        inverse[table[output, tap], tap] = output
    return table, inverse, torch.tensor(list(rows)).int().view(-1, 3)


def _tables(rows):
    """A strided layer's, in a random order, and a submanifold one's, read backwards."""
    table, inverse, _ = _neighbours(_cells(rows), REGULAR, 3, 2)
    own, _, _ = _neighbours(_cells(rows), SUBMANIFOLD, 3, 1)
    orders = [torch.randperm(len(each)).int() for each in (table, inverse)]
    return (table, orders[0], inverse, orders[1], False, False), (own, None, own, None, True, False)


def _gathered(features, table, mirrored=False):
    """(outputs, taps, channels), with zeros where a tap has no input."""
    padded = torch.cat([features.double(), torch.zeros(1, features.shape[1]).double()])
    return padded[(table.flip(1) if mirrored else table).long()]


class TestNeighbours(OpCase):
    op, dtypes = "neighbours", [None]

    def arguments(self, rows, dtype):
        for kind, kernel, stride in [(REGULAR, 3, 2), (SUBMANIFOLD, 3, 1), (TRANSPOSED, 2, 2)]:
            yield _cells(rows), 2, SHAPE, kind, [kernel] * 2 + [stride] * 2 + [1] * 4, True, ""

    def reference(self, cells, batch_size, shape, kind, window, distinct, hint):
        table, inverse, outputs = _neighbours(cells, kind, window[0], window[2])
        return [table] if kind == SUBMANIFOLD else [table, None, inverse, None, outputs]


class TestConvolve(OpCase):
    op = "convolve"

    def arguments(self, rows, dtype):
        strided, submanifold = _tables(rows)
        mean, variance = floats(dtype, 6, gradient=False), (torch.rand(6) + 1).to(dtype)
        fused = floats(dtype, 6), mean, variance, floats(dtype, 6), floats(dtype, 6), 1e-3
        residual = floats(dtype, len(strided[0]), 6)
        yield floats(dtype, rows, 5), floats(dtype, 9, 5, 6), *strided, *fused, residual, True
        yield (
            floats(dtype, rows, 5),
            floats(dtype, 9, 5, 6),
            *submanifold,
            *[None] * 5,
            0.0,
            None,
            False,
        )

    def reference(self, features, weights, table, *rest):
        mirrored, _, bias, mean, variance, gamma, beta, eps, residual, relu = rest[3:]
        total = torch.einsum("otc,tcd->od", _gathered(features, table, mirrored), weights.double())
        if mean is not None:
            total = (
                (total + bias - mean) / (variance.double() + eps).sqrt() * gamma + beta + residual
            )
        return (total.relu() if relu else total).to(features.dtype)


class TestWeightGradient(OpCase):
    op = "weight_gradient"

    def arguments(self, rows, dtype):
        like = torch.zeros(6, 9, 5, dtype=dtype).permute(1, 2, 0)
        for tables in _tables(rows):
            yield floats(dtype, rows, 5), floats(dtype, len(tables[0]), 6), like, *tables

    def reference(self, features, gradient, like, table, order, inverse, _, mirrored, __):
        gathered = _gathered(features, table, mirrored)
        return torch.einsum("otc,od->tcd", gathered, gradient.double()).to(like.dtype)


class TestMaxPool(OpCase):
    op = "max_pool"

    def arguments(self, rows, dtype):
        yield floats(dtype, rows, 70), *_neighbours(_cells(rows), REGULAR, 3, 2)[:2]

    def reference(self, features, table, inverse):
        return _gathered(features, table).relu().max(1)[0].to(features.dtype)


class TestMaxPoolBackward(OpCase):
    op = "max_pool_backward"

    def arguments(self, rows, dtype):
        table, inverse, _ = _neighbours(_cells(rows), REGULAR, 3, 2)
        own, other = (indices(0, 2, len(each), 3).to(dtype) for each in (table, inverse))
        yield floats(dtype, rows, 3), table, inverse, own, other

    def reference(self, gradient, table, inverse, own_values, other_values):
        is_equal = _gathered(other_values, table) == own_values[:, None].double()
        return (_gathered(gradient, table) * is_equal).sum(1).to(gradient.dtype)

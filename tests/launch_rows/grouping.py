"""Grouping, interpolation and torch_scatter."""

import torch

from . import Row

ones = torch.ones


def _ints(*shape, value=0):
    return torch.full(shape, value, dtype=torch.int32)


def _one_launch(function, *arguments):
    extension = "pointnet2_stack_cuda" if "stacked" in function else "pointnet2_batch_cuda"
    return Row(extension, function.replace("stacked ", ""), (1, 0), lambda: (arguments, {}))


def _scatter(function, original, index_shape=(9,), **options):
    def arguments():
        return (ones(9, 16), _ints(*index_shape).long(), 0), options

    return Row("torch_scatter", function, original, arguments)


_POINTS, _CENTRES, _INDEX = _ints(2, value=3), _ints(2, value=2), _ints(4, 3)
_FEATS, _GROUPS, _TAPS = ones(2, 5, 6), ones(2, 5, 4, 3), (_ints(2, 4, 3), ones(2, 4, 3))
ROWS = [
    _one_launch("group_points_wrapper", 2, 5, 6, 4, 3, _FEATS, _TAPS[0], _GROUPS),
    _one_launch("group_points_grad_wrapper", 2, 5, 6, 4, 3, _GROUPS, _TAPS[0], _FEATS),
    _one_launch("three_interpolate_wrapper", 2, 5, 6, 4, _FEATS, *_TAPS, ones(2, 5, 4)),
    _one_launch("three_interpolate_grad_wrapper", 2, 5, 4, 6, ones(2, 5, 4), *_TAPS, _FEATS),
    _one_launch(
        "stacked group_points_wrapper",
        2,
        4,
        5,
        3,
        ones(6, 5),
        _POINTS,
        _INDEX,
        _CENTRES,
        ones(4, 5, 3),
    ),
    _one_launch(
        "stacked group_points_grad_wrapper",
        *(2, 4, 5, 6, 3, ones(4, 5, 3), _INDEX, _CENTRES, _POINTS, ones(6, 5)),
    ),
    _one_launch("stacked three_interpolate_wrapper", ones(6, 5), _INDEX, ones(4, 3), ones(4, 5)),
    _one_launch(
        "stacked three_interpolate_grad_wrapper", ones(4, 5), _INDEX, ones(4, 3), ones(6, 5)
    ),
    _scatter("scatter_sum", (2, 0), dim_size=3),
    _scatter("scatter_sum", (3, 1), (9, 1)),  # it reads the largest index
    _scatter("scatter_mean", (8, 0), dim_size=3),
    _scatter("scatter_max", (5, 0), dim_size=3),
    _scatter("scatter_min", (5, 0), (9, 16), dim_size=3),
    Row(
        "torch_scatter", "segment_csr", (1, 0), lambda: ((ones(9, 16), torch.tensor([0, 4, 9])), {})
    ),
]

"""Sampling, the searches, vector pooling, PAConv's scores, ranks in groups and chamfer distance."""

import torch

from . import Row

ones = torch.ones


def _ints(*shape, value=0):
    return torch.full(shape, value, dtype=torch.int32)


def _row(extension, function, *arguments, original=(1, 0)):
    return Row(extension, function, original, lambda: (arguments, {}))


def _stacked(function, *arguments, **original):
    return _row("pointnet2_stack_cuda", function, *arguments, **original)


def _vector_pool(pooling_type):
    """The original copies its count to the GPU and back."""
    outputs = ones(4, 16), ones(4, 24), _ints(4, 8), _ints(99, 3)
    settings = 2, 2, 2, 1.0, True, 99, -1, 0, pooling_type
    given = *_POINTS, ones(6, 4), *_CENTRES, *outputs, *settings
    return _stacked("vector_pool_wrapper", *given, original=(3, 2))


_XYZ, _AT, _FOUND = ones(2, 6, 3), ones(2, 4, 3), (ones(2, 4, 3), _ints(2, 4, 3))
_POINTS, _CENTRES = (ones(6, 3), _ints(2, value=3)), (ones(4, 3), _ints(2, value=2))
_BANKS = ones(2, 6, 2, 5), ones(2, 6, 2, 5), ones(2, 4, 3, 2)
_SCORED, _PACONV = (*_BANKS, _ints(2, 4, 3).long()), (2, 6, 4, 2, 3, 5, 0)
ROWS = [
    _row("_ext", "furthest_point_sampling_forward", _XYZ, ones(2, 6), _ints(2, 4), 2, 6, 4),
    _row(
        "_ext",
        "furthest_point_sampling_with_dist_forward",
        *(ones(2, 6, 6), ones(2, 6), _ints(2, 4), 2, 6, 4),
    ),
    _row("_ext", "ball_query_forward", _AT, _XYZ, _ints(2, 4, 5), 2, 6, 4, 0, 1.0, 5),
    _row("_ext", "stack_ball_query_forward", *_CENTRES, *_POINTS, _ints(4, 5), 1.0, 5),
    _row("_ext", "knn_forward", _XYZ, _AT, *_FOUND[::-1], 2, 6, 4, 3),
    _row("_ext", "three_nn_forward", _AT, _XYZ, *_FOUND, 2, 4, 6),
    _stacked(
        "stack_farthest_point_sampling_wrapper",
        *(_POINTS[0], ones(6), _POINTS[1], _ints(4), _CENTRES[1]),
    ),
    _stacked("three_nn_wrapper", *_CENTRES, *_POINTS, ones(4, 3), _ints(4, 3)),
    _stacked(
        "voxel_query_wrapper",
        *(4, 2, 2, 2, 5, 1.0, 1, 1, 1),
        *(_CENTRES[0], _POINTS[0], _ints(4, 4), _ints(1, 2, 2, 2), _ints(4, 5)),
    ),
    _stacked(
        "query_stacked_local_neighbor_idxs_wrapper_stack",
        *(*_POINTS, *_CENTRES, _ints(40), _ints(4, 2), _ints(1), 10, 1.0, -1, 0),
    ),
    _stacked(
        "query_three_nn_by_stacked_local_idxs_wrapper_stack",
        *(_POINTS[0], ones(2, 3), _AT, *_FOUND[::-1], _ints(9), _ints(2, 2, value=3), 2, 4),
    ),
    _vector_pool(0),
    _vector_pool(1),
    _stacked("vector_pool_grad_wrapper", ones(4, 16), _ints(4, 8), _ints(9, 3), ones(6, 4)),
    _row("_ext", "assign_score_withk_forward", *_SCORED, ones(2, 5, 4, 3), *_PACONV),
    _row(
        "_ext",
        "assign_score_withk_backward",
        *(ones(2, 5, 4, 3), *_SCORED, *_BANKS, *_PACONV),
        original=(2, 0),
    ),
    # The largest group, its copy to the host, a memset and the kernel.
    _row("ingroup_inds_cuda", "forward", _ints(9).long(), _ints(9).long(), original=(4, 1)),
    # Each makes its outputs as zeros, and has a kernel for each direction.
    _row("chamfer", "forward", _XYZ, _AT, original=(6, 0)),
    _row(
        "chamfer",
        "backward",
        *(_XYZ, _AT, _ints(2, 6), _ints(2, 4), ones(2, 6), ones(2, 4)),
        original=(4, 0),
    ),
]

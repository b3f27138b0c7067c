"""PointNet++'s copies, Pointcept's pointops and torch_cluster."""

import torch

from . import Row

ones = torch.ones


def _ints(*shape):
    return torch.zeros(shape, dtype=torch.int32)


def _rows(extension, *calls, project_calls=""):
    """Each call is a function, its original's launches and waits, and its arguments."""
    return [
        Row(extension, name, original, lambda x=arguments: (x, {}), project_calls=project_calls)
        for name, original, *arguments in calls
    ]


_XYZ, _AT, _FEATS, _IDX = ones(2, 6, 3), ones(2, 4, 3), ones(2, 5, 6), _ints(2, 4, 3)
_POINTS, _CENTRES = ones(6, 3), ones(4, 3)
_ENDS, _CENTRE_ENDS = torch.tensor([3, 6]).int(), torch.tensor([2, 4]).int()
_BATCH, _CENTRE_BATCH = torch.arange(6) // 3, torch.arange(4) // 2
_ONE = 1, 0
ROWS = [
    *_rows(
        "pointnet2_ops._ext",  # which fills each output with zeros first
        ("furthest_point_sampling", (3, 0), _XYZ, 4),
        ("ball_query", (2, 0), _AT, _XYZ, 1.0, 5),
        ("three_nn", (3, 0), _AT, _XYZ),
        ("group_points", (2, 0), _FEATS, _IDX),
        ("group_points_grad", (2, 0), ones(2, 5, 4, 3), _IDX, 6),
        ("three_interpolate", (2, 0), _FEATS, _IDX, _AT),
        ("three_interpolate_grad", (2, 0), ones(2, 5, 4), _IDX, _AT, 6),
    ),
    *_rows(
        "pointnet2_ops.pointnet2_utils",
        ("ball_query", (2, 0), 1.0, 5, _XYZ, _AT),
        ("three_nn", (4, 0), _AT, _XYZ),
        ("grouping_operation", (2, 0), _FEATS, _IDX),
        ("three_interpolate", (2, 0), _FEATS, _IDX, _AT),
    ),
    *_rows(
        "pointnet2_batch_cuda",
        ("ball_query_dilated_wrapper", _ONE, 2, 6, 4, 1.0, 0, 3, _AT, _XYZ, _IDX),
    ),
    *_rows(
        "point_utils_cuda",
        (
            "weighted_furthest_point_sampling_wrapper",
            *(_ONE, 2, 6, 4, _XYZ, ones(2, 6), ones(2, 6), _ints(2, 4)),
        ),
    ),
    *_rows(
        "pointops_cuda",
        ("knnquery_cuda", _ONE, 2, 6, 4, 3, _XYZ, _AT, _IDX, ones(2, 4, 3)),
        project_calls="knnquery_heap_cuda",
    ),
    *_rows(
        "pointops2_cuda",
        ("furthestsampling_cuda", _ONE, 2, 3, _POINTS, _ENDS, _CENTRE_ENDS, ones(6), _ints(4)),
        (
            "knnquery_cuda",
            _ONE,
            4,
            3,
            _POINTS,
            _CENTRES,
            _ENDS,
            _CENTRE_ENDS,
            _ints(4, 3),
            ones(4, 3),
        ),
        ("grouping_forward_cuda", _ONE, 4, 3, 5, ones(6, 5), _ints(4, 3), ones(4, 3, 5)),
        ("grouping_backward_cuda", _ONE, 4, 3, 5, ones(4, 3, 5), _ints(4, 3), ones(6, 5)),
    ),
    *_rows(
        "pointops",
        # It reads each sample's size and the number of picks.
        ("farthest_point_sampling", (6, 3), _POINTS, _ENDS, _CENTRE_ENDS),
        ("knn_query", (4, 0), 3, _POINTS, _ENDS),
        # It copies two rows of zeros from the CPU.
        ("grouping", (6, 2), _ints(4, 3), ones(6, 5), _POINTS),
        ("grouping", (13, 2), _ints(4, 3), ones(6, 5), _POINTS, _CENTRES, True),
        ("knn_query_and_group", (10, 2), ones(6, 5), _POINTS, _ENDS, None, None, None, 3),
        ("interpolation", (22, 0), _POINTS, _CENTRES, ones(6, 5), _ENDS, _CENTRE_ENDS),
        ("offset2batch", (2, 3), _ENDS),
        ("batch2offset", (4, 2), _BATCH),
    ),
    *_rows(
        "torch_cluster",  # which reads the largest of each batch, and the size of each result
        ("fps", (20, 3), _POINTS, _BATCH, 0.5),
        ("knn", (14, 4), _POINTS, _CENTRES, 4, _BATCH, _CENTRE_BATCH),
        ("radius", (14, 4), _POINTS, _CENTRES, 1.0, _BATCH, _CENTRE_BATCH),
        ("knn_graph", (18, 6), _POINTS, 3, _BATCH),
        ("radius_graph", (18, 6), _POINTS, 1.0, _BATCH),
        ("nearest", (24, 5), _POINTS, _CENTRES, _BATCH, _CENTRE_BATCH),
        ("grid_cluster", (3, 0), _POINTS, ones(3)),
        ("grid_cluster", (3, 0), ones(6, 4), ones(4)),  # torch_geometric adds the sample's column
    ),
    *_rows(
        "torch_scatter",
        ("scatter_softmax", (14, 2), ones(6, 16), _BATCH, 0),
        ("scatter_log_softmax", (16, 2), ones(6, 16), _BATCH, 0),
        ("segment_coo", (7, 0), ones(6, 3), _BATCH, None, 2, "min"),
        ("segment_coo", (6, 1), ones(6), _BATCH, None, None, "mean"),
        ("gather_csr", (1, 1), ones(2, 16), torch.tensor([0, 4, 9])),
    ),
]

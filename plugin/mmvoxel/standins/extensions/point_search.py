"""Furthest point sampling and the searches for neighbours, with each project's padding."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ..._native import abi
from ...ops import search_kernels as kernels
from ...ops.grouping import check_rows
from ...ops.point_search import NO_CELLS, check_radii
from ...ops.ragged import Ragged
from ..batches import batched, counted_offsets, even_offsets, sample_starts, stacked, triples
from ..shims import Shim, fill, with_numbers

_CAP = 1e10  # on squared distances, in the originals' sampling and kNN


def _in_sample(rows: Tensor, points: Ragged, centres: Ragged) -> Tensor:
    """Counts from each sample's first point. What is missing stays negative."""
    return rows - sample_starts(points.offsets, centres.offsets, len(rows))


def sample(xyz: Tensor, temp: Tensor, idx: Tensor) -> None:
    points = batched(xyz)
    rows = kernels.furthest_points(*points, even_offsets(idx), idx.numel(), _CAP)
    idx.copy_((rows.view(idx.shape) - points.offsets[: len(idx), None]).clamp(min=0))


def sample_by_matrix(matrix: Tensor, temp: Tensor, idx: Tensor) -> None:
    idx.copy_(kernels.furthest_by_matrix(matrix.float(), idx.shape[1], _CAP).clamp(min=0))


def sample_stacked(xyz: Tensor, temp: Tensor, counts: Tensor, idx: Tensor, wanted: Tensor) -> None:
    points, offsets = stacked(xyz, counts), counted_offsets(wanted, idx)
    rows = kernels.furthest_points(*points, offsets, len(idx), _CAP)
    idx.copy_(torch.maximum(rows, sample_starts(points.offsets, offsets, len(idx))[:, 0]))


def _padded(rows: Tensor) -> Tensor:
    """With the first, or with zeros if there is none."""
    return torch.where(rows < 0, rows[:, :1].clamp(min=0), rows)


def _padded_and_marked(rows: Tensor) -> Tensor:
    """The same, but -1 comes first if there is none."""
    return torch.cat([rows[:, :1].clamp(min=-1), _padded(rows)[:, 1:]], 1)


def _in_balls(points: Ragged, centres: Ragged, k: int, radius: float, inner: float) -> Tensor:
    check_radii(radius, inner)
    rows = kernels.points_within(*points, *centres, k, abi.OPEN_BALL, radius, inner, NO_CELLS)
    return _in_sample(rows, points, centres)


def ball_query(
    at: Tensor, xyz: Tensor, idx: Tensor, max_radius: float, min_radius: float = 0
) -> None:
    rows = _in_balls(batched(xyz), batched(at), idx.shape[2], max_radius, min_radius)
    fill([idx], [_padded(rows)])


def ball_query_stacked(
    at: Tensor, at_counts: Tensor, xyz: Tensor, counts: Tensor, idx: Tensor, max_radius: float
) -> None:
    rows = _in_balls(stacked(xyz, counts), stacked(at, at_counts), idx.shape[1], max_radius, 0)
    idx.copy_(_padded_and_marked(rows))


def voxel_query(
    at: Tensor,
    xyz: Tensor,
    cells: Tensor,
    table: Tensor,
    idx: Tensor,
    radius: float,
    z: int,
    y: int,
    x: int,
) -> None:
    check_rows("the centres' samples", cells[:, 0], len(table), of="samples")
    check_rows("the table of voxels", table, len(xyz), lowest=-1)
    given = triples(xyz), triples(at), cells.int(), table.int(), idx.shape[1]
    idx.copy_(_padded_and_marked(kernels.voxel_query(*given, radius, (z, y, x))))


def knn(xyz: Tensor, at: Tensor, idx: Tensor, dist2: Tensor) -> None:
    points, centres = batched(xyz), batched(at)
    rows, distances = kernels.nearest_points(*points, *centres, idx.shape[2], False, _CAP)
    fill([idx, dist2], [_in_sample(rows, points, centres).clamp(min=0), distances])


def three_nn(at: Tensor, xyz: Tensor, dist2: Tensor, idx: Tensor) -> None:
    points, centres = batched(xyz), batched(at)
    rows, distances = kernels.nearest_points(*points, *centres, 3, True, math.inf)
    fill([idx, dist2], [_in_sample(rows, points, centres).clamp(min=0), distances])


def three_nn_stacked(
    at: Tensor, at_counts: Tensor, xyz: Tensor, counts: Tensor, dist2: Tensor, idx: Tensor
) -> None:
    points, centres = stacked(xyz, counts), stacked(at, at_counts)
    rows, distances = kernels.nearest_points(*points, *centres, 3, True, math.inf)
    starts = sample_starts(points.offsets, centres.offsets, len(rows))
    fill([idx, dist2], [torch.maximum(rows, starts), distances])


_SAMPLE, _BY_MATRIX = (with_numbers(each, "b n m") for each in (sample, sample_by_matrix))
_BALL = with_numbers(ball_query, "b n m min_radius max_radius nsample")
_KNN, _THREE_NN = with_numbers(knn, "b n m nsample"), with_numbers(three_nn, "b n m")
_ABOUT = "point sampling and search"
SHIMS = [
    Shim(
        "_ext",
        _ABOUT,
        {
            "furthest_point_sampling_forward": _SAMPLE,
            "furthest_point_sampling_with_dist_forward": _BY_MATRIX,
            "ball_query_forward": _BALL,
            "stack_ball_query_forward": with_numbers(ball_query_stacked, "max_radius nsample"),
            "knn_forward": _KNN,
            "three_nn_forward": _THREE_NN,
        },
    ),
    Shim(
        "furthest_point_sample_ext",
        "point sampling",
        {
            "furthest_point_sampling_wrapper": _SAMPLE,
            "furthest_point_sampling_with_dist_wrapper": _BY_MATRIX,
        },
    ),
    Shim("ball_query_ext", "ball query", {"ball_query_wrapper": _BALL}),
    Shim("knn_ext", "kNN", {"knn_wrapper": _KNN}),
    Shim("interpolate_ext", "three_nn", {"three_nn_wrapper": _THREE_NN}),
    Shim(
        "pointnet2_batch_cuda",
        _ABOUT,
        {
            "farthest_point_sampling_wrapper": _SAMPLE,
            "furthest_point_sampling_wrapper": _SAMPLE,  # its name in forks from before 0.5
            "ball_query_wrapper": with_numbers(ball_query, "b n m max_radius nsample"),
            "three_nn_wrapper": _THREE_NN,
        },
    ),
    Shim(
        "pointnet2_stack_cuda",
        _ABOUT,
        {
            "farthest_point_sampling_wrapper": _SAMPLE,
            "furthest_point_sampling_wrapper": _SAMPLE,
            "stack_farthest_point_sampling_wrapper": sample_stacked,
            "ball_query_wrapper": with_numbers(ball_query_stacked, "b m max_radius nsample"),
            "voxel_query_wrapper": with_numbers(voxel_query, "m Z Y X nsample radius z y x"),
            "three_nn_wrapper": three_nn_stacked,
        },
    ),
]

"""Furthest point sampling and the searches for neighbours, with each project's padding."""

from __future__ import annotations

import math
from typing import Any

from torch import Tensor

from ..._native import abi
from ..._native.launch import Call
from ..._native.operator import ByName
from ...ops import search_kernels as kernels
from ...ops.grouping import check_rows
from ...ops.point_search import check_radii
from ..batches import batched, counts_of, run_into, samples_in, stacked, triples
from ..shims import Shim, with_numbers

CAP = 1e10  # on squared distances, in the originals' sampling and kNN


def sample(xyz: Tensor, temp: Tensor | None, idx: Tensor, as_pointnet2: bool = False) -> None:
    call = kernels.sampling(triples(xyz), idx.numel(), samples=samples_in(xyz, idx))
    call.set(cap=CAP, in_sample=True, padding=abi.SAMPLE_START, as_pointnet2=as_pointnet2)
    run_into(call, picks=idx)


def _sample_by_entries(idx: Tensor, **entries: Tensor) -> None:
    if not all(each.numel() for each in entries.values()):
        idx.zero_()
        return
    call = Call("furthest_by_matrix", idx.device, pick_count=idx.shape[1], cap=CAP, **entries)
    run_into(call, picks=idx)


def sample_by_matrix(matrix: Tensor, temp: Tensor, idx: Tensor) -> None:
    _sample_by_entries(idx, distances=matrix.float())


def sample_by_weights(xyz: Tensor, weights: Tensor, temp: Tensor, idx: Tensor) -> None:
    points = triples(xyz).view(*xyz.shape[:2], 3)
    _sample_by_entries(idx, points=points, weights=weights.float().reshape(xyz.shape[:2]))


def sample_stacked(xyz: Tensor, temp: Tensor, counts: Tensor, idx: Tensor, wanted: Tensor) -> None:
    by_sample = dict(point_counts=counts_of(xyz, counts), pick_counts=counts_of(idx, wanted))
    call = kernels.sampling(triples(xyz), len(idx), cap=CAP, padding=abi.SAMPLE_START, **by_sample)
    run_into(call, picks=idx)


def _in_balls(batch: ByName, idx: Tensor, radius: float, inner: float, **rules: int) -> None:
    check_radii(radius, inner)
    call = kernels.search("points_within", k=idx.shape[-1], region=abi.OPEN_BALL, **batch)
    call.set(radius=radius, min_radius=inner, in_sample=True, **rules)
    run_into(call, rows=idx)


def ball_query(
    at: Tensor, xyz: Tensor, idx: Tensor, max_radius: float, min_radius: float = 0
) -> None:
    _in_balls(batched(xyz, at), idx, max_radius, min_radius, padding=abi.FIRST_FOUND)


def ball_query_dilated(
    at: Tensor, xyz: Tensor, idx: Tensor, max_radius: float, min_radius: float
) -> None:
    """IA-SSD's. A point at the very centre passes both of its tests if there is no inner radius."""
    rules = dict(padding=abi.FIRST_FOUND, twice=min_radius == 0)
    _in_balls(batched(xyz, at), idx, max_radius, min_radius, **rules)


def ball_query_stacked(
    at: Tensor, at_counts: Tensor, xyz: Tensor, counts: Tensor, idx: Tensor, max_radius: float
) -> None:
    _in_balls(stacked(xyz, counts, at, at_counts), idx, max_radius, 0, padding=abi.MARKED)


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
    def name_bad_index() -> None:
        check_rows("the centres' samples", cells[:, 0], len(table), of="samples")
        check_rows("the table of voxels", table, len(xyz), lowest=-1)

    call = kernels.by_voxels(
        triples(xyz), triples(at), idx.shape[1], radius=radius, reach=(z, y, x)
    )
    call.set(centre_cells=cells.int(), table=table.int(), padding=abi.MARKED, is_strict=True)
    call.name_bad_index = name_bad_index
    run_into(call, rows=idx)


def find_nearest(batch: ByName, idx: Tensor, dist2: Tensor, **rules: Any) -> None:
    """What is missing is the sample's first point."""
    call = kernels.search("nearest_points", padding=abi.SAMPLE_START, **batch, **rules)
    run_into(call, rows=idx, squared_distances=dist2)


def knn(xyz: Tensor, at: Tensor, idx: Tensor, dist2: Tensor) -> None:
    find_nearest(batched(xyz, at), idx, dist2, k=idx.shape[2], cap=CAP, in_sample=True)


def three_nn(at: Tensor, xyz: Tensor, dist2: Tensor, idx: Tensor) -> None:
    find_nearest(batched(xyz, at), idx, dist2, k=3, cap=math.inf, stable=True, in_sample=True)


def three_nn_stacked(
    at: Tensor, at_counts: Tensor, xyz: Tensor, counts: Tensor, dist2: Tensor, idx: Tensor
) -> None:
    find_nearest(stacked(xyz, counts, at, at_counts), idx, dist2, k=3, cap=math.inf, stable=True)


SAMPLE, _BY_MATRIX = (with_numbers(each, "b n m") for each in (sample, sample_by_matrix))
_BALL = with_numbers(ball_query, "b n m min_radius max_radius nsample")
PLAIN_BALL = with_numbers(ball_query, "b n m max_radius nsample")
KNN, THREE_NN = with_numbers(knn, "b n m nsample"), with_numbers(three_nn, "b n m")
_ABOUT = "point sampling and search"
SHIMS = [
    Shim(
        "_ext",
        _ABOUT,
        {
            "furthest_point_sampling_forward": SAMPLE,
            "furthest_point_sampling_with_dist_forward": _BY_MATRIX,
            "ball_query_forward": _BALL,
            "stack_ball_query_forward": with_numbers(ball_query_stacked, "max_radius nsample"),
            "knn_forward": KNN,
            "three_nn_forward": THREE_NN,
        },
    ),
    Shim(
        "furthest_point_sample_ext",
        "point sampling",
        {
            "furthest_point_sampling_wrapper": SAMPLE,
            "furthest_point_sampling_with_dist_wrapper": _BY_MATRIX,
        },
    ),
    Shim("ball_query_ext", "ball query", {"ball_query_wrapper": _BALL}),
    Shim("knn_ext", "kNN", {"knn_wrapper": KNN}),
    Shim("interpolate_ext", "three_nn", {"three_nn_wrapper": THREE_NN}),
    Shim(
        "pointnet2_batch_cuda",
        _ABOUT,
        {
            "farthest_point_sampling_wrapper": SAMPLE,
            "furthest_point_sampling_wrapper": SAMPLE,  # its name in forks from before 0.5
            "furthest_point_sampling_with_dist_wrapper": _BY_MATRIX,
            "ball_query_wrapper": PLAIN_BALL,
            "ball_query_dilated_wrapper": with_numbers(
                ball_query_dilated, "b n m max_radius min_radius nsample"
            ),
            "three_nn_wrapper": THREE_NN,
        },
    ),
    Shim(
        "point_utils_cuda",
        "point sampling",
        {
            "furthest_point_sampling_wrapper": SAMPLE,
            "weighted_furthest_point_sampling_wrapper": with_numbers(sample_by_weights, "b n m"),
        },
    ),
    Shim(
        "pointnet2_stack_cuda",
        _ABOUT,
        {
            "farthest_point_sampling_wrapper": SAMPLE,
            "furthest_point_sampling_wrapper": SAMPLE,
            "stack_farthest_point_sampling_wrapper": sample_stacked,
            "ball_query_wrapper": with_numbers(ball_query_stacked, "b m max_radius nsample"),
            "voxel_query_wrapper": with_numbers(voxel_query, "m Z Y X nsample radius z y x"),
            "three_nn_wrapper": three_nn_stacked,
        },
    ),
]

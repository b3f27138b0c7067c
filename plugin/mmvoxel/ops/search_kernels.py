"""The native point searches, on float32 rows with offsets. csrc/voxel_layer.h has their rules."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch import Tensor

from .._native.launch import Call
from .._native.operator import SymInt, define
from ..checks import check_size

# On an H100 a search by the tree takes 0.5 to 1 ms, however small, and a pick takes 2.4 us. By a
# count of instructions, a scan takes as long for this many pairs of a point and a centre, and for
# this many points of one cloud.
SCANNED_PAIRS, SCANNED_FOR_PICKS = 2**29, 2**15
_FULL_GPU = 4096  # warps, so fewer centres take as long
_WALK = 1024  # a centre's walk through the tree costs at least as much as a scan of so many points


def _rows(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.int32)


def _rows_and_distances(like: Tensor, *shape: int) -> tuple[Tensor, Tensor]:
    return _rows(like, *shape), like.new_empty(shape)


def _mean_points(call: Call) -> float:
    """The samples' own sizes may be known only to the GPU."""
    struct = call.struct
    return struct.point_count / max(struct.samples, struct.bounds - 1, 1)


def sampling(points: Tensor, pick_count: int, **given: Any) -> Call:
    check_size("picks", pick_count)
    call = Call("furthest_points", points.device, points=points, pick_count=pick_count, **given)
    call.set(scans=_mean_points(call) <= SCANNED_FOR_PICKS)
    return call


def search(op: str, points: Tensor, centres: Tensor, k: int, **given: Any) -> Call:
    check_size("neighbours", centres.shape[0] * k)
    call = Call(op, points.device, points=points, centres=centres, k=k, **given)
    pairs = max(centres.shape[0], _FULL_GPU) * max(_mean_points(call) - _WALK, 0)
    call.set(scans=pairs <= SCANNED_PAIRS)
    return call


def by_voxels(points: Tensor, centres: Tensor, k: int, **given: Any) -> Call:
    check_size("neighbours", centres.shape[0] * k)
    return Call("voxel_query", points.device, points=points, centres=centres, k=k, **given)


@define(lambda points, point_offsets, pick_offsets, pick_count, cap: _rows(points, pick_count))
def furthest_points(
    points: Tensor, point_offsets: Tensor, pick_offsets: Tensor, pick_count: SymInt, cap: float
) -> Tensor:
    offsets = dict(point_offsets=point_offsets, pick_offsets=pick_offsets)
    return sampling(points, pick_count, cap=cap, **offsets).result("picks")


@define(lambda distances, pick_count, cap: _rows(distances, distances.shape[0], pick_count))
def furthest_by_matrix(distances: Tensor, pick_count: SymInt, cap: float) -> Tensor:
    given = dict(distances=distances, pick_count=pick_count, cap=cap)
    return Call("furthest_by_matrix", distances.device, **given).result("picks")


@define(lambda points, _, centres, __, k, *rest: _rows_and_distances(points, centres.shape[0], k))
def nearest_points(
    points: Tensor,
    point_offsets: Tensor,
    centres: Tensor,
    centre_offsets: Tensor,
    k: int,
    stable: bool,
    cap: float,
) -> tuple[Tensor, Tensor]:
    offsets = dict(point_offsets=point_offsets, centre_offsets=centre_offsets)
    call = search("nearest_points", points, centres, k, stable=stable, cap=cap, **offsets)
    return call.results("rows", "squared_distances")


@define(lambda points, _, centres, __, k, *rest: _rows(points, centres.shape[0], k))
def points_within(
    points: Tensor,
    point_offsets: Tensor,
    centres: Tensor,
    centre_offsets: Tensor,
    k: int,
    region: int,
    radius: float,
    min_radius: float,
    cells: Sequence[int],
) -> Tensor:
    offsets = dict(point_offsets=point_offsets, centre_offsets=centre_offsets)
    call = search("points_within", points, centres, k, region=region, cells=tuple(cells), **offsets)
    call.set(radius=radius, min_radius=min_radius)
    return call.result("rows")


@define(lambda points, centres, _, __, k, *rest: _rows(points, centres.shape[0], k))
def voxel_query(
    points: Tensor,
    centres: Tensor,
    centre_cells: Tensor,
    table: Tensor,
    k: int,
    radius: float,
    reach: Sequence[int],
) -> Tensor:
    call = by_voxels(points, centres, k, radius=radius, reach=tuple(reach))
    call.set(centre_cells=centre_cells, table=table)
    return call.result("rows")


@define(lambda points, spots, lists, spans: _rows_and_distances(points, *spots.shape))
def nearest_listed(
    points: Tensor, spots: Tensor, lists: Tensor, spans: Tensor
) -> tuple[Tensor, Tensor]:
    given = dict(points=points, spots=spots, lists=lists, spans=spans)
    return Call("nearest_listed", points.device, **given).results("rows", "squared_distances")

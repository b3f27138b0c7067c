"""The native point searches, on float32 rows with offsets. csrc/voxel_layer.h has their rules."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch import Tensor

from .._native.launch import Call
from .._native.operator import SymInt, define
from ..checks import check_size


def _rows(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.int32)


def _rows_and_distances(like: Tensor, *shape: int) -> tuple[Tensor, Tensor]:
    return _rows(like, *shape), like.new_empty(shape)


def _search(op: str, points: Tensor, centres: Tensor, k: int, **given: Any) -> Call:
    check_size("neighbours", centres.shape[0] * k)
    return Call(op, points.device, points=points, centres=centres, k=k, **given)


@define(lambda points, point_offsets, pick_offsets, pick_count, cap: _rows(points, pick_count))
def furthest_points(
    points: Tensor, point_offsets: Tensor, pick_offsets: Tensor, pick_count: SymInt, cap: float
) -> Tensor:
    check_size("picks", pick_count)
    call = Call("furthest_points", points.device, points=points, pick_count=pick_count, cap=cap)
    call.set(point_offsets=point_offsets, pick_offsets=pick_offsets)
    return call.result("picks")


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
    call = _search("nearest_points", points, centres, k, stable=stable, cap=cap)
    call.set(point_offsets=point_offsets, centre_offsets=centre_offsets)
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
    call = _search("points_within", points, centres, k, region=region, cells=tuple(cells))
    call.set(point_offsets=point_offsets, centre_offsets=centre_offsets)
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
    call = _search("voxel_query", points, centres, k, radius=radius, reach=tuple(reach))
    call.set(centre_cells=centre_cells, table=table)
    return call.result("rows")


@define(lambda points, spots, lists, spans: _rows_and_distances(points, *spots.shape))
def nearest_listed(
    points: Tensor, spots: Tensor, lists: Tensor, spans: Tensor
) -> tuple[Tensor, Tensor]:
    given = dict(points=points, spots=spots, lists=lists, spans=spans)
    return Call("nearest_listed", points.device, **given).results("rows", "squared_distances")

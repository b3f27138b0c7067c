"""Sampling a cloud, and finding the points near other points."""

from __future__ import annotations

import math
from numbers import Real
from typing import NamedTuple, Sequence

import torch
from torch import Tensor

from .._native import abi
from ..checks import Points, as_cap, as_clouds, as_extents, check_shape, check_size
from ..errors import InputError
from . import search_kernels
from .ragged import Ragged, for_each_cloud, offsets_of, ragged

NO_CELLS = 0, 0, 0
_ORIGIN_STEP = 1024


class Neighbours(NamedTuple):
    """What `knn` and `three_nn` find, nearest first.

    Attributes:
        rows: (M, k) int32 rows of the points, or -1 where there are too few.
        squared_distances: (M, k) float32, and infinity where there are too few.
    """

    rows: Tensor
    squared_distances: Tensor


def origin_of(cloud: Tensor) -> Tensor | None:
    """Searches run in float32, which would round a float64 cloud in map coordinates to 0.5 m."""
    if cloud.dtype != torch.float64 or not cloud.shape[0]:
        return None
    middle = torch.stack([axis.nanmedian() for axis in cloud.detach().t()[:3]]).nan_to_num(0, 0, 0)
    return (middle / _ORIGIN_STEP).round() * _ORIGIN_STEP


def _positions(clouds: Sequence[Tensor], origins: Sequence[Tensor | None]) -> Ragged:
    xyz = (cloud.detach()[:, :3] for cloud in clouds)
    return ragged(
        [(x if origin is None else x - origin).float() for x, origin in zip(xyz, origins)]
    )


def _points_and_centres(points: Points, centres: Points) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    clouds, batched = as_clouds(points)
    for_each_cloud("centres", centres, clouds, batched)
    around, _ = as_clouds(centres, "centres")
    check_shape("centres", around[0], (None, None), clouds[0])
    origins = list(map(origin_of, clouds))
    return (*_positions(clouds, origins), *_positions(around, origins))


def check_radii(radius: object, min_radius: object = 0) -> None:
    if not (isinstance(radius, (float, int, Real)) and float(radius) > 0):
        raise InputError(f"radius is {radius!r}, but it must be a number above 0")
    if not (isinstance(min_radius, (float, int, Real)) and 0 <= float(min_radius) < float(radius)):
        raise InputError(
            f"min_radius is {min_radius!r}, but it must be from 0 to below the radius, {radius}"
        )


def furthest_point_sample(points: Points, count: int | Sequence[int]) -> Tensor:
    """Picks points one by one, each the furthest from all before it. It has no gradient.

    It starts at the first point, and gives mmcv's and OpenPCDet's picks, ties included. Once a
    cloud's distinct points run out, its first pick repeats.

    Args:
        points: (N, 3 or more) with x, y, z first, or a list of such clouds.
        count: how many to pick from each cloud, or a list with a number for each.

    Returns:
        (picks,) int32 rows of the clouds, concatenated. A point that is not finite is never picked,
        and a cloud with no other gives -1.

    Example:
        >>> from mmvoxel import ops
        >>> points = torch.tensor([[0.0, 0, 0], [1, 0, 0], [9, 0, 0], [4, 0, 0]])
        >>> ops.furthest_point_sample(points, 3).tolist()
        [0, 2, 3]
        >>> ops.furthest_point_sample([points, points], [1, 2]).tolist()
        [0, 4, 6]
    """
    clouds, _ = as_clouds(points)
    counts = as_extents("count", count, len(clouds), 0)
    check_size("picks", sum(counts))
    positions = _positions(clouds, list(map(origin_of, clouds)))
    pick_offsets = offsets_of(counts, clouds[0].device)
    return search_kernels.furthest_points(*positions, pick_offsets, sum(counts), math.inf)


def ball_query(
    points: Points, centres: Points, radius: float, k: int, min_radius: float = 0.0
) -> Tensor:
    """Finds the first k points, by row, that are nearer than `radius` to each centre.

    Args:
        points: (N, 3 or more) with x, y, z first, or a list of such clouds.
        centres: (M, 3 or more), or a list with the centres of each cloud.
        radius: a point at just this distance is outside.
        k: the most points to find for a centre.
        min_radius: leaves out nearer points, but for those at the very centre, as 3DSSD does.

    Returns:
        (M, k) int32 rows of the clouds, concatenated, rising and then padded with -1. The originals
        pad with the first row: `torch.where(rows < 0, rows[:, :1], rows)`.

    Example:
        >>> from mmvoxel import ops
        >>> points = torch.tensor([[0.0, 0, 0], [1, 0, 0], [9, 0, 0], [2, 0, 0]])
        >>> ops.ball_query(points, points[1:3], radius=1.5, k=2).tolist()
        [[0, 1], [2, -1]]
    """
    check_radii(radius, min_radius)
    region = abi.OPEN_BALL, float(radius), float(min_radius), NO_CELLS
    k = as_cap("k", k, optional=False)
    return search_kernels.points_within(*_points_and_centres(points, centres), k, *region)


def knn(points: Points, centres: Points, k: int, stable: bool = False) -> Neighbours:
    """Finds the k nearest points to each centre. It has no gradient.

    Args:
        points: (N, 3 or more) with x, y, z first, or a list of such clouds.
        centres: (M, 3 or more), or a list with the centres of each cloud.
        k: how many to find.
        stable: gives ties to the lower row. By default they fall as in mmcv, which takes a
            second search for each centre that has one.

    Returns:
        `Neighbours`, whose rows are those of the clouds, concatenated.

    Example:
        >>> from mmvoxel import ops
        >>> points = torch.tensor([[0.0, 0, 0], [1, 0, 0], [9, 0, 0]])
        >>> rows, squared_distances = ops.knn(points, torch.tensor([[7.0, 0, 0]]), k=2)
        >>> rows.tolist(), squared_distances.tolist()
        ([[2, 1]], [[4.0, 36.0]])
    """
    given = *_points_and_centres(points, centres), as_cap("k", k, optional=False)
    return Neighbours(*search_kernels.nearest_points(*given, bool(stable), math.inf))


def three_nn(points: Points, centres: Points) -> Neighbours:
    """`knn` of 3, with ties going to the lower row, as in the originals' `three_nn`.

    Args:
        points: the known points, (N, 3 or more), or a list of such clouds. mmcv takes them second.
        centres: where values are wanted, (M, 3 or more), or a list with those of each cloud.

    Returns:
        `Neighbours`. mmcv's function gives the roots of these distances.

    Example:
        >>> from mmvoxel import ops
        >>> points = torch.tensor([[0.0, 0, 0], [2, 0, 0]])
        >>> ops.three_nn(points, torch.tensor([[1.0, 0, 0]])).rows.tolist()
        [[0, 1, -1]]
    """
    return knn(points, centres, 3, stable=True)

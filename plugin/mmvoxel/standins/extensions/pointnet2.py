"""The `_ext` of pointnet2_ops, and of the copy in VoteNet. Its functions make their own outputs."""

from __future__ import annotations

import torch
from torch import Tensor

from ..shims import Functions, Shim, by_name
from . import grouping, point_search


def _rows(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(len(like), *shape, dtype=torch.int32)


def furthest_point_sampling(xyz: Tensor, npoint: int) -> Tensor:
    idx = _rows(xyz, npoint)
    point_search.sample(xyz, None, idx, as_pointnet2=True)
    return idx


def ball_query(new_xyz: Tensor, xyz: Tensor, radius: float, nsample: int) -> Tensor:
    idx = _rows(new_xyz, new_xyz.shape[1], nsample)
    point_search.ball_query(new_xyz, xyz, idx, radius)
    return idx


def three_nn(unknown: Tensor, known: Tensor) -> list[Tensor]:
    idx = _rows(unknown, unknown.shape[1], 3)
    dist2 = torch.empty_like(idx, dtype=torch.float32)
    point_search.three_nn(unknown, known, dist2, idx)
    return [dist2, idx]


@torch.no_grad()
def group_points(features: Tensor, idx: Tensor) -> Tensor:
    out = features.new_empty(*features.shape[:2], *idx.shape[1:])
    grouping.group(features, idx, out)
    return out


@torch.no_grad()
def group_points_grad(gradient: Tensor, idx: Tensor, n: int) -> Tensor:
    out = gradient.new_zeros(*gradient.shape[:2], n)
    grouping.group_backward(gradient, idx, out)
    return out


@torch.no_grad()
def three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    out = features.new_empty(*features.shape[:2], idx.shape[1])
    grouping.gather(features, idx, weight, out)
    return out


@torch.no_grad()
def three_interpolate_grad(gradient: Tensor, idx: Tensor, weight: Tensor, m: int) -> Tensor:
    out = gradient.new_zeros(*gradient.shape[:2], m)
    grouping.scatter(gradient, idx, weight, out)
    return out


FUNCTIONS: Functions = {
    **by_name(furthest_point_sampling, ball_query, three_nn, group_points, group_points_grad),
    **by_name(three_interpolate, three_interpolate_grad),
    "gather_points": group_points,
    "gather_points_grad": group_points_grad,
}
SHIMS = [
    Shim(name, "point sampling, search and grouping", FUNCTIONS)
    for name in ("pointnet2_ops._ext", "pointnet2._ext")
]

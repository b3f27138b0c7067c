"""Sampling and searching at PV-RCNN's sizes, and their peers. Each call builds its own tree."""

from __future__ import annotations

import functools
import timeit
from typing import Any, Callable

import numpy as np
import torch
from torch import Tensor

from mmvoxel import ops

from .peers import OURS, TORCH, Contenders, find
from .workloads import Workload

PICKS, RADIUS, IN_BALL, NEAREST = 4096, 0.8, 32, 16
_CHUNK = 2**27  # distances at a time, for plain torch
Call = Callable[[], Any]


def _scene(clouds: list[Tensor]) -> tuple[Tensor, Tensor]:
    points = clouds[0][:, :3].contiguous()
    return points, points[ops.furthest_point_sample(points, PICKS).long()]


def kd_tree(points: Tensor) -> Any:
    """With the settings that build it fastest."""
    return find("cKDTree", "scipy.spatial")(
        points.numpy(), balanced_tree=False, compact_nodes=False
    )


def _contenders(
    points: Tensor, ours: Call, on_cpu: dict[str, Call], in_mmcv: Call, in_torch: Call
) -> Contenders:
    """mmcv has no CPU path for these, and brute force there would take seconds."""
    on_gpu = {"mmcv": in_mmcv} if find("ball_query", "mmcv.ops") else {}
    calls = {OURS: ours, **({**on_gpu, TORCH: in_torch} if points.is_cuda else on_cpu)}
    return {name: lambda call=call: lambda: [call()] for name, call in calls.items()}  # type: ignore[misc]


def by_chunks(points: Tensor, centres: Tensor, choose: Callable[[Tensor], Tensor]) -> Tensor:
    """`choose` takes squared distances. cdist is inexact by default, and else many times slower."""
    axes, chosen = points.t().contiguous(), []
    for chunk in centres.split(max(_CHUNK // len(points), 1)):
        x, y, z = (own[:, None] - axis for own, axis in zip(chunk.t(), axes))
        chosen.append(choose(x.square_().addcmul_(y, y).addcmul_(z, z)))
    return torch.cat(chosen)


def fastest_fpsample(points: Tensor, picks: int) -> Call | None:
    """At its best bucket height, if it is installed."""
    by_buckets = find("bucket_fps_kdline_sampling", "fpsample")
    if not by_buckets:
        return None
    heights = [functools.partial(by_buckets, points.numpy(), picks, h) for h in range(5, 12)]
    best = min(heights, key=lambda call: min(timeit.repeat(call, number=1, repeat=3)))
    return lambda: torch.from_numpy(best().astype(np.int32))


def sample_in_torch(points: Tensor, count: int) -> Tensor:
    nearest, picks = torch.full_like(points[:, 0], np.inf), []
    for _ in range(count):
        picks.append(nearest.argmax(0, keepdim=True))
        nearest = torch.minimum(nearest, (points - points[picks[-1]]).square().sum(1))
    return torch.cat(picks)


def sample(work: Workload, clouds: list[Tensor]) -> Contenders:
    points, _ = _scene(clouds)
    by_buckets = None if points.is_cuda else fastest_fpsample(points, PICKS)
    return _contenders(
        points,
        lambda: ops.furthest_point_sample(points, PICKS),
        {"fpsample": by_buckets} if by_buckets else {},
        lambda: find("furthest_point_sample", "mmcv.ops")(points[None], PICKS)[0],
        lambda: sample_in_torch(points, PICKS),
    )


def ball(work: Workload, clouds: list[Tensor]) -> Contenders:
    """Each gives the ball's first point, so that no peer pays for cutting or padding its lists."""
    points, centres = _scene(clouds)

    def in_scipy() -> Tensor:
        options = dict(workers=torch.get_num_threads(), return_sorted=True)
        return torch.tensor(
            [x[0] for x in kd_tree(points).query_ball_point(centres.numpy(), RADIUS, **options)]
        )

    def first_rows(distances: Tensor) -> Tensor:
        rows = torch.arange(len(points), dtype=torch.int32, device=points.device)
        return rows.masked_fill(distances >= RADIUS**2, len(points)).topk(IN_BALL, largest=False)[0]

    return _contenders(
        points,
        lambda: ops.ball_query(points, centres, RADIUS, IN_BALL)[:, 0],
        {"scipy": in_scipy},
        lambda: find("ball_query", "mmcv.ops")(0, RADIUS, IN_BALL, points[None], centres[None])[
            0, :, 0
        ],
        lambda: by_chunks(points, centres, first_rows)[:, 0],
    )


def nearest(work: Workload, clouds: list[Tensor], k: int, among_picks: bool) -> Contenders:
    """Each gives the distances, since peers break ties in other ways."""
    points, centres = _scene(clouds)[:: -1 if among_picks else 1]

    def in_mmcv() -> Tensor:
        if k == 3:
            return find("three_nn", "mmcv.ops")(centres[None], points[None])[0][0]
        rows = find("knn", "mmcv.ops")(k, points[None], centres[None])[0].t()
        return (points[rows.long()] - centres[:, None]).norm(dim=2)

    def in_scipy() -> Tensor:
        found = kd_tree(points).query(centres.numpy(), k, workers=torch.get_num_threads())
        return torch.from_numpy(found[0])

    return _contenders(
        points,
        lambda: ops.knn(points, centres, k, stable=k == 3).squared_distances.sqrt_(),
        {"scipy": in_scipy},
        in_mmcv,
        lambda: by_chunks(points, centres, lambda x: x.topk(k, largest=False)[0].sqrt_()),
    )


POINT_OPS: dict[str, Callable[..., Contenders]] = {
    "sample": sample,
    "ball": ball,
    "three_nn": functools.partial(nearest, k=3, among_picks=True),
    "knn": functools.partial(nearest, k=NEAREST, among_picks=False),
    "knn_all": functools.partial(nearest, k=NEAREST, among_picks=True),
}

"""pointnet2_ops, pointops and torch_cluster, each beside our own op that it runs on."""

from __future__ import annotations

import functools
from typing import Callable

import torch
from torch import Tensor

from mmvoxel import ops
from mmvoxel.standins.extensions import pointnet2
from mmvoxel.standins.packages import pointnet2_ops, pointops, torch_cluster

from ..peers import OURS, Contenders
from . import Case, both_passes, calls
from .searches import IN_BALL, NEAREST, RADIUS, Size, scene, sizes

CHANNELS = 64


def _beside(front_end: Callable[[], Tensor], own: Callable[[], Tensor]) -> Contenders:
    return calls(**{OURS: lambda: [front_end()], "own op": lambda: [own()]})


def _end(rows: Tensor) -> Tensor:
    return torch.tensor([len(rows)], dtype=torch.int32, device=rows.device)


def sample(library: str, size: Size, device: torch.device) -> Contenders:
    """Away from the origin, where pointnet2_ops would pass over points. `fps` starts at random."""
    points, centres = (each + 1000 for each in scene(size, device))
    ends, share = (_end(points), _end(centres)), (len(centres) - 0.5) / len(points)
    front_ends = {
        "pointnet2_ops": lambda: pointnet2.furthest_point_sampling(points[None], len(centres))[0],
        "pointops": lambda: pointops.farthest_point_sampling(points, *ends),
        "torch_cluster": lambda: torch_cluster.fps(points, ratio=share),
    }
    return _beside(front_ends[library], lambda: ops.furthest_point_sample(points, len(centres)))


def ball(library: str, size: Size, device: torch.device) -> Contenders:
    """Each gives the first point of the first ball, since they pad in different ways."""
    points, centres = scene(size, device)
    front_ends = {
        "pointnet2_ops": lambda: pointnet2.ball_query(centres[None], points[None], RADIUS, IN_BALL)[
            0, 0, 0
        ],
        "torch_cluster": lambda: torch_cluster.radius(points, centres, RADIUS, None, None, IN_BALL)[
            1, 0
        ],
    }
    return _beside(
        front_ends[library], lambda: ops.ball_query(points, centres, RADIUS, IN_BALL)[0, 0]
    )


def knn(library: str, size: Size, device: torch.device) -> Contenders:
    points, centres = scene(size, device)
    ends, is_stable = (_end(points), _end(centres)), library == "torch_cluster"
    front_ends = {
        "pointops": lambda: pointops.knn_query(NEAREST, points, ends[0], centres, ends[1])[0],
        "torch_cluster": lambda: torch_cluster.knn(points, centres, NEAREST)[1].view(-1, NEAREST),
    }
    return _beside(front_ends[library], lambda: ops.knn(points, centres, NEAREST, is_stable).rows)


def three_nn(size: Size, device: torch.device) -> Contenders:
    wanted, known = scene(size, device)
    return _beside(
        lambda: pointnet2_ops.three_nn(wanted[None], known[None])[1][0],
        lambda: ops.three_nn(known, wanted).rows,
    )


def grouping(library: str, size: Size, device: torch.device) -> Contenders:
    """Both passes, in the library's layout. Each gives the features' gradient."""
    points, centres = scene(size, device)
    rows = ops.knn(points, centres, NEAREST).rows
    feats = torch.randn(len(points), CHANNELS, device=device)
    forwards = lambda x: pointops.grouping(rows, x, points), lambda x: ops.group_points(x, rows)
    if library == "pointnet2_ops":
        feats = feats.t()[None].contiguous()
        forwards = (
            lambda x: pointnet2_ops.grouping_operation(x, rows[None]),
            lambda x: ops.group_points(x[0].t(), rows).permute(2, 0, 1)[None].contiguous(),
        )
    gradient = torch.randn_like(forwards[0](feats))
    return _beside(*(lambda x=each: both_passes(x, [feats], gradient)[1] for each in forwards))


def interpolation(size: Size, device: torch.device) -> Contenders:
    wanted, known = scene(size, device)
    feats, ends = torch.randn(len(known), CHANNELS, device=device), (_end(known), _end(wanted))

    def own() -> Tensor:
        rows, squared_distances = ops.knn(known, wanted, 3)
        weights = 1 / (squared_distances.sqrt() + 1e-8)
        return ops.three_interpolate(feats, rows, weights / weights.sum(1, keepdim=True))

    return _beside(lambda: pointops.interpolation(known, wanted, feats, *ends), own)


_SIZES = sizes((100, 16), (20_000, 2048), (100_000, 25_000))
_LIBRARIES = {
    sample: ("pointnet2_ops", "pointops", "torch_cluster"),
    ball: ("pointnet2_ops", "torch_cluster"),
    knn: ("pointops", "torch_cluster"),
    grouping: ("pointnet2_ops", "pointops"),
}
CASES = [
    *(
        Case(f"{library}: {case.__name__}", _SIZES, functools.partial(case, library))
        for case, libraries in _LIBRARIES.items()
        for library in libraries
    ),
    Case("pointnet2_ops: three_nn", _SIZES, three_nn),
    Case("pointops: interpolation", _SIZES, interpolation),
]

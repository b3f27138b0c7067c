"""The chamfer distance that SurroundOcc carries: each point's nearest in the other cloud."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ..._native import abi
from ...checks import check_shape
from ...ops.point_search import origin_of
from ...ops.search_kernels import search
from ..batches import batched
from ..shims import Shim, by_name
from .grouping import gather, scatter


def _nearest(centres: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """Squared distances and rows. As in the original, both are 0 if there are no points."""
    shape = centres.shape[:2]
    if not (centres.numel() and points.numel()):
        return centres.new_zeros(shape), centres.new_zeros(shape, dtype=torch.int32)
    origins = [each for each in map(origin_of, points) if each is not None]
    if origins:
        points, centres = (each - torch.stack(origins)[:, None] for each in (points, centres))
    call = search("nearest_points", k=1, cap=math.inf, **batched(points, centres))
    call.set(in_sample=True, padding=abi.SAMPLE_START)
    rows, distances = (each.view(shape) for each in call.results("rows", "squared_distances"))
    # A point that is not finite finds none, and a loss must show that.
    not_finite = (centres - points[:, :1]).square().sum(2)
    return torch.where(distances == math.inf, not_finite, distances.to(not_finite.dtype)), rows


@torch.no_grad()
def forward(first: Tensor, second: Tensor) -> list[Tensor]:
    check_shape("the first cloud", first, (None, None, 3), first)
    check_shape("the second cloud", second, (len(first), None, 3), first)
    distances, rows = zip(_nearest(first, second), _nearest(second, first))
    return [*distances, *rows]


def _gaps(centres: Tensor, points: Tensor, rows: Tensor) -> Tensor:
    """(B, 3, N): from each centre to its nearest point."""
    nearest = centres.new_empty(len(centres), 3, centres.shape[1])
    gather(points.transpose(1, 2), rows[..., None], None, nearest)
    return nearest.sub_(centres.transpose(1, 2))


@torch.no_grad()
def backward(
    first: Tensor, second: Tensor, rows: Tensor, rows_back: Tensor, *gradients: Tensor
) -> list[Tensor]:
    """A point is pulled towards its nearest, and towards each point whose nearest it is."""
    found = [first.new_zeros(first.shape), second.new_zeros(second.shape)]
    if not (first.numel() and second.numel()):
        return found
    gaps = _gaps(first, second, rows), _gaps(second, first, rows_back)
    for own, other, others_rows in (0, 1, rows_back), (1, 0, rows):
        by_axis = found[own].transpose(1, 2)
        scatter(gaps[other], others_rows[..., None], gradients[other][..., None], by_axis)
        by_axis.addcmul_(gaps[own], gradients[own][:, None], value=-1).mul_(2)
    return found


SHIMS = [Shim("chamfer", "chamfer distance", by_name(forward, backward))]

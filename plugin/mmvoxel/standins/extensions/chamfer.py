"""The chamfer distance that SurroundOcc carries: each point's nearest in the other cloud."""

from __future__ import annotations

import torch
from torch import Tensor

from ... import ops
from ...checks import check_shape
from ...ops.rows import gather_rows, scatter_rows
from ..shims import Shim, by_name


def _first_rows(clouds: Tensor) -> Tensor:
    samples = torch.arange(len(clouds), dtype=torch.int32, device=clouds.device)
    return samples[:, None] * clouds.shape[1]


def _nearest(centres: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """Squared distances and rows. As in the original, both are 0 if there are no points."""
    shape = centres.shape[:2]
    if not (centres.numel() and points.numel()):
        return centres.new_zeros(shape), centres.new_zeros(shape, dtype=torch.int32)
    rows, distances = (x.view(shape) for x in ops.knn(list(points), list(centres), 1, stable=True))
    # A point that is not finite finds none, and a loss must show that.
    not_finite = (centres - points[:, :1]).square().sum(2)
    return torch.where(rows < 0, not_finite, distances), (rows - _first_rows(points)).clamp(min=0)


@torch.no_grad()
def forward(first: Tensor, second: Tensor) -> list[Tensor]:
    check_shape("the first cloud", first, (None, None, 3), first)
    check_shape("the second cloud", second, (len(first), None, 3), first)
    distances, rows = zip(_nearest(first, second), _nearest(second, first))
    return [*distances, *rows]


def _pulls(centres: Tensor, points: Tensor, rows: Tensor, gradient: Tensor) -> list[Tensor]:
    """The gradients of `centres` and of `points`, from the distances of the centres."""
    if not points.numel():
        return [torch.zeros_like(centres), torch.zeros_like(points)]
    index, flat = (rows + _first_rows(points)).view(-1, 1), points.flatten(0, 1)
    pulls = (
        2 * gradient[..., None] * (centres - gather_rows(flat, index, None, None).view_as(centres))
    )
    return [pulls, -scatter_rows(pulls.flatten(0, 1), index, None, None, len(flat)).view_as(points)]


@torch.no_grad()
def backward(
    first: Tensor, second: Tensor, rows: Tensor, rows_back: Tensor, *gradients: Tensor
) -> list[Tensor]:
    there = _pulls(first, second, rows, gradients[0])
    back = _pulls(second, first, rows_back, gradients[1])
    return [there[0] + back[1], there[1] + back[0]]


SHIMS = [Shim("chamfer", "chamfer distance", by_name(forward, backward))]

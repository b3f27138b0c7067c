"""Leaves out the points that have a NaN or infinite value, since one would spoil a whole map."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .._native.tracing import is_plain, refuse_tracers


def _is_finite(cloud: Tensor) -> Tensor:
    """(N,). It takes fewer launches than `isfinite`."""
    return (cloud.detach().abs() < math.inf).all(1)


def finite_rows(cloud: Tensor) -> Tensor:
    return cloud.index_select(0, _is_finite(cloud).nonzero().squeeze(1))


def _may_hold_odd_values(points: Tensor) -> bool:
    """On a CPU, one sum rules them out in far less time than masking takes."""
    if points.is_cuda or not is_plain(points):
        return True
    refuse_tracers()
    return not points.detach().sum().isfinite()


def blank_unless_finite(clouds: list[Tensor], features: int | None = None) -> list[Tensor]:
    """Makes such points all NaN, so that a voxelizer drops them. This never waits for a GPU.

    It looks at x, y, z and the first `features` columns, or at all of them.
    """
    points = torch.cat(clouds)  # so that the launches do not grow with the batch
    read = points if features is None else points[:, : max(3, features)]
    if _may_hold_odd_values(points):
        points = points.masked_fill(~_is_finite(read)[:, None], math.nan)
    return list(points.split([each.shape[0] for each in clouds])) if clouds[1:] else [points]

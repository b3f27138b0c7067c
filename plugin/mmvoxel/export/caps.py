"""What the voxelizer's caps drop from a frame. A file and its model agree on that, so no comparison
of the two would show it."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from .. import ops
from ..checks import LARGEST_INDEX, as_cap
from ..layers.finite_rows import blank_unless_finite
from .exportable import Exportable


def caps_of(model: Exportable) -> dict[str, int]:
    """Those that apply in eval mode, by name."""
    if not model.branch or model.branch.voxelize.is_dynamic:
        return {}
    layer = model.branch.voxelize
    caps = {"max_voxels": layer.max_voxels[1], "max_num_points": layer.max_num_points}
    return {name: int(cap) for name, cap in caps.items() if as_cap(name, cap) < LARGEST_INDEX}


def _as_voxelized(model: Exportable, points: np.ndarray) -> tuple[Tensor, ops.VoxelGrid]:
    """With NaN in the rows that never reach the voxelizer."""
    assert model.branch
    (cloud,) = blank_unless_finite([torch.from_numpy(points)])
    if model.intensity_scale is not None:
        cloud[(cloud[:, :3] == 0).all(1)] = math.nan
    return cloud, model.branch.voxelize.grid


def within_max_voxels(model: Exportable, points: np.ndarray) -> Tensor:
    """The cloud with NaN for each point that `max_voxels` drops. It gives the same map."""
    cloud, grid = _as_voxelized(model, points)
    rows = ops.assign_voxels(cloud, grid).idx_query
    cloud[rows >= caps_of(model).get("max_voxels", LARGEST_INDEX)] = math.nan
    return cloud


def describe_dropped(model: Exportable, points: np.ndarray) -> list[str]:
    """A sentence for each cap that drops a point."""
    caps = caps_of(model)
    if not caps:
        return []
    cloud, grid = _as_voxelized(model, points)
    found = ops.count_dropped(cloud, grid, caps.get("max_num_points"), caps.get("max_voxels"))
    in_range = len(points) - found.out_of_range
    losses = {
        "max_voxels": (found.over_max_voxels, found.voxels_needed),
        "max_num_points": (found.over_max_num_points, found.points_needed),
    }
    return [
        f"The config's {name}={caps[name]} dropped {lost:,} of the {in_range:,} points in range; "
        f"{name}={needed} would drop none."
        for name, (lost, needed) in losses.items()
        if lost
    ]

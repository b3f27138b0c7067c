"""What the range and the caps cost a cloud."""

from __future__ import annotations

from typing import NamedTuple

from ..checks import Points, as_cap, as_clouds
from .grid import VoxelGrid
from .voxelize import assign_voxels


class DroppedPoints(NamedTuple):
    """The first four add up to the points that came in."""

    kept: int
    out_of_range: int  # non-finite points too
    over_max_voxels: int
    over_max_num_points: int
    voxels_needed: int  # the least max_voxels that drops nothing
    points_needed: int  # the least max_num_points that drops nothing


def count_dropped(
    points: Points,
    grid: VoxelGrid,
    max_num_points: int | None = None,
    max_voxels: int | None = None,
) -> DroppedPoints:
    """Counts, over all samples, the points that voxelizing with these caps keeps and drops."""
    clouds, _ = as_clouds(points)
    point_cap = as_cap("max_num_points", max_num_points)
    voxel_cap = as_cap("max_voxels", max_voxels)
    counts = [assign_voxels(cloud, grid).counts.cpu() for cloud in clouds]
    in_range = sum(int(each.sum()) for each in counts)
    in_kept_voxels = sum(int(each[:voxel_cap].sum()) for each in counts)
    kept = sum(int(each[:voxel_cap].clamp(max=point_cap).sum()) for each in counts)
    return DroppedPoints(
        kept=kept,
        out_of_range=sum(map(len, clouds)) - in_range,
        over_max_voxels=in_range - in_kept_voxels,
        over_max_num_points=in_kept_voxels - kept,
        voxels_needed=max(map(len, counts)),
        points_needed=max((int(each.max()) for each in counts if len(each)), default=0),
    )

"""Counts the points that the range and the caps drop."""

from __future__ import annotations

from typing import NamedTuple

from ..checks import Points, as_cap, as_clouds
from .grid import VoxelGrid
from .voxelize import assign_voxels


class DroppedPoints(NamedTuple):
    """The result of `count_dropped`. All fields are ints, and the first four sum to the input size.

    Attributes:
        kept: points that voxelization keeps.
        out_of_range: points outside the grid, or with a non-finite coordinate.
        over_max_voxels: points whose voxel comes after a sample's first `max_voxels`.
        over_max_num_points: points that come after a kept voxel's first `max_num_points`.
        voxels_needed: the smallest `max_voxels` that would drop no point.
        points_needed: the smallest `max_num_points` that would drop no point.
    """

    kept: int
    out_of_range: int
    over_max_voxels: int
    over_max_num_points: int
    voxels_needed: int
    points_needed: int


def count_dropped(
    points: Points,
    grid: VoxelGrid,
    max_num_points: int | None = None,
    max_voxels: int | None = None,
) -> DroppedPoints:
    """Counts the points that voxelization would keep and drop, to help choose the caps.

    Args:
        points: one (N, C) float cloud with x, y, z first, or a list of such clouds.
        grid: the `VoxelGrid`.
        max_num_points: the cap on points per voxel. None or -1 means no cap.
        max_voxels: the cap on voxels per sample. None or -1 means no cap.

    Returns:
        `DroppedPoints`: `kept`, `out_of_range`, `over_max_voxels` and `over_max_num_points`,
        summed over the samples; and `voxels_needed` and `points_needed`, the smallest caps that
        would drop nothing in any sample.

    Example:
        >>> from mmvoxel import ops
        >>> grid = ops.VoxelGrid([1, 1, 1], [0, 0, 0, 4, 4, 4])
        >>> points = torch.tensor([[2.5, 0, 0], [0.5, 1, 0], [2.0, 0, 0], [9.0, 0, 0]])
        >>> found = ops.count_dropped(points, grid, max_num_points=1)
        >>> found.kept, found.out_of_range, found.over_max_num_points, found.points_needed
        (2, 1, 1, 2)
    """
    clouds, _ = as_clouds(points)
    point_cap = as_cap("max_num_points", max_num_points)
    voxel_cap = as_cap("max_voxels", max_voxels)
    counts = [assign_voxels(cloud, grid).counts.cpu() for cloud in clouds]  # each (M,)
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

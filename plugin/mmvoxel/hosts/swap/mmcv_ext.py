"""`voxel_layer` with the signatures of `mmcv._ext`, whose sizes and ranges are tensors."""

from __future__ import annotations

from typing import Any, Callable

from torch import Tensor

from ... import voxel_layer


def hard_voxelize_forward(
    points: Tensor,
    voxel_size: Tensor,
    coors_range: Tensor,
    voxels: Tensor,
    coors: Tensor,
    num_points_per_voxel: Tensor,
    voxel_num: Tensor,
    *options: Any,
    **named_options: Any,
) -> None:
    outputs, grid = (
        (voxels, coors, num_points_per_voxel),
        (voxel_size.tolist(), coors_range.tolist()),
    )
    voxel_num.fill_(voxel_layer.hard_voxelize(points, *outputs, *grid, *options, **named_options))


def dynamic_voxelize_forward(
    points: Tensor,
    voxel_size: Tensor,
    coors_range: Tensor,
    coors: Tensor,
    *options: Any,
    **named_options: Any,
) -> None:
    grid = voxel_size.tolist(), coors_range.tolist()
    voxel_layer.dynamic_voxelize(points, coors, *grid, *options, **named_options)


MMCV_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "dynamic_point_to_voxel_backward": voxel_layer.dynamic_point_to_voxel_backward,
    "dynamic_point_to_voxel_forward": voxel_layer.dynamic_point_to_voxel_forward,
    "dynamic_voxelize_forward": dynamic_voxelize_forward,
    "hard_voxelize_forward": hard_voxelize_forward,
}

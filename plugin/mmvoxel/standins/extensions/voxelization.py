"""Voxelization and scatter: those of mmcv, and the forks' `voxel_layer`."""

from __future__ import annotations

import functools
from typing import Any

from torch import Tensor

from ... import voxel_layer
from ..._native.tracing import is_exporting_onnx
from ...errors import TracingError
from ..shims import Shim, by_name


def _grid(voxel_size: Tensor, coors_range: Tensor) -> tuple[list[float], list[float]]:
    if is_exporting_onnx():
        raise TracingError(
            "mmcv's voxel layer passes its grid as tensors, which an exporter cannot read; use "
            "`mmvoxel export` for a detector, or mmvoxel.Voxelization in a model of your own"
        )
    return voxel_size.tolist(), coors_range.tolist()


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
    outputs = (voxels, coors, num_points_per_voxel)
    grid = _grid(voxel_size, coors_range)
    voxel_num.fill_(voxel_layer.hard_voxelize(points, *outputs, *grid, *options, **named_options))


def dynamic_voxelize_forward(
    points: Tensor,
    voxel_size: Tensor,
    coors_range: Tensor,
    coors: Tensor,
    *options: Any,
    **named_options: Any,
) -> None:
    grid = _grid(voxel_size, coors_range)
    voxel_layer.dynamic_voxelize(points, coors, *grid, *options, **named_options)


def _in_forks(order: str) -> Shim:
    functions = by_name(*(getattr(voxel_layer, name) for name in voxel_layer.__all__))
    in_order = {name: functools.partial(x, coord_order=order) for name, x in functions.items()}
    return Shim("voxel_layer", "voxelization", dict(in_order), order=order)


_IN_MMCV = by_name(
    hard_voxelize_forward,
    dynamic_voxelize_forward,
    voxel_layer.dynamic_point_to_voxel_forward,
    voxel_layer.dynamic_point_to_voxel_backward,
)
# mmdet3d logs these at the start of a run.
_BUILD = {
    "get_compiler_version": lambda: "none: mmvoxel stands in for mmcv's ops",
    "get_compiling_cuda_version": lambda: "not available",
}
SHIMS = [
    *map(_in_forks, ("zyx", "xyz")),
    Shim("_ext", "voxelization", _IN_MMCV, order="zyx"),
    Shim("_ext", "", _BUILD, _BUILD),
]

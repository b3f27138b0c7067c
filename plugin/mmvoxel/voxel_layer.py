"""The four functions of the classic `voxel_layer` extension, with its signatures.

The caller allocates the outputs. Each also takes `coord_order`: "zyx" as in mmdet3d and mmcv, or
"xyz" as in MapTR and BEVFusion. New code is better served by `mmvoxel.ops`.
"""

from __future__ import annotations

from typing import Sequence

import torch
from torch import Tensor

from . import checks, ops
from ._native import abi
from .ops import scatter, voxelize
from .ops.grid import check_coord_order
from .ops.notices import BATCH_SIZE_HINT, Reporter

__all__ = [
    "dynamic_point_to_voxel_backward",
    "dynamic_point_to_voxel_forward",
    "dynamic_voxelize",
    "hard_voxelize",
]

_reporter = Reporter(hint=BATCH_SIZE_HINT)


def _grid(size: Sequence[float], box: Sequence[float], dims: int, order: str) -> ops.VoxelGrid:
    if dims != 3:
        raise ValueError(f"NDim is {dims}, but only 3 is supported; for pillars, use one cell in z")
    return ops.VoxelGrid(size, box, order)


def _fill_first_rows(*outputs: tuple[str, Tensor, Tensor]) -> None:
    """Each is a name, the caller's buffer and its result. Nothing is written unless all fit."""
    for name, buffer, result in outputs:
        checks.check_tensor(name, buffer)
        checks.check_shape(name, buffer, (None, *result.shape[1:]), result)
        same_kind = buffer.is_floating_point() == result.is_floating_point()
        if not same_kind or torch.promote_types(buffer.dtype, result.dtype) != buffer.dtype:
            raise TypeError(
                f"{name} has dtype {buffer.dtype}, which would change the {result.dtype} values "
                f"that it gets; allocate it as {result.dtype}"
            )
        if len(buffer) < len(result):
            raise ValueError(f"{name} has {len(buffer)} rows, but it needs {len(result)} or more")
    for _, buffer, result in outputs:
        buffer[: len(result)] = result


def hard_voxelize(
    points: Tensor,
    voxels: Tensor,
    coors: Tensor,
    num_points_per_voxel: Tensor,
    voxel_size: Sequence[float],
    coors_range: Sequence[float],
    max_points: int,
    max_voxels: int,
    NDim: int = 3,
    deterministic: bool = True,
    *,
    coord_order: str = "zyx",
) -> int:
    """Groups (N, C) points into voxels, fills the outputs' first rows, and returns how many.

    Voxels come in order of first appearance, and each keeps its first `max_points` points. The
    result is deterministic whatever `deterministic` says.

    The kernels are csrc/voxelize/voxelize_plan.h and voxelize_write.h for CUDA, and
    csrc/voxelize/cpu/voxelize_plan.cpp and voxelize_write.cpp for the CPU.
    """
    grid = _grid(voxel_size, coors_range, NDim, coord_order)
    checks.check_floats("points", points)
    members, cells, counts, _ = voxelize.voxelize(
        points.detach(), grid, max_points, max_voxels, abi.MEMBER_POINTS, _reporter
    )
    _fill_first_rows(
        ("voxels", voxels, members),
        ("coors", coors, cells),
        ("num_points_per_voxel", num_points_per_voxel, counts),
    )
    return len(counts)


def dynamic_voxelize(
    points: Tensor,
    coors: Tensor,
    voxel_size: Sequence[float],
    coors_range: Sequence[float],
    NDim: int = 3,
    *,
    coord_order: str = "zyx",
) -> None:
    """Writes each point's cell to (N, 3) `coors`; outside the range, all three are -1."""
    grid = _grid(voxel_size, coors_range, NDim, coord_order)
    _fill_first_rows(("coors", coors, ops.dynamic_voxelize(points, grid)))
    if not len(points):
        _reporter.report(abi.EMPTY_SAMPLE, [points], grid, 0)


def dynamic_point_to_voxel_forward(
    feats: Tensor, coors: Tensor, reduce_type: str, *, coord_order: str = "zyx"
) -> list[Tensor]:
    """[voxel_feats, voxel_coors, point2voxel_map, counts]. Both orders give the same result."""
    check_coord_order(coord_order)
    checks.check_floats("feats", feats)
    return list(scatter.scatter(feats.detach(), coors, reduce_type, with_map=True))


def dynamic_point_to_voxel_backward(
    grad_feats: Tensor,
    grad_voxel_feats: Tensor,
    feats: Tensor,
    voxel_feats: Tensor,
    point2voxel_map: Tensor,
    counts: Tensor,
    reduce_type: str,
    *,
    coord_order: str = "zyx",
) -> None:
    """Writes the gradient of `dynamic_point_to_voxel_forward`'s features to `grad_feats`."""
    check_coord_order(coord_order)
    scatter.check_reduce(reduce_type)
    checks.check_features("feats", feats)
    checks.check_shape("voxel_feats", voxel_feats, (None, feats.shape[1]), feats)
    checks.check_shape("grad_voxel_feats", grad_voxel_feats, voxel_feats.shape, feats)
    gradient = scatter.scatter_gradient(
        grad_voxel_feats.detach().to(feats.dtype),
        feats.detach(),
        voxel_feats.detach().to(feats.dtype),
        checks.as_indices("point2voxel_map", point2voxel_map, feats.shape[:1], feats),
        checks.as_indices("counts", counts, voxel_feats.shape[:1], feats),
        reduce_type,
    )
    _fill_first_rows(("grad_feats", grad_feats, gradient))

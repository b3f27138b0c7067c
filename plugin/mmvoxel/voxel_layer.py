"""The four functions of the classic `voxel_layer` extension, with its signatures.

They take one cloud at a time and record no gradients. The caller allocates the outputs, on the
inputs' device and in a dtype that holds the results unchanged. Each function also takes
`coord_order`: "zyx" as in mmdet3d and mmcv, or "xyz" as in MapTR and BEVFusion. For new code,
prefer `mmvoxel.ops`, which allocates its outputs and takes batches.
"""

from __future__ import annotations

import functools
from typing import Sequence

import torch
from torch import Tensor

from . import checks, ops
from ._native import abi
from ._native.arguments import is_dense
from ._native.tracing import is_compiling, is_plain
from .ops import scatter, voxelize
from .ops.grid import call_on_clouds, check_coord_order, unpack
from .ops.notices import Reporter
from .ops.voxelize_kernels import plan_call

__all__ = [
    "dynamic_point_to_voxel_backward",
    "dynamic_point_to_voxel_forward",
    "dynamic_voxelize",
    "hard_voxelize",
]

_reporter = Reporter()
_NUMBERS = frozenset({float, int})


def _grid(size: Sequence[float], box: Sequence[float], dims: int, order: str) -> ops.VoxelGrid:
    if dims != 3:
        raise ValueError(f"NDim is {dims}, but only 3 is supported; for pillars, use one cell in z")
    if type(size) is list and type(box) is list and not is_compiling():
        numbers = tuple(size + box)
        if _NUMBERS.issuperset(map(type, numbers)):
            return _known_grid(numbers, len(size), order)
    return ops.VoxelGrid(size, box, order)


@functools.lru_cache(maxsize=64)
def _known_grid(numbers: tuple[float, ...], sizes: int, order: str) -> ops.VoxelGrid:
    """Checking a grid takes longer than voxelizing a small cloud."""
    return ops.VoxelGrid(list(numbers[:sizes]), list(numbers[sizes:]), order)


def _fill_first_rows(*outputs: tuple[str, Tensor, Tensor]) -> None:
    """Copies results into the caller's buffers, after checking that all of them fit.

    Each output is a (name, buffer, result) tuple.
    """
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


def _takes_directly(buffer: Tensor, dtype: torch.dtype, rows: int, *shape: int) -> bool:
    """Whether a kernel can write its result straight into a buffer, as projects allocate them."""
    if type(buffer) is not Tensor or buffer.dtype is not dtype or buffer.requires_grad:
        return False
    sizes = buffer.shape
    return sizes[1:] == shape and sizes[:1] >= (rows,) and buffer.is_contiguous()


def _runs_eagerly(points: Tensor) -> bool:
    """Whether it is a plain cloud, whose memory the call itself checks."""
    is_usual = type(points) is Tensor and points.dtype in abi.DTYPES and not points.is_meta
    return (
        is_usual
        and is_plain(points)
        and is_dense(points)
        and points.dim() == 2
        and points.shape[1] >= 3
    )


def _hard_voxelize_into(points: Tensor, grid: ops.VoxelGrid, cap: int, *buffers: Tensor) -> int:
    checks.check_size("points", points.shape[0])
    max_points = buffers[0].shape[1]
    call = plan_call([points], *unpack(grid), False, max_points, cap, abi.MEMBER_POINTS)
    call.run()
    rows = call.struct.rows
    checks.check_size("point slots", rows * max_points, checks.LARGEST_INDEX)
    for name, buffer in zip(("features", "coors", "counts"), buffers):
        call.write_first_rows(name, buffer)
    call.run("voxelize_write")
    _reporter.report(call.struct.notices, [points], grid, cap)
    return rows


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
    """Groups points into voxels, and writes them to the first M rows of the three outputs.

    A point p lies in the cell floor((p - range_min) / voxel_size), and is dropped outside the
    range. Voxels come in the order in which their first points appear. Rows from M on are left
    unchanged. `MaxVoxelsWarning` and `EmptySampleWarning` are each given once per process.

    The kernels are csrc/voxelize/voxelize_plan.h and voxelize_write.h for CUDA, and
    csrc/voxelize/cpu/voxelize_plan.cpp and voxelize_write.cpp for the CPU.

    Args:
        points: (N, C) floats with x, y, z first.
        voxels: output, (M or more, max_points, C): each voxel's points, followed by zeros.
        coors: output, (M or more, 3) int32 or int64: each voxel's cell.
        num_points_per_voxel: output, (M or more,) int32 or int64: how many points each voxel kept.
        voxel_size: a voxel's size along x, y and z.
        coors_range: x_min, y_min, z_min, x_max, y_max, z_max.
        max_points: each voxel keeps its first `max_points` points.
        max_voxels: only the first `max_voxels` voxels are kept. -1 means no cap.
        NDim: must be 3.
        deterministic: ignored, because the result is always deterministic.
        coord_order: the column order of `coors`: "zyx" or "xyz".

    Returns:
        M, the number of voxels.

    Example:
        >>> from mmvoxel import voxel_layer
        >>> points = torch.tensor([[2.5, 0, 0], [0.5, 1, 0], [2.0, 0, 0]])
        >>> voxels, coors, num = torch.zeros(3, 5, 3), torch.zeros(3, 3).int(), torch.zeros(3).int()
        >>> size, box = [1, 1, 1], [0, 0, 0, 4, 4, 4]
        >>> voxel_layer.hard_voxelize(points, voxels, coors, num, size, box, 5, 3)
        2
        >>> coors[:2].tolist(), num[:2].tolist()
        ([[0, 0, 2], [0, 1, 0]], [2, 1])
    """
    grid = _grid(voxel_size, coors_range, NDim, coord_order)
    if _runs_eagerly(points) and 0 < max_points <= voxelize.MAX_PADDED_POINTS:
        cap = checks.as_cap("max_voxels", max_voxels)
        most = min(cap, points.shape[0])
        if (
            _takes_directly(voxels, points.dtype, most, max_points, points.shape[1])
            and _takes_directly(coors, torch.int32, most, 3)
            and _takes_directly(num_points_per_voxel, torch.int32, most)
        ):
            return _hard_voxelize_into(points, grid, cap, voxels, coors, num_points_per_voxel)
    checks.check_floats("points", points)
    members, cells, counts = voxelize.voxelize(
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
    """Writes each point's cell, floor((p - range_min) / voxel_size), to `coors`.

    Args:
        points: (N, C) floats with x, y, z first.
        coors: output, (N, 3) int32 or int64. A point outside the range gets -1, -1, -1.
        voxel_size: a voxel's size along x, y and z.
        coors_range: x_min, y_min, z_min, x_max, y_max, z_max.
        NDim: must be 3.
        coord_order: the column order of `coors`: "zyx" or "xyz".

    Example:
        >>> from mmvoxel import voxel_layer
        >>> points, coors = torch.tensor([[2.5, 1, 0], [9, 0, 0]]), torch.zeros(2, 3).int()
        >>> voxel_layer.dynamic_voxelize(points, coors, [1, 1, 1], [0, 0, 0, 4, 4, 4])
        >>> coors.tolist()
        [[0, 1, 2], [-1, -1, -1]]
    """
    grid = _grid(voxel_size, coors_range, NDim, coord_order)
    if _runs_eagerly(points) and _takes_directly(coors, torch.int32, points.shape[0], 3):
        checks.check_size("points", points.shape[0])
        call = call_on_clouds("dynamic_voxelize", [points], *unpack(grid), False)
        call.write_first_rows("coors", coors)
        call.run()
    else:
        checks.check_floats("points", points)
        _fill_first_rows(("coors", coors, ops.dynamic_voxelize(points, grid)))
    if not points.shape[0]:
        _reporter.report(abi.EMPTY_SAMPLE, [points], grid, 0)


def dynamic_point_to_voxel_forward(
    feats: Tensor, coors: Tensor, reduce_type: str, *, coord_order: str = "zyx"
) -> list[Tensor]:
    """Reduces the features of the points that share a cell, like `mmvoxel.ops.dynamic_scatter`.

    Args:
        feats: (N, C) floats.
        coors: (N, D) integer cells. Points with a negative coordinate are dropped.
        reduce_type: "max", "mean" or "sum".
        coord_order: "zyx" or "xyz". Both give the same result.

    Returns:
        A list of voxel_feats (M, C); voxel_coors (M, D), sorted; point2voxel_map (N,) int32, each
        point's voxel row, or -1 if it was dropped; and counts (M,) int32, the points per voxel.

    Example:
        >>> from mmvoxel import voxel_layer
        >>> feats = torch.tensor([[1.0], [2.0], [4.0]])
        >>> coors = torch.tensor([[0, 0, 2], [0, 0, 1], [0, 0, 2]])
        >>> results = voxel_layer.dynamic_point_to_voxel_forward(feats, coors, "mean")
        >>> [each.tolist() for each in results]
        [[[2.0], [2.5]], [[0, 0, 1], [0, 0, 2]], [1, 0, 1], [1, 2]]
    """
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
    """Writes the gradient of `dynamic_point_to_voxel_forward` to `grad_feats`.

    Each point gets its voxel's gradient for "sum", and that gradient divided by the voxel's count
    for "mean". For "max", only the first point that equals the maximum gets it.

    Args:
        grad_feats: output, (N, C). Dropped points get 0.
        grad_voxel_feats: (M, C): the gradient of `voxel_feats`.
        feats: (N, C): the input of the forward call.
        voxel_feats, point2voxel_map, counts: its (M, C), (N,) and (M,) results.
        reduce_type: "max", "mean" or "sum", as in the forward call.
        coord_order: "zyx" or "xyz". Both give the same result.

    Example:
        >>> from mmvoxel import voxel_layer
        >>> feats, coors = torch.tensor([[1.0], [4.0]]), torch.zeros(2, 3).int()
        >>> out, _, rows, counts = voxel_layer.dynamic_point_to_voxel_forward(feats, coors, "max")
        >>> grad = torch.empty(2, 1)
        >>> voxel_layer.dynamic_point_to_voxel_backward(
        ...     grad, torch.ones(1, 1), feats, out, rows, counts, "max"
        ... )
        >>> grad.tolist()
        [[0.0], [1.0]]
    """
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

"""The native voxelization calls, with their gradients and their shapes for torch.compile."""

from __future__ import annotations

from ctypes import addressof
from typing import Any, Sequence

import torch
from torch import Tensor

from .._native import abi, operator
from .._native.launch import Launcher, NativeClouds
from ..checks import LARGEST_INDEX, check_size
from .grid import native_grid
from .onnx_forms import voxels as in_onnx
from .rows import gather_rows


def _feature_shape(kind: int, max_points: int, channels: int) -> tuple[int, ...]:
    if kind == abi.MEMBER_POINTS:
        return max_points, channels
    return (channels if kind == abi.MEAN_POINT else 0,)


def _voxelize(
    clouds: Sequence[Tensor],
    numbers: Sequence[float],
    zyx: bool,
    batched: bool,
    max_points: int,
    max_voxels: int,
    kind: int,
    padded: bool,
    with_slots: bool,
) -> tuple[Tensor, ...]:
    """Returns features, coors, counts, each point's slot, and a scalar.

    A slot is the point's row in the features, viewed as (rows, C), or -1. If `padded`, the scalar
    is the voxel count, on the device. Otherwise it holds the `mmv_notice` bits, on the CPU.
    """
    batch, grid = NativeClouds(clouds, batched), native_grid(tuple(numbers), zyx)
    launcher = Launcher(clouds[0].device)
    args = abi.VoxelizeArgs(addressof(grid), batch.address, max_points, max_voxels, kind)
    slots = launcher.empty(batch.points if with_slots else 0)
    args.point_slots = slots.data_ptr() if with_slots else 0
    if padded:
        scalar = launcher.empty()
        args.device_count, args.rows = scalar.data_ptr(), max_voxels * len(clouds)
    launcher.run("mmv_voxelize_plan", args)
    if not padded:
        scalar = torch.scalar_tensor(args.notices, dtype=torch.int32, device="cpu")
    rows = args.rows
    slots_per_row = max_points if kind == abi.MEMBER_POINTS else 1
    check_size("point slots (voxels x max_num_points)", rows * slots_per_row, LARGEST_INDEX)
    shape = _feature_shape(kind, max_points, batch.channels)
    features = launcher.empty(rows, *shape, dtype=batch.dtype)
    coors, counts = launcher.empty(rows, batch.coor_columns), launcher.empty(rows)
    args.features, args.coors, args.counts = map(Tensor.data_ptr, (features, coors, counts))
    launcher.run("mmv_voxelize_write", args)
    return features, coors, counts, slots, scalar


def _fake_voxelize(clouds: Sequence[Tensor], *options: Any) -> tuple[Tensor, ...]:
    _, _, batched, max_points, max_voxels, kind, padded, with_slots = options
    first = clouds[0]
    rows = max_voxels * len(clouds) if padded else operator.data_dependent_size()
    points = sum(cloud.shape[0] for cloud in clouds) if with_slots else 0
    return (
        first.new_empty(rows, *_feature_shape(kind, max_points, first.shape[1])),
        first.new_empty(rows, 4 if batched else 3, dtype=torch.int32),
        first.new_empty(rows, dtype=torch.int32),
        first.new_empty(points, dtype=torch.int32),
        first.new_empty((), dtype=torch.int32, device=first.device if padded else "cpu"),
    )


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    features, _, counts, slots, _ = output
    ctx.sizes = [cloud.shape[0] for cloud in inputs[0]]
    ctx.save_for_backward(slots, counts if features.dim() == 2 else None)


def _backward(ctx: Any, gradient: Tensor, *unused: Tensor) -> tuple[Any, ...]:
    slots, counts = ctx.saved_tensors
    # AOT autograd cannot trace flatten here.
    by_slot = gradient.reshape(-1, gradient.shape[-1])  # (M * max_points, C), or (M, C) for means
    by_point = gather_rows(by_slot, slots[:, None], None, counts)  # (N, C)
    return (list(by_point.split(ctx.sizes)), *[None] * 8)


voxelize = operator.define(
    "voxelize(Tensor[] clouds, float[] grid, bool zyx, bool batched, int max_points,"
    " int max_voxels, int kind, bool padded, bool with_slots)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _voxelize,
    _fake_voxelize,
    _setup_context,
    _backward,
    in_onnx.voxelize,
)


def _point_cells(
    clouds: Sequence[Tensor], numbers: Sequence[float], zyx: bool, batched: bool
) -> Tensor:
    batch, grid = NativeClouds(clouds, batched), native_grid(tuple(numbers), zyx)
    launcher = Launcher(clouds[0].device)
    coors = launcher.empty(batch.points, batch.coor_columns)
    args = abi.DynamicVoxelizeArgs(addressof(grid), batch.address, coors.data_ptr())
    launcher.run("mmv_dynamic_voxelize", args)
    return coors


point_cells = operator.define(
    "dynamic_voxelize(Tensor[] clouds, float[] grid, bool zyx, bool batched) -> Tensor",
    _point_cells,
    lambda clouds, numbers, zyx, batched: clouds[0].new_empty(
        sum(cloud.shape[0] for cloud in clouds), 4 if batched else 3, dtype=torch.int32
    ),
    onnx_form=in_onnx.point_cells,
)

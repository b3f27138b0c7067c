"""The native voxelization calls, with their gradients and their shapes for torch.compile."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import torch
from torch import Tensor

from .._native import abi
from .._native.arguments import empty
from .._native.launch import Call
from .._native.operator import ByName, Named, data_dependent_size, define
from ..checks import LARGEST_INDEX, check_size
from .grid import call_on_clouds
from .onnx_forms import voxels as in_onnx
from .rows import gather_rows


def _feature_shape(kind: int, max_points: int, channels: int) -> tuple[int, ...]:
    if kind == abi.MEMBER_POINTS:
        return max_points, channels
    return (channels if kind == abi.MEAN_POINT else 0,)


def _fake_voxelize(clouds: Sequence[Tensor], *options: Any) -> tuple[Tensor, ...]:
    _, _, batched, max_points, max_voxels, kind, padded, with_slots = options
    first = clouds[0]
    rows = max_voxels * len(clouds) if padded else data_dependent_size()
    points = sum(cloud.shape[0] for cloud in clouds) if with_slots else 0
    return (
        first.new_empty(rows, *_feature_shape(kind, max_points, first.shape[1])),
        first.new_empty(rows, 4 if batched else 3, dtype=torch.int32),
        first.new_empty(rows, dtype=torch.int32),
        first.new_empty(points, dtype=torch.int32),
        first.new_empty((), dtype=torch.int32, device=first.device if padded else "cpu"),
    )


def _save(given: Named, output: tuple[Tensor, ...]) -> ByName:
    features, _, counts, slots = output[:4]
    sizes = [cloud.shape[0] for cloud in given.clouds]
    return dict(sizes=sizes, slots=slots, counts=counts if features.dim() == 2 else None)


def _backward(saved: Named, gradient: Tensor) -> ByName:
    # AOT autograd cannot trace flatten here.
    by_slot = gradient.reshape(-1, gradient.shape[-1])  # (M * max_points, C), or (M, C) for means
    by_point = gather_rows(by_slot, saved.slots[:, None], None, saved.counts)  # (N, C)
    return {"clouds": list(by_point.split(saved.sizes))}


def plan_call(clouds: Sequence[Tensor], *options: Any) -> Call:
    grid, zyx, batched, max_points, max_voxels, kind = options
    call = call_on_clouds("voxelize_plan", clouds, grid, zyx, batched)
    call.set(max_points=max_points, max_voxels=max_voxels, feature_kind=kind)
    return call


def _run(clouds: Sequence[Tensor], *options: Any) -> Any:
    """The results of `voxelize` and then, if it is padded, whether `max_voxels` dropped a voxel."""
    max_points, max_voxels, kind, padded, with_slots = options[3:]
    call = plan_call(clouds, *options[:6])
    slots = call.output("point_slots") if with_slots else empty(call.device, 0)
    if padded:
        scalars = [call.output("device_count"), call.output("overflowed")]
        call.set(rows=max_voxels * len(clouds))
    call.run()
    if not padded:
        scalars = [torch.scalar_tensor(call.struct.notices, dtype=torch.int32, device="cpu")]
    slot_count = call.struct.rows * (max_points if kind == abi.MEMBER_POINTS else 1)
    check_size("point slots (voxels x max_num_points)", slot_count, LARGEST_INDEX)
    features = call.output("features", *_feature_shape(kind, max_points, call.sizes["channels"]))
    coors, counts = call.output("coors"), call.output("counts")
    call.run("voxelize_write")
    return features, coors, counts, slots, *scalars


@define(_fake_voxelize, _backward, _save, lambda *given: in_onnx.voxelize(*given)[:5], waits=True)
def voxelize(
    clouds: Sequence[Tensor],
    grid: Sequence[float],
    zyx: bool,
    batched: bool,
    max_points: int,
    max_voxels: int,
    kind: int,
    padded: bool,
    with_slots: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Returns features, coors, counts, each point's slot, and a scalar.

    A slot is the point's row in the features, viewed as (rows, C), or -1. If `padded`, the scalar
    is the voxel count, on the device. Otherwise it holds the `mmv_notice` bits, on the CPU.
    """
    return _run(clouds, grid, zyx, batched, max_points, max_voxels, kind, padded, with_slots)[:5]


def _padded(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *given: function(*given[:-1], True, given[-1])


@define(_padded(_fake_voxelize), _backward, _save)
def voxelize_padded(
    clouds: Sequence[Tensor],
    grid: Sequence[float],
    zyx: bool,
    batched: bool,
    max_points: int,
    max_voxels: int,
    kind: int,
    with_slots: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """`voxelize_with_flag` without the flag, as saved programs hold it."""
    return _run(clouds, grid, zyx, batched, max_points, max_voxels, kind, True, with_slots)[:5]


def _fake_with_flag(clouds: Sequence[Tensor], *options: Any) -> tuple[Tensor, ...]:
    return *_padded(_fake_voxelize)(clouds, *options), clouds[0].new_empty((), dtype=torch.bool)


@define(_fake_with_flag, _backward, _save, _padded(in_onnx.voxelize))
def voxelize_with_flag(
    clouds: Sequence[Tensor],
    grid: Sequence[float],
    zyx: bool,
    batched: bool,
    max_points: int,
    max_voxels: int,
    kind: int,
    with_slots: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The padded form, which a CUDA graph may hold, and whether `max_voxels` dropped a voxel."""
    return _run(clouds, grid, zyx, batched, max_points, max_voxels, kind, True, with_slots)


@define(
    lambda clouds, grid, zyx, batched: clouds[0].new_empty(
        sum(cloud.shape[0] for cloud in clouds), 4 if batched else 3, dtype=torch.int32
    ),
    onnx_form=in_onnx.dynamic_voxelize,
)
def dynamic_voxelize(
    clouds: Sequence[Tensor], grid: Sequence[float], zyx: bool, batched: bool
) -> Tensor:
    return call_on_clouds("dynamic_voxelize", clouds, grid, zyx, batched).result("coors")

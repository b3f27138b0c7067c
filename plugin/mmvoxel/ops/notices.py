"""Warnings about dropped points and empty samples."""

from __future__ import annotations

import sys
import warnings
from typing import Sequence

import torch
from torch import Tensor

from .._native import abi
from .._native.operator import define
from ..checks import check_shape, check_tensor
from . import voxelize_kernels
from .grid import VoxelGrid, unpack


class MaxVoxelsWarning(UserWarning):
    """A sample had more voxels than `max_voxels`, so the points of its later voxels were dropped.

    `hard_voxelize` and `mean_voxelize` give it on every such call, as does a compiled or exported
    graph. A `Voxelization` layer gives it only the first time. `count_dropped` finds the cap that
    would drop nothing.
    """


class EmptySampleWarning(UserWarning):
    """A sample had no point inside the grid. Often the units, frame or column count are wrong.

    A `Voxelization` layer gives it only the first time. The functions in `mmvoxel.ops` never do.
    """


def _box(low: Sequence[float], high: Sequence[float]) -> str:
    return ", ".join(f"{axis} {a:g} to {b:g}" for axis, a, b in zip("xyz", low, high))


def describe_empty_cloud(cloud: Tensor, point_cloud_range: Sequence[float]) -> str:
    """How many points came in, where they lay, and what the range is."""
    xyz = cloud.detach()[:, :3].double()
    xyz = xyz[torch.isfinite(xyz).all(1)]
    text = f"{len(cloud):,} point{'' if len(cloud) == 1 else 's'} came in"
    if len(xyz):
        text += f", lying in {_box(xyz.amin(0).tolist(), xyz.amax(0).tolist())}"
    if len(xyz) < len(cloud):
        text += f" ({len(cloud) - len(xyz):,} not finite)"
    return f"{text}, and the range is {_box(point_cloud_range[:3], point_cloud_range[3:])}"


def _warn(message: str, category: type[Warning]) -> None:
    """Attributes the warning to the first caller outside mmvoxel and torch."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("mmvoxel.", "torch.")):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def _warn_of_cap(max_voxels: int) -> None:
    _warn(
        f"A cloud has more voxels than max_voxels={max_voxels}, so the points of its later voxels "
        "were dropped. Raise max_voxels; mmvoxel.ops.count_dropped gives the value that is needed.",
        MaxVoxelsWarning,
    )


@define(
    lambda coors, notices, max_voxels: coors.new_empty(coors.shape),
    onnx_form=lambda coors, notices, max_voxels: coors,
    waits=True,
)
def report_in_graph(coors: Tensor, notices: Tensor, max_voxels: int) -> Tensor:
    """Warns as a graph runs. It copies `coors`, as a graph drops an op whose result is unused."""
    check_tensor("coors", coors)
    check_tensor("notices", notices)
    check_shape("coors", coors, (None, None), coors)
    if int(notices[0]) & abi.HIT_MAX_VOXELS:
        _warn_of_cap(max_voxels)
    return coors.clone(memory_format=torch.contiguous_format)


class Reporter:
    """Turns the status bits of a voxelization (`mmv_notice`) into warnings.

    Args:
        once: whether to give each kind of warning only the first time.
        about: the bits to warn about.
    """

    def __init__(
        self, once: bool = True, about: int = abi.HIT_MAX_VOXELS | abi.EMPTY_SAMPLE
    ) -> None:
        self.once, self.about = once, about

    def report(
        self, notices: int, clouds: Sequence[Tensor], grid: VoxelGrid, max_voxels: int
    ) -> None:
        notices &= self.about
        if self.once:
            self.about &= ~notices
        if notices & abi.HIT_MAX_VOXELS:
            _warn_of_cap(max_voxels)
        if notices & abi.EMPTY_SAMPLE:
            _warn(self._describe_empty_samples(clouds, grid), EmptySampleWarning)

    def _describe_empty_samples(self, clouds: Sequence[Tensor], grid: VoxelGrid) -> str:
        empty = [
            sample
            for sample, cloud in enumerate(clouds)
            if (voxelize_kernels.dynamic_voxelize([cloud], *unpack(grid), False) < 0).all()
        ]
        subject = f"Sample {empty[0]} of {len(clouds)}" if len(clouds) > 1 else "A cloud"
        others = f" Samples {empty[1:]} have none either." if empty[1:] else ""
        return (
            f"{subject} has no point in range: "
            f"{describe_empty_cloud(clouds[empty[0]], grid.point_cloud_range)}.{others} "
            "Check the column count, the units and the frame of the points."
        )

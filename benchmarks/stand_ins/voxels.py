"""Voxelizing through mmcv's wrappers, sparse layers through other libraries, and image ops."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

import mmvoxel
from mmvoxel import SparseEncoder, ops
from mmvoxel.standins.packages.torchsparse.points import sparse_quantize_from_least
from mmvoxel.standins.packages.torchsparse.v1_4 import Window

from ..contenders import MAPTR_ENCODER
from ..peers import OURS, TORCH, Contenders
from ..workloads import WORKLOADS
from . import Case, both_passes, calls, through_mmcv


def _cloud(count: int) -> Tensor:
    """From simulated sweeps. Beyond their size, they are repeated side by side."""
    points = WORKLOADS["maptr"].recording.simulate()
    shifts = range(-(-count // len(points)))
    copies = [points + points.new_tensor([200 * at, 0, 0, 0, 0]) for at in shifts]
    return torch.cat(copies)[:count]


def voxelize(count: int, device: torch.device, max_num_points: int) -> Contenders:
    """On PointPillars' grid, which is the smallest, as mmcv clears its whole grid on each call."""
    grid, points = WORKLOADS["pillars"].grid, _cloud(count).to(device)
    settings = (
        list(grid.voxel_size),
        list(grid.point_cloud_range),
        max_num_points,
        min(count, 40000),
    )

    def call(wrapper: Any) -> list[Tensor]:
        found = wrapper.voxelization(points, *settings, True)
        return list(found) if max_num_points > 0 else [found]

    return through_mmcv("voxelize", device, call, has_cpu_op=True)


def encoder(count: int, device: torch.device) -> Contenders:
    """mmdet3d's own class on our spconv, in eval mode. The peer is our own layer."""
    through_mmcv("voxelize", device, lambda wrapper: None)
    mmvoxel.replace_ops("spconv", everything=True)
    theirs = importlib.import_module("mmdet3d.models.middle_encoders").SparseEncoder
    importlib.import_module("mmengine").DefaultScope.get_instance("bench", scope_name="mmdet3d")
    work = WORKLOADS["maptr"]
    means, coors, _ = ops.mean_voxelize([_cloud(count).to(device)], work.grid, 10)
    own, borrowed = (kind(**MAPTR_ENCODER).to(device).eval() for kind in (SparseEncoder, theirs))
    borrowed.load_state_dict(own.state_dict())
    return calls(
        **{OURS: lambda: [borrowed(means, coors, 1)], "own layer": lambda: [own(means, coors, 1)]}
    )


def quantize(count: int, device: torch.device) -> Contenders:
    """The peer is TorchSparse's method: numpy's `unique` of one number for each cell."""
    points = _cloud(count)[:, :3].numpy()

    def in_numpy() -> list[Tensor]:
        cells = np.floor(points / np.full(3, 0.05)).astype(np.int32)
        cells -= cells.min(0)
        keys = np.ravel_multi_index(tuple(cells.T), cells.max(0) + 1)
        _, index, inverse = np.unique(keys, return_index=True, return_inverse=True)
        return [*map(torch.from_numpy, (cells[index], index, inverse))]

    def in_kernel() -> list[Tensor]:
        found = sparse_quantize_from_least(points, 0.05, return_index=True, return_inverse=True)
        return [*map(torch.from_numpy, found)]

    return calls(**{OURS: in_kernel, "numpy": in_numpy})


def downsample(count: int, device: torch.device) -> Contenders:
    """TorchSparse's cells for size 3 and stride 2. The peer tries all 27 taps, as it does."""
    cells = (_cloud(count)[:, :3] / 0.05).floor().int().unique(dim=0).to(device)
    cells = torch.nn.functional.pad(cells, (0, 1))
    taps = torch.cartesian_prod(*[cells.new_tensor([-1, 0, 1])] * 3, cells.new_zeros(1))

    def in_torch() -> list[Tensor]:
        reached, least = (cells[:, None] + taps).flatten(0, 1), cells.amin(0)
        x, y, z, _ = (reached[((reached & 1 == 0) & (reached >= least)).all(1)] - least).long().t()
        keys = (x << 40 | y << 20 | z).unique()
        return [
            torch.stack([keys >> 40, keys >> 20 & 0xFFFFF, keys & 0xFFFFF, 0 * keys], 1) + least
        ]

    return calls(**{OURS: lambda: [Window.spdownsample(cells, 2, 3)], TORCH: in_torch})


def deformable_convolution(side: int, device: torch.device) -> Contenders:
    shapes = [(2, 64, side, side), (2, 18, side, side), (2, 9, side, side), (64, 64, 3, 3)]
    inputs = [torch.randn(shape, device=device) for shape in shapes]

    def call(wrapper: Any) -> list[Tensor]:
        def convolve(*tensors: Tensor) -> Tensor:
            return wrapper.modulated_deform_conv2d(*tensors, None, 1, 1, 1, 1, 1)

        return both_passes(convolve, inputs, inputs[0])

    return through_mmcv("modulated_deform_conv", device, call, has_cpu_op=True)


def roi_align(count: int, device: torch.device) -> Contenders:
    image, corners = torch.randn(1, 64, 100, 100, device=device), 80 * torch.rand(count, 2)
    rois = torch.cat([0 * corners[:, :1], corners, corners + 20 * torch.rand(count, 2)], 1).to(
        device
    )
    gradient = torch.randn(count, 64, 7, 7, device=device)

    def call(wrapper: Any) -> list[Tensor]:
        return both_passes(lambda x: wrapper.roi_align(x, rois, 7, 1.0, 2), [image], gradient)

    return through_mmcv("roi_align", device, call, has_cpu_op=True)


_CLOUDS = {"100 points": 100, "271,000 points": 271_000}
_TENFOLD = {"100,000 points": 100_000, "10x 100,000 points": 1_000_000}
CASES = [
    Case("hard voxelization", _CLOUDS, functools.partial(voxelize, max_num_points=20)),
    Case("dynamic voxelization", _CLOUDS, functools.partial(voxelize, max_num_points=-1)),
    Case("mmdet3d's SparseEncoder", {"10,000 points": 10_000, "271,000 points": 271_000}, encoder),
    Case("TorchSparse's sparse_quantize", _TENFOLD, quantize),
    Case("TorchSparse's spdownsample", _TENFOLD, downsample),
    Case(
        "deformable convolution, both passes", {"8 x 8": 8, "50 x 50": 50}, deformable_convolution
    ),
    Case("RoI align, both passes", {"50 RoIs": 50, "10x 50 RoIs": 500}, roi_align),
]

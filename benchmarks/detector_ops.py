"""The ops that detectors call after voxelizing, each at one model's size, and their peers."""

from __future__ import annotations

import math
from typing import Callable

import torch
from torch import Tensor

from mmvoxel import ops

from .peers import OURS, TORCH, Contenders, find
from .workloads import Workload

BOXES, NMS_THRESHOLD = 4096, 0.2
BEV_SIZE, BEV_CHANNELS = (400, 200), 256  # MapTRv2's


def nms(work: Workload, clouds: list[Tensor]) -> Contenders:
    """Boxes from a pedestrian's size to a car's, on random points of the cloud, so they crowd."""
    generator = torch.Generator().manual_seed(0)
    centres = clouds[0][torch.randperm(len(clouds[0]), generator=generator)[:BOXES], :2]
    draws = torch.rand(len(centres), 4, generator=generator).to(centres.device)
    sizes = 0.6 + draws[:, :2] * draws.new_tensor([4.2, 1.4])
    boxes, scores = torch.cat([centres, sizes, draws[:, 2:3] * math.pi], 1), draws[:, 3]
    found: Contenders = {OURS: lambda: lambda: [ops.nms_rotated(boxes, scores, NMS_THRESHOLD)]}
    in_mmcv = find("nms_rotated", "mmcv.ops")
    if in_mmcv:
        found["mmcv"] = lambda: lambda: [in_mmcv(boxes, scores, NMS_THRESHOLD)[1]]
    return found


def frustum_cells(device: torch.device) -> Tensor:
    """(6, 68, 15, 25): the row in the BEV grid, or -1, of each point of six level cameras."""
    yaw = torch.tensor([90.0, 35, 145, -90, -160, -20]).deg2rad().view(6, 1, 1, 1)
    ahead = torch.arange(1, 35, 0.5).view(68, 1, 1)
    left = ahead * torch.linspace(0.63, -0.63, 25)
    up = ahead * torch.linspace(0.39, -0.37, 15)[:, None]
    x, y = ahead * yaw.cos() - left * yaw.sin(), ahead * yaw.sin() + left * yaw.cos()
    row, column = ((y + 30) / 0.15).floor(), ((x + 15) / 0.15).floor()
    inside = (row >= 0) & (row < BEV_SIZE[0]) & (column >= 0) & (column < BEV_SIZE[1]) & (up < 10)
    cells = (row * BEV_SIZE[1] + column).long().expand_as(inside)
    return cells.masked_fill(~inside, -1).to(device)


def bev_pool(work: Workload, clouds: list[Tensor]) -> Contenders:
    """The frustum's points that lie in the grid, as MapTR passes them."""
    height, width = BEV_SIZE
    cells = frustum_cells(clouds[0].device)
    cells = cells[cells >= 0]
    rows, zeros = torch.div(cells, width, rounding_mode="floor"), torch.zeros_like(cells)
    coords = torch.stack([rows, cells % width, zeros, zeros], 1)
    generator = torch.Generator().manual_seed(0)
    feats = torch.randn(len(cells), BEV_CHANNELS, generator=generator).to(cells.device)

    def with_index_add() -> list[Tensor]:
        h, w, d, b = coords.unbind(1)
        sums = feats.new_zeros(height * width, BEV_CHANNELS)
        sums.index_add_(0, ((b + d) * height + h) * width + w, feats)
        return [sums.view(1, 1, height, width, -1).permute(0, 4, 1, 2, 3)]

    return {
        OURS: lambda: lambda: [ops.bev_pool(feats, coords, 1, 1, height, width)],
        TORCH: lambda: with_index_add,
    }


def splat(work: Workload, clouds: list[Tensor]) -> Contenders:
    """Forward and backward. The peer builds only the products that lie in the grid."""
    cells = frustum_cells(clouds[0].device).movedim(1, -1).flatten(0, 2)  # (pixels, depths)
    generator, area = torch.Generator().manual_seed(0), math.prod(BEV_SIZE)
    feats, depth, gradient = (
        torch.rand(shape, generator=generator).to(cells.device)
        for shape in ((len(cells), BEV_CHANNELS), cells.shape, (area, BEV_CHANNELS))
    )
    leaves = feats.requires_grad_(), depth.requires_grad_()

    def with_index_add() -> Tensor:
        pixels, bins = (cells >= 0).nonzero(as_tuple=True)
        products = feats.index_select(0, pixels) * depth[pixels, bins, None]
        return feats.new_zeros(area, BEV_CHANNELS).index_add_(0, cells[pixels, bins], products)

    @torch.enable_grad()
    def step(forward: Callable[[], Tensor]) -> list[Tensor]:
        sums = forward()
        return [sums.detach(), *torch.autograd.grad(sums, leaves, gradient)]

    return {
        OURS: lambda: lambda: step(lambda: ops.bev_splat(feats, depth, cells, area)),
        TORCH: lambda: lambda: step(with_index_add),
    }


# By name: the workload that it runs on, and its contenders.
DETECTOR_OPS: dict[str, tuple[str, Callable[..., Contenders]]] = {
    "nms": ("centerpoint", nms),
    "bev_pool": ("maptr", bev_pool),
    "splat": ("maptr", splat),
}

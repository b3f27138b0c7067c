"""Points in boxes, and both RoI poolings. Each project has its own layout of a box."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._native import abi
from ..._native.arguments import Arguments
from ..._native.launch import Call
from ...ops.boxes import widened
from ...ops.points_in_boxes import scene_of
from ...ops.roi_pooling import starts_of, unpool_cells
from ...ops.rows import may_use_atomics
from ..batches import run_into, triples
from ..compiled import Extension
from ..shims import Functions, Shim


def _winners(argmax: Tensor, pool_method: int) -> Tensor | None:
    if pool_method not in (0, 1):
        raise ValueError(f"pool_method is {pool_method!r}, but it must be 0 (max) or 1 (mean)")
    return None if pool_method else _by_cell(argmax)


def _by_cell(buffer: Tensor) -> Tensor:
    return buffer.view(buffer.shape[:4].numel(), buffer.shape[4])


class Convention(NamedTuple):
    layout: int
    margin: float = 0.0

    def scene(self, points: Tensor, boxes: Tensor, **given: Any) -> Arguments:
        """Of (N, 3) points and (M, 7) boxes, or of (B, N, 3) and (B, M, 7)."""
        batch = points.shape[:-2]
        if boxes.shape[:-2] != batch:
            raise ValueError(
                f"points has shape {tuple(points.shape)} and boxes {tuple(boxes.shape)}, but "
                "they must have the same samples"
            )
        if points.shape[-1] != 3:
            points = triples(points)
        if batch:
            points, boxes = points.flatten(0, -2), boxes.flatten(0, -2)
        if points.dtype is not torch.float32 or boxes.dtype is not torch.float32:
            points = widened(points)
            boxes = boxes.to(points.dtype)
        given["samples"], given["layout"], given["margin"] = math.prod(batch), *self
        return scene_of(points, boxes, **given)

    def find(self, boxes: Tensor, points: Tensor, out: Tensor) -> None:
        """Fills (B, N) with each point's first box, or (B, N, M) with flags."""
        rows = out.view(out.shape[:2].numel(), *out.shape[2:])
        call = Call("points_in_boxes", points.device, scene=self.scene(points, boxes))
        run_into(call, **{"by_point" if out.dim() == 3 else "first": rows})

    def find_by_box(self, boxes: Tensor, points: Tensor, out: Tensor) -> None:
        """Fills (M, N) with flags."""
        call = Call("points_in_boxes", points.device, scene=self.scene(points, boxes))
        run_into(call, by_box=out)

    def pool_points(
        self, points: Tensor, boxes: Tensor, feats: Tensor, out: Tensor, is_empty: Tensor
    ) -> None:
        points = widened(points)
        call = Call("first_points", out.device, scene=self.scene(points, boxes), most=out.shape[2])
        call.set(feats=feats.flatten(0, 1).to(points.dtype), columns=3 + feats.shape[2])
        call.output("rows")
        call.output("is_empty", into=is_empty.view(-1))
        run_into(call, pooled=out.view(is_empty.numel(), *out.shape[2:]))

    def pool_cells(
        self,
        boxes: Tensor,
        points: Tensor,
        feats: Tensor,
        argmax: Tensor,
        lists: Tensor,
        out: Tensor,
        pool_method: int,
    ) -> None:
        """The outputs arrive as zeros. A cell's list is its count, and then its points."""
        winners, lists, feats = _winners(argmax, pool_method), _by_cell(lists), widened(feats)
        listing = Call("cell_members", out.device, scene=self.scene(points, boxes))
        listing.set(sizes=tuple(out.shape[1:4]), most=lists.shape[1] - 1)
        run_into(listing, lists=lists)
        pooling = Call("pool_cells", out.device, points=len(points), feats=feats, lists=lists)
        if winners is not None:
            pooling.output("winners", into=winners)
        run_into(pooling, pooled=_by_cell(out))


def _pool_cells_backward(
    lists: Tensor, argmax: Tensor, gradient: Tensor, out: Tensor, pool_method: int
) -> None:
    """Adds to `out`, which arrives as zeros."""
    winners, lists = _winners(argmax, pool_method), _by_cell(lists)
    gradient = widened(gradient).flatten(0, 3)
    if out.is_cuda and not may_use_atomics(out):
        members = lists[:, 1:][torch.arange(1, lists.shape[1], device=out.device) <= lists[:, :1]]
        out.add_(unpool_cells(gradient, members, starts_of(lists[:, 0]), winners, len(out)))
    else:
        call = Call("unpool_cells", out.device, pooled=gradient, lists=lists, winners=winners)
        run_into(call, feats=out)


def _finding(convention: Convention, first: str, every: str, by_box: str) -> Functions:
    functions = {first: convention.find, every: convention.find, by_box: convention.find_by_box}
    return {f"points_in_boxes_{name}": each for name, each in functions.items()}


def _pooling(convention: Convention, prefix: str = "") -> Functions:
    return {f"{prefix}forward": convention.pool_cells, f"{prefix}backward": _pool_cells_backward}


def _shim(extension: str, functions: Functions, if_project_calls: str = "") -> Shim:
    """It has no probe, since the projects' kernels end the process when a launch fails."""
    on_cpu = [name for name in functions if "cpu" in name]

    def fits(found: Extension) -> bool:
        return not if_project_calls or if_project_calls in found.functions_called()

    return Shim(extension, "points in boxes, RoI pooling", functions, on_cpu, fits=fits)


_MMCV, MMDET3D0 = Convention(abi.ON_BOTTOM), Convention(abi.AS_MMDET3D0)
_PCDET = Convention(abi.CENTRED, 1e-5)
_IN_MMCV: Functions = {
    **_finding(_MMCV, "part_forward", "all_forward", "cpu_forward"),
    **_pooling(_MMCV, "roiaware_pool3d_"),
    "roipoint_pool3d_forward": _MMCV.pool_points,
}
_IN_MMDET3D0 = {**_finding(MMDET3D0, "gpu", "batch", "cpu"), **_pooling(MMDET3D0)}
_IN_RC0 = {**_finding(_MMCV, "part", "all", "cpu"), **_pooling(_MMCV)}
_IN_PCDET: Functions = {
    "points_in_boxes_gpu": _PCDET.find,
    "points_in_boxes_cpu": _PCDET._replace(margin=1e-2).find_by_box,
    **_pooling(_PCDET),
}
SHIMS = [
    _shim("_ext", _IN_MMCV),
    _shim("roiaware_pool3d_ext", _IN_MMDET3D0, "points_in_boxes_batch"),
    _shim("roiaware_pool3d_ext", _IN_RC0, "points_in_boxes_all"),
    _shim("roiaware_pool3d_cuda", _IN_PCDET),
    Shim("roipoint_pool3d_ext", "RoI pooling", {"forward": _MMCV.pool_points}),
    Shim("roipoint_pool3d_cuda", "RoI pooling", {"forward": _PCDET.pool_points}),
]

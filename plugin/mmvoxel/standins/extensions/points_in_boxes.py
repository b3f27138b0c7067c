"""Points in boxes, and both RoI poolings. Each project's boxes are turned into ours."""

from __future__ import annotations

import math
from typing import Callable, NamedTuple

import torch
from torch import Tensor

from ...ops import roi_pooling
from ...ops.points_in_boxes import find_boxes
from ...ops.rows import gather_rows, scatter_rows
from ...ops.scatter import rows_of_maxima
from ..batches import triples
from ..compiled import Extension
from ..shims import Functions, Shim, fill

_MODES = {0: "max", 1: "mean"}


def _from_bottom(boxes: Tensor) -> Tensor:
    return torch.cat([boxes[..., :2], boxes[..., 2:3] + boxes[..., 5:6] / 2, boxes[..., 3:]], -1)


def _from_mmdet3d0(boxes: Tensor) -> Tensor:
    """Before 1.0, the width comes before the length, and the yaw turns the other way from -y."""
    yaw = -(boxes[..., 6:].double() + math.pi / 2).to(boxes.dtype)
    return _from_bottom(torch.cat([boxes[..., [0, 1, 2, 4, 3, 5]], yaw], -1))


def _positions(points: Tensor) -> Tensor:
    return points if points.shape[-1] == 3 else triples(points).view(*points.shape[:-1], 3)


def _mode(pool_method: int) -> str:
    if pool_method not in _MODES:
        raise ValueError(f"pool_method is {pool_method!r}, but it must be 0 (max) or 1 (mean)")
    return _MODES[pool_method]


class _Convention(NamedTuple):
    centred: Callable[[Tensor], Tensor]
    margin: float = 0.0

    def find(self, boxes: Tensor, points: Tensor, out: Tensor) -> None:
        """Fills (B, N) with each point's first box, or (B, N, M) with flags."""
        if len(points):
            samples = list(_positions(points)), list(self.centred(boxes))
            fill([out], [find_boxes(*samples, out.dim() == 3, self.margin)])

    def find_by_box(self, boxes: Tensor, points: Tensor, out: Tensor) -> None:
        """Fills (M, N) with flags."""
        out.copy_(find_boxes(_positions(points), self.centred(boxes), True, self.margin).t())

    def pool_points(self, points: Tensor, boxes: Tensor, feats: Tensor, *outputs: Tensor) -> None:
        if not len(points):
            return
        feats, samples = feats.detach().flatten(0, 1), list(self.centred(boxes))
        contents = roi_pooling.find_contents(list(_positions(points)), feats, samples, self.margin)
        fill(outputs, roi_pooling.pool_points(contents, feats, outputs[0].shape[2]))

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
        scene = _positions(points), feats, self.centred(boxes), self.margin
        contents, mode = roi_pooling.find_contents(*scene), _mode(pool_method)
        rows, cells, places = roi_pooling.cell_members(contents, out.shape[1:4], lists.shape[4] - 1)
        members = gather_rows(feats.detach(), rows.int()[:, None], None, None)
        pooled, occupied, counts = roi_pooling.pool_cells(members, cells, mode)
        argmax, lists, out = (each.view(-1, each.shape[4]) for each in (argmax, lists, out))
        out[occupied], lists[occupied, 0], lists[cells, places + 1] = pooled, counts, rows.int()
        if mode == "max":
            groups = torch.searchsorted(occupied.contiguous(), cells)
            winners = rows_of_maxima(members, pooled, groups)
            argmax.fill_(-1)[occupied] = rows[winners].masked_fill(winners < 0, -1).int()


def _pool_cells_backward(
    lists: Tensor, argmax: Tensor, gradient: Tensor, out: Tensor, pool_method: int
) -> None:
    occupied = lists[..., 0].flatten().nonzero()[:, 0]
    lists, argmax, gradient = (each.flatten(0, 3)[occupied] for each in (lists, argmax, gradient))
    if _mode(pool_method) == "max":
        channels = torch.arange(out.shape[1], dtype=torch.int32, device=out.device)
        elements = (argmax * out.shape[1] + channels).view(-1, 1)  # negative if there is none
        fill([out], [scatter_rows(gradient.view(-1, 1), elements, None, None, out.numel())])
    else:
        is_member = torch.arange(1, lists.shape[1], device=out.device) <= lists[:, :1]
        shares = (gradient / lists[:, :1])[is_member.nonzero()[:, 0]]
        out.copy_(scatter_rows(shares, lists[:, 1:][is_member][:, None], None, None, len(out)))


def _finding(convention: _Convention, first: str, every: str, by_box: str) -> Functions:
    functions = {first: convention.find, every: convention.find, by_box: convention.find_by_box}
    return {f"points_in_boxes_{name}": each for name, each in functions.items()}


def _pooling(convention: _Convention, prefix: str = "") -> Functions:
    return {f"{prefix}forward": convention.pool_cells, f"{prefix}backward": _pool_cells_backward}


def _shim(extension: str, functions: Functions, if_project_calls: str = "") -> Shim:
    """It has no probe, since the projects' kernels end the process when a launch fails."""
    on_cpu = [name for name in functions if "cpu" in name]

    def fits(found: Extension) -> bool:
        return not if_project_calls or if_project_calls in found.functions_called()

    return Shim(extension, "points in boxes, RoI pooling", functions, on_cpu, fits=fits)


_MMCV, _MMDET3D0 = _Convention(_from_bottom), _Convention(_from_mmdet3d0)
_PCDET = _Convention(Tensor.detach, 1e-5)
_IN_MMCV: Functions = {
    **_finding(_MMCV, "part_forward", "all_forward", "cpu_forward"),
    **_pooling(_MMCV, "roiaware_pool3d_"),
    "roipoint_pool3d_forward": _MMCV.pool_points,
}
_IN_MMDET3D0 = {**_finding(_MMDET3D0, "gpu", "batch", "cpu"), **_pooling(_MMDET3D0)}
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

"""Points in boxes. Each project's boxes are turned into ours, and its output is filled."""

from __future__ import annotations

import math
from functools import partial
from typing import Callable

import torch
from torch import Tensor

from ....ops.points_in_boxes import find_boxes
from ..extensions import Extension
from ..shims import Functions, Shim

AsCentred = Callable[[Tensor], Tensor]


def _from_bottom(boxes: Tensor) -> Tensor:
    return torch.cat([boxes[..., :2], boxes[..., 2:3] + boxes[..., 5:6] / 2, boxes[..., 3:]], -1)


def _from_mmdet3d0(boxes: Tensor) -> Tensor:
    """Before 1.0, the width comes before the length, and the yaw turns the other way from -y."""
    yaw = -(boxes[..., 6:].double() + math.pi / 2).to(boxes.dtype)
    return _from_bottom(torch.cat([boxes[..., [0, 1, 2, 4, 3, 5]], yaw], -1))


def _batched(
    centred: AsCentred, as_mask: bool, margin: float, boxes: Tensor, points: Tensor, out: Tensor
) -> None:
    """Fills (B, N) with each point's first box, or (B, N, M) with flags."""
    if len(points):
        found = find_boxes(list(points), list(centred(boxes)), as_mask, margin)
        out.copy_(found.view(*points.shape[:2], *found.shape[1:]))


def _by_box(centred: AsCentred, margin: float, boxes: Tensor, points: Tensor, out: Tensor) -> None:
    """Fills (M, N) with flags."""
    out.copy_(find_boxes(points, centred(boxes), True, margin).t())


def _shim(extension: str, functions: Functions, if_project_calls: str = "") -> Shim:
    """It has no probe, since the projects' kernels end the process when a launch fails."""
    functions = {f"points_in_boxes_{name}": each for name, each in functions.items()}
    on_cpu = [name for name in functions if "cpu" in name]

    def fits(found: Extension) -> bool:
        return not if_project_calls or found.is_called_by_name(if_project_calls)

    return Shim(extension, "points in boxes", functions, on_cpu, fits=fits)


def _of_openmmlab(centred: AsCentred, first: str, every: str, on_cpu: str) -> Functions:
    return {
        first: partial(_batched, centred, False, 0.0),
        every: partial(_batched, centred, True, 0.0),
        on_cpu: partial(_by_box, centred, 0.0),
    }


_IN_PCDET: Functions = {
    "gpu": partial(_batched, Tensor.detach, False, 1e-5),
    "cpu": partial(_by_box, Tensor.detach, 1e-2),
}
_IN_MMDET3D0 = _of_openmmlab(_from_mmdet3d0, "gpu", "batch", "cpu")
_IN_RC0 = _of_openmmlab(_from_bottom, "part", "all", "cpu")
SHIMS = [
    _shim("_ext", _of_openmmlab(_from_bottom, "part_forward", "all_forward", "cpu_forward")),
    _shim("roiaware_pool3d_ext", _IN_MMDET3D0, "points_in_boxes_batch"),
    _shim("roiaware_pool3d_ext", _IN_RC0, "points_in_boxes_all"),
    _shim("roiaware_pool3d_cuda", _IN_PCDET),
]

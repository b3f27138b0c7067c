"""The one compiled step of mmcv's differentiable rotated IoU."""

from __future__ import annotations

from torch import Tensor

from ..._native.launch import Call
from ..shims import Shim, by_name


def diff_iou_rotated_sort_vertices_forward(vertices: Tensor, mask: Tensor, valid: Tensor) -> Tensor:
    """(B, N, 9): the slots of a polygon's corners, anticlockwise, then the first again.

    The rest point at a masked intersection, which the caller has set to zero.

    Args:
        vertices: (B, N, 24, 2), around their mean.
        mask: (B, N, 24), whether each is a corner. `valid` is how many are.
    """
    call = Call("order_corners", mask.device, vertices=vertices.float(), is_corner=mask)
    return call.result("order")


SHIMS = [Shim("_ext", "differentiable IoU", by_name(diff_iou_rotated_sort_vertices_forward))]

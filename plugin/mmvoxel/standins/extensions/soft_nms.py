"""mmcv's soft NMS and `nms_match`, which it too runs on the CPU."""

from __future__ import annotations

import torch
from torch import Tensor

from ..._native import abi
from ..._native.launch import Call
from ...checks import check_size
from ...ops.boxes import widened
from ...ops.suppression import nms_call
from ..batches import run_into
from ..shims import Shim, by_name


def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    """Method 0 is plain NMS, 1 is linear and 2 is Gaussian. A tie goes to the earlier box."""
    if method not in (abi.TO_ZERO, abi.LINEAR_DECAY, abi.GAUSSIAN_DECAY):
        raise ValueError(f"method is {method!r}, but it must be 0, 1 or 2")
    if method == abi.GAUSSIAN_DECAY and not sigma > 0:
        raise ValueError(f"sigma is {sigma!r}, but it must be above 0")
    boxes = widened(boxes)
    call = Call("soft_nms", boxes.device, boxes=boxes, scores=scores.to(boxes.dtype), decay=method)
    call.set(threshold=iou_threshold, sigma=sigma, min_score=min_score, offset=offset)
    check_size("boxes", len(boxes))
    kept = call.output("kept")
    run_into(call, picks=dets)
    return kept[: call.struct.kept_count]


def nms_match(dets: Tensor, iou_threshold: float) -> list[list[int]]:
    """Each kept box, and then those that it suppresses."""
    rows = widened(dets).detach().numpy()  # whose small sorts and gathers are quicker than torch's
    order = (-rows[:, 4]).argsort(kind="stable")
    boxes = torch.from_numpy(rows[order, :4])
    call = nms_call(boxes, abi.XYXY, max(iou_threshold, 0.0), inclusive=True)
    _, suppressors = call.results("kept", "suppressors")
    groups: dict[int, list[int]] = {}
    for row, suppressor in zip(order.tolist(), suppressors.tolist()):
        groups.setdefault(suppressor, []).append(row)
    return list(groups.values())


_FUNCTIONS = by_name(softnms, nms_match)
SHIMS = [Shim("_ext", "soft NMS", _FUNCTIONS, _FUNCTIONS)]

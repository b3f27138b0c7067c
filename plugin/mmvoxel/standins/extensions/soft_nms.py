"""mmcv's soft NMS and `nms_match`, which it too runs on the CPU."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ..shims import Shim, by_name


def _overlaps(box: np.ndarray, others: np.ndarray, offset: int = 0) -> np.ndarray:
    def area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return (high - low + offset).clip(min=0).prod(-1)

    shared = area(np.maximum(box[:2], others[:, :2]), np.minimum(box[2:], others[:, 2:]))
    union = area(box[:2], box[2:]) + area(others[:, :2], others[:, 2:]) - shared
    return shared / union.clip(min=np.finfo(union.dtype).tiny)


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
    corners, left = boxes.detach().numpy(), np.arange(len(boxes))
    values, kept = scores.detach().numpy().copy(), []
    while len(left):
        kept.append(left[values[left].argmax()])
        left = left[left != kept[-1]]
        overlaps = _overlaps(corners[kept[-1]], corners[left], offset)
        if method == 2:
            values[left] *= np.exp(-(overlaps**2) / sigma)
        else:
            values[left] *= np.where(overlaps >= iou_threshold, method * (1 - overlaps), 1)
        left = left[values[left] >= min_score]
    dets[: len(kept)] = torch.from_numpy(np.column_stack([corners[kept], values[kept]]))
    return torch.tensor(kept, dtype=torch.int64)


def nms_match(dets: Tensor, iou_threshold: float) -> list[list[int]]:
    """Each kept box, and then those that it suppresses."""
    corners, groups = dets.numpy()[:, :4], []
    left = np.argsort(-dets.numpy()[:, 4], kind="stable")
    while len(left):
        is_matched = _overlaps(corners[left[0]], corners[left]) >= iou_threshold
        is_matched[0] = True
        groups.append(left[is_matched].tolist())
        left = left[~is_matched]
    return groups


_FUNCTIONS = by_name(softnms, nms_match)
SHIMS = [Shim("_ext", "soft NMS", _FUNCTIONS, _FUNCTIONS)]

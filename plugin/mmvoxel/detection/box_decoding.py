"""What mmdet3d's anchor and centre heads predict from their maps, at fixed shapes.

Each function gives boxes, scores and labels by falling score. Rows past the last box are zeros,
with a label of -1.
"""

from __future__ import annotations

import math
from typing import Callable, Sequence

import torch
from mmdet3d.models import Anchor3DHead, CenterHead
from mmdet3d.structures import limit_period
from torch import Tensor

from ..ops.onnx_forms.suppression import DROPPED, greedy_picks, overlaps_with_one

MAX_TOP_K = 3839  # TensorRT's TopK takes a K below 3,840


def _best_rows(scores: Tensor, count: int) -> Tensor:
    """The rows of the `count` highest of (N,) scores, in order. None may be below DROPPED."""
    parts = [scores.topk(min(count, MAX_TOP_K)).indices]
    for done in range(MAX_TOP_K, count, MAX_TOP_K):
        scores = scores.scatter(0, parts[-1], 2 * DROPPED)
        parts.append(scores.topk(min(count - done, MAX_TOP_K)).indices)
    return torch.cat(parts)


def _angle(sin: Tensor, cos: Tensor) -> Tensor:
    """atan2. The exporter's own ends in a test for NaN, after which OpenVINO gives only zeros."""
    is_steep = sin.abs() > cos.abs()
    longer = torch.where(is_steep, sin, torch.where(cos == 0, 1, cos))
    slant = (torch.where(is_steep, cos, sin) / longer).atan()
    half_turn = torch.where(sin < 0, -math.pi, math.pi)
    return torch.where(is_steep, half_turn / 2 - slant, slant + half_turn * (cos < 0).float())


def _by_overlap(boxes: Tensor, threshold: float, is_rotated: bool = True) -> Callable[..., Tensor]:
    """As on a CPU, only the rotated NMS drops a box at exactly the threshold."""
    overlaps = overlaps_with_one(
        torch.cat([boxes[:, :2], boxes[:, 3:5], boxes[:, 6:7] * float(is_rotated)], 1)
    )
    return lambda row: overlaps(row) >= threshold if is_rotated else overlaps(row) > threshold


def _by_distance(boxes: Tensor, squared_radius: float) -> Callable[..., Tensor]:
    centres = boxes[:, :2].clone()
    return lambda row: (centres - centres.index_select(0, row)).square().sum(1) <= squared_radius


def _padded(boxes: Tensor, scores: Tensor, labels: Tensor, is_kept: Tensor) -> tuple[Tensor, ...]:
    return (
        torch.where(is_kept[:, None], boxes, 0),
        torch.where(is_kept, scores, 0),
        torch.where(is_kept, labels, -1),
    )


def _anchor_candidates(head: Anchor3DHead, anchors: Tensor, *maps: Tensor) -> tuple[Tensor, ...]:
    """One level's best boxes, their scores by class, and whether each points backwards."""
    anchors = anchors.reshape(-1, head.box_code_size)
    logits, deltas, turns = (x[0].permute(1, 2, 0).reshape(anchors.shape[0], -1) for x in maps)
    scores = logits.sigmoid() if head.use_sigmoid_cls else logits.softmax(1)[:, :-1]
    most = head.test_cfg.get("nms_pre", -1)
    if 0 < most < anchors.shape[0]:
        rows = _best_rows(scores.amax(1), most)
        anchors, deltas, scores, turns = (
            each.index_select(0, rows) for each in (anchors, deltas, scores, turns)
        )
    return head.bbox_coder.decode(anchors, deltas), scores, turns[:, 1] > turns[:, 0]


def decode_anchors(head: Anchor3DHead, outputs: Sequence[Sequence[Tensor]]) -> tuple[Tensor, ...]:
    settings = head.test_cfg
    anchors = head.prior_generator.grid_anchors([x.shape[2:] for x in outputs[0]], device="cpu")
    levels = (_anchor_candidates(head, *each) for each in zip(anchors, *outputs))
    boxes, scores, is_backwards = map(torch.cat, zip(*levels))
    scores = torch.where(scores > settings.get("score_thr", 0), scores, DROPPED).t()
    rivals = _by_overlap(boxes, settings["nms_thr"], settings["use_rotate_nms"])
    picks = greedy_picks(scores, settings["max_num"], rivals)
    yaw = limit_period(boxes[:, 6] - head.dir_offset, head.dir_limit_offset, math.pi)
    yaw = yaw + head.dir_offset + math.pi * is_backwards.float()
    boxes = torch.cat([boxes[:, :6], yaw[:, None], boxes[:, 7:]], 1)
    places, count = picks.clamp(min=0), boxes.shape[0]
    best = boxes.index_select(0, places % count), scores.flatten().gather(0, places)
    return _padded(*best, places // count, picks >= 0)


def _is_within(boxes: Tensor, bounds: Sequence[float]) -> Tensor:
    low, high = torch.as_tensor(bounds, dtype=torch.float32).view(2, 3)
    x, y, z = ((boxes[:, :3] >= low) & (boxes[:, :3] <= high)).unbind(1)
    return x & y & z


def _centre_candidates(head: CenterHead, maps: dict[str, Tensor]) -> tuple[Tensor, ...]:
    """One task's best boxes, with the z of their middles, and their scores and labels."""
    coder, (height, width) = head.bbox_coder, maps["heatmap"].shape[2:]
    scores = maps["heatmap"].sigmoid().flatten()
    places = _best_rows(scores, coder.max_num)
    cells = places % (height * width)
    at = {name: each[0].flatten(1).index_select(1, cells).t() for name, each in maps.items()}
    centres = (torch.stack([cells % width, cells // width], 1) + at["reg"]) * coder.out_size_factor
    centres = centres * torch.tensor(coder.voxel_size[:2]) + torch.tensor(coder.pc_range[:2])
    sizes = at["dim"].exp() if head.norm_bbox else at["dim"]
    yaw = _angle(*at["rot"].split(1, 1))
    speeds = [at["vel"]] if "vel" in at else []
    boxes = torch.cat([centres, at["height"], sizes, yaw, *speeds], 1)
    return boxes, scores.gather(0, places), places // (height * width)


def _decode_task(head: CenterHead, task: int, maps: dict[str, Tensor]) -> tuple[Tensor, ...]:
    coder, settings = head.bbox_coder, head.test_cfg
    boxes, scores, labels = _centre_candidates(head, maps)
    is_left = _is_within(boxes, coder.post_center_range) & (scores > (coder.score_threshold or -1))
    is_circle = settings["nms_type"] == "circle"
    if is_circle:
        rivals = _by_distance(boxes, settings["min_radius"][task])
    else:
        rivals = _by_overlap(boxes, settings["nms_thr"])
        is_left = is_left & (scores >= settings["score_threshold"])
        if settings["pre_max_size"] is not None:
            is_left = is_left & (is_left.long().cumsum(0) <= settings["pre_max_size"])
    most = settings["post_max_size"] or coder.max_num
    picks = greedy_picks(torch.where(is_left, scores, DROPPED)[None], most, rivals)
    boxes, scores, labels = (x.index_select(0, picks.clamp(min=0)) for x in (boxes, scores, labels))
    is_kept = picks >= 0
    if not is_circle and len(settings["post_center_limit_range"]):
        is_kept = is_kept & _is_within(boxes, settings["post_center_limit_range"])
    boxes = torch.cat([boxes[:, :2], boxes[:, 2:3] - boxes[:, 5:6] / 2, boxes[:, 3:]], 1)
    return _padded(boxes, scores, labels + sum(head.num_classes[:task]), is_kept)


def decode_centres(
    head: CenterHead, outputs: Sequence[Sequence[dict[str, Tensor]]]
) -> tuple[Tensor, ...]:
    tasks = (_decode_task(head, task, levels[0]) for task, levels in enumerate(outputs))
    boxes, scores, labels = map(torch.cat, zip(*tasks))
    order = _best_rows(torch.where(labels < 0, DROPPED, scores), scores.shape[0])
    return tuple(each.index_select(0, order) for each in (boxes, scores, labels))

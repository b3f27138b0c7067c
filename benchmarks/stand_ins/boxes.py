"""Overlaps, NMS, points in boxes and the poolings of their points."""

from __future__ import annotations

import importlib
import math
from functools import partial
from types import SimpleNamespace
from typing import Any, Callable, Tuple

import torch
from torch import Tensor

from ..peers import OURS, Contenders
from . import Case, calls, stand_in, through_mmcv

SceneSize = Tuple[int, int, float]  # the points, the boxes, and the side of the ground


def _boxes(count: int, kind: str, device: torch.device) -> Tensor:
    """(count, 7) cars, with one for each 4 square metres however many there are."""
    side = 2 * count**0.5
    boxes = torch.rand(count, 7) * torch.tensor([side, side, 0, 1, 0.4, 0.4, 2 * math.pi])
    boxes += torch.tensor([0, 0, 0, 3.5, 1.6, 1.4, 0])
    if kind == "repeats":
        boxes = boxes[torch.randint(count // 10, (count,))]
    if kind == "lattice":
        boxes = boxes.round() * torch.tensor([1, 1, 1, 1, 1, 1, 0])
    return boxes.to(device)


def _suppression(name: str, size: tuple[int, str], device: torch.device) -> Contenders:
    boxes, scores = _boxes(*size, device), (torch.randperm(size[0]).to(device) + 1) / size[0]
    corners = torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 3:5]], 1)
    rotated, dets = boxes[:, [0, 1, 3, 4, 6]], torch.cat([corners, scores[:, None]], 1)
    call: Callable[[Any], Any] = {
        "nms": lambda ops: ops.nms(corners, scores, 0.3),
        "nms_rotated": lambda ops: ops.nms_rotated(rotated, scores, 0.3),
        "soft_nms": lambda ops: ops.soft_nms(corners, scores, method="gaussian"),
        "nms_match": lambda ops: ops.nms_match(dets, 0.3),
    }[name]
    return through_mmcv("nms", device, call, has_cpu_op=True)


def _overlaps(count: int, device: torch.device) -> Contenders:
    boxes = _boxes(count, "", device)[:, [0, 1, 3, 4, 6]]
    return through_mmcv(
        "box_iou_rotated", device, lambda ops: [ops.box_iou_rotated(boxes, boxes)], has_cpu_op=True
    )


def _order_in_torch(vertices: Tensor, mask: Tensor, valid: Tensor) -> Tensor:
    """It leaves repeated corners in, and so does less than the op."""
    turns = torch.atan2(vertices[..., 1], vertices[..., 0]).masked_fill(~mask, math.inf)
    slots, count = torch.arange(9, device=mask.device), valid[..., None]
    return turns.argsort(2).gather(2, slots % count).masked_fill(slots > count, 8)


def _corner_order(count: int, device: torch.device) -> Contenders:
    vertices = torch.randn(1, count, 24, 2, device=device)
    mask = torch.arange(24, device=device) < torch.randint(3, 9, (1, count, 1), device=device)
    given = vertices, mask, mask.sum(2).int()
    return {
        **through_mmcv("diff_iou_rotated", device, lambda ops: [ops.SortVertices.apply(*given)]),
        **calls(torch=lambda: [_order_in_torch(*given)]),
    }


def _scene(points: int, boxes: int, side: float, device: torch.device) -> tuple[Tensor, Tensor]:
    """On a square of ground with that side."""
    solids = _boxes(boxes, "", device)
    solids[:, :2] *= side / (2 * boxes**0.5)
    return (torch.rand(points, 3) * torch.tensor([side, side, 2])).to(device), solids


def _places(points: Tensor, boxes: Tensor) -> Tensor:
    """(M, N, 3): from 0 to 1 inside a box, whose z is its bottom's."""
    x, y, z = (points - boxes[:, None, :3]).unbind(2)
    cosine, sine = boxes[:, 6:].cos(), boxes[:, 6:].sin()
    local = torch.stack([x * cosine + y * sine, y * cosine - x * sine, z], 2)
    return local / boxes[:, None, 3:6] + points.new_tensor([0.5, 0.5, 0])


def _is_inside(places: Tensor) -> Tensor:
    return ((places > 0) & (places < 1)).all(2)


def _fits_torch(size: SceneSize) -> bool:
    """Plain torch keeps every pair, so it sits out where that takes gigabytes."""
    return size[0] * size[1] < 2e7


def _beside_torch(
    module: str,
    size: SceneSize,
    device: torch.device,
    call: Callable[[Any], Any],
    is_idle: bool = False,
    **ops: Any,
) -> Contenders:
    """As `through_mmcv`, and also with these `ops` under the same wrapper.

    If `is_idle`, there is only the wrapper, on ops that do nothing: the time to clear its buffers.
    """
    contenders = through_mmcv(module, device, call)
    wrapper: Any = importlib.import_module(f"mmcv.ops.{module}")
    extension = SimpleNamespace(**(dict.fromkeys(ops, lambda *_, **__: None) if is_idle else ops))

    def in_torch() -> Any:
        wrapper.ext_module = extension
        return call(wrapper)

    if is_idle:
        return calls(**{OURS: in_torch})
    return {**contenders, **calls(torch=in_torch)} if _fits_torch(size) else contenders


def _flags(size: SceneSize, device: torch.device) -> Contenders:
    points, boxes = (each[None] for each in _scene(*size, torch.device("cpu")))
    return through_mmcv(
        "points_in_boxes", points.device, lambda ops: [ops.points_in_boxes_cpu(points, boxes)], True
    )


def _first_box(size: SceneSize, device: torch.device) -> Contenders:
    points, boxes = _scene(*size, device)

    def in_torch(boxes: Tensor, points: Tensor, out: Tensor) -> None:
        is_held, first = _is_inside(_places(points[0], boxes[0])).byte().max(0)
        out[0] = first.masked_fill(is_held == 0, -1)

    def call(ops: Any) -> list[Tensor]:
        """Its wrapper asks for a GPU, so this is the rest of it."""
        first = points.new_zeros(1, len(points), dtype=torch.int32).fill_(-1)
        ops.ext_module.points_in_boxes_part_forward(boxes[None], points[None], first)
        return [first]

    return _beside_torch(
        "points_in_boxes", size, device, call, points_in_boxes_part_forward=in_torch
    )


def _roi_cells(size: SceneSize, device: torch.device, is_idle: bool = False) -> Contenders:
    """Part-A2's mean, in both passes."""
    (points, boxes), side, saved = _scene(*size, device), 14, SimpleNamespace()
    feats = torch.randn(len(points), 16, device=device).requires_grad_()
    gradient = torch.randn(len(boxes), side, side, side, 16, device=device)

    def forward(*tensors: Tensor, pool_method: int) -> None:
        places = _places(points, boxes)
        owners, saved.rows = _is_inside(places).nonzero(as_tuple=True)
        x, y, z = (places[owners, saved.rows] * side).long().clamp(max=side - 1).unbind(1)
        saved.cells = cells = ((owners * side + x) * side + y) * side + z
        saved.counts = torch.bincount(cells)[cells, None]
        tensors[-1].view(-1, 16).index_add_(0, cells, feats[saved.rows] / saved.counts)

    def backward(*tensors: Tensor, pool_method: int) -> None:
        tensors[-1].index_add_(0, saved.rows, gradient.view(-1, 16)[saved.cells] / saved.counts)

    @torch.enable_grad()
    def call(ops: Any) -> list[Tensor]:
        pooled = ops.RoIAwarePool3d(side, 128, "avg")(boxes, points, feats)
        return [pooled.detach(), *torch.autograd.grad(pooled, feats, gradient)]

    passes = dict(roiaware_pool3d_forward=forward, roiaware_pool3d_backward=backward)
    return _beside_torch("roiaware_pool3d", size, device, call, is_idle, **passes)


def _roi_points(size: SceneSize, device: torch.device, is_idle: bool = False) -> Contenders:
    """PointRCNN's 512 points of 130 channels."""
    (points, boxes), feats = _scene(*size, device), torch.randn(size[0], 130, device=device)

    def in_torch(*tensors: Tensor) -> None:
        is_inside = _is_inside(_places(points, boxes))
        counts, rows = is_inside.sum(1, keepdim=True), is_inside.nonzero()[:, 1]
        places = counts.cumsum(0) - counts + torch.arange(512, device=device) % counts.clamp(min=1)
        rows = torch.cat([rows, rows.new_zeros(1)])[places].masked_fill(counts == 0, len(points))
        values = torch.cat([torch.cat([points, feats], 1), feats.new_zeros(1, 133)])
        torch.index_select(values, 0, rows.view(-1), out=tensors[-2].view(-1, 133))
        tensors[-1].copy_((counts == 0).t())

    def call(ops: Any) -> Any:
        return ops.RoIPointPool3d(512)(points[None], feats[None], boxes[None])

    return _beside_torch(
        "roipoint_pool3d", size, device, call, is_idle, roipoint_pool3d_forward=in_torch
    )


def _sst_pool(size: SceneSize, device: torch.device) -> Contenders:
    (points, boxes), capacity = _scene(*size, device), 100 * size[1]
    before_1_0 = torch.cat([boxes[:, [0, 1, 2, 4, 3, 5]], -boxes[:, 6:] - math.pi / 2], 1)

    def in_torch(*given: Any) -> None:
        places = _places(points, boxes)
        owners, rows = _is_inside(places).nonzero()[:capacity].unbind(1)
        sizes = boxes[owners, 3:6]
        above = places[owners, rows] * sizes
        parts = points[rows], above - sizes / 2, above, sizes - above, above[:, :1] * 0
        for out, values in zip(given[-3:], (rows, owners, torch.cat(parts, 1))):
            out[: len(values)] = values

    def call(pool: Callable[..., None]) -> list[Tensor]:
        rows, owners = torch.full((2, capacity), -1, device=device)
        described = points.new_zeros(capacity, 13)
        pool(before_1_0, points, [0.0] * 3, 512, rows, owners, described)
        is_pair = rows >= 0
        return [rows[is_pair], owners[is_pair], described[is_pair]]

    ours = calls(**{OURS: partial(call, stand_in("dynamic_point_pool_ext").forward)})
    return {**ours, **calls(torch=partial(call, in_torch))} if _fits_torch(size) else ours


def _counts(large: int, *kinds: str) -> dict[str, tuple[int, str]]:
    sizes = {"100": (100, "")}
    for kind in ("", *kinds):
        label = f"{large:,} {kind}".strip()
        sizes.update({label: (large, kind), f"10x {label}": (10 * large, kind)})
    return sizes


_FEW = {"100 in 5": (100, 5, 10)}
_SCENES = {**_FEW, "16,384 in 128": (16384, 128, 40), "10x 16,384 in 128": (163840, 1280, 126)}
# On the same ground, the pairs of a box and a point in it grow a hundredfold.
_CROWDED = {**_SCENES, "same ground": (16384, 128, 40), "10x same ground": (163840, 1280, 40)}
CASES = [
    Case("nms", _counts(4000, "repeats", "lattice"), partial(_suppression, "nms")),
    Case("nms_rotated", _counts(400, "repeats", "lattice"), partial(_suppression, "nms_rotated")),
    Case("soft_nms", _counts(1000), partial(_suppression, "soft_nms")),
    Case("nms_match", _counts(1000), partial(_suppression, "nms_match")),
    Case("box_iou_rotated", {"10": 10, "100": 100, "1,000": 1000}, _overlaps),
    Case("sort_vertices", {"100": 100, "10,000": 10_000}, _corner_order),
    Case("points_in_boxes_cpu", {**_FEW, "120,000 in 30": (120_000, 30, 80)}, _flags),
    Case("points_in_boxes_part", _SCENES, _first_box),
    Case("roiaware_pool3d", _CROWDED, _roi_cells),
    Case("roiaware_pool3d's wrapper alone", _SCENES, partial(_roi_cells, is_idle=True)),
    Case("roipoint_pool3d", _CROWDED, _roi_points),
    Case("roipoint_pool3d's wrapper alone", _SCENES, partial(_roi_points, is_idle=True)),
    Case("dynamic_point_pool", _SCENES, _sst_pool),
]

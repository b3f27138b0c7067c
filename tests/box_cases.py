"""Boxes for the tests, and their overlaps by clipping in float64."""

import cmath
import itertools
import math

import torch

# Against the first: equal, equal when turned, touching along a side and at a corner, nested, nested
# and sharing sides, crossed, without area, and apart.
SPECIAL = torch.tensor(
    [
        [0, 0, 4, 2, 0],
        [0, 0, 4, 2, 0],
        [0, 0, 2, 4, math.pi / 2],
        [0, 0, 4, 2, math.pi],
        [4, 0, 4, 2, 0],
        [4, 2, 4, 2, 0],
        [0.5, 0, 1, 1, 0.7],
        [1, 0.5, 2, 1, 0],
        [0, 0, 4, 2, math.pi / 2],
        [0, 0, 0, 2, 0.3],
        [0, 0, 0, 0, 0],
        [9, 9, 1, 1, 1],
    ]
)


def random_boxes(count, spread=8.0, seed=0):
    values = torch.rand(count, 5, generator=torch.Generator().manual_seed(seed))
    return values * torch.tensor([spread, spread, 4, 4, 14]) + torch.tensor([0, 0, 0.2, 0.2, -7])


def in_3d(boxes):
    """(N, 7), at heights that vary."""
    steps = torch.arange(len(boxes), dtype=boxes.dtype)[:, None]
    return torch.cat([boxes[:, :2], steps % 5 * 0.7, boxes[:, 2:4], 1 + steps % 3, boxes[:, 4:]], 1)


def _corners(x, y, width, height, angle):
    """Anticlockwise, as complex numbers."""
    turn, signs = cmath.rect(1, angle), ((1, 1), (-1, 1), (-1, -1), (1, -1))
    return [complex(x, y) + turn * complex(u * width, v * height) / 2 for u, v in signs]


def _cross(a, b):
    return (a.conjugate() * b).imag


def _sides(polygon):
    return zip(polygon, polygon[1:] + polygon[:1])


def _shared_area(polygon, other):
    for start, end in _sides(other):
        kept = []
        for a, b in _sides(polygon):
            left_a, left_b = _cross(end - start, a - start), _cross(end - start, b - start)
            if left_a >= 0:
                kept.append(a)
            if left_a * left_b < 0:
                kept.append(a + (b - a) * left_a / (left_a - left_b))
        polygon = kept
    return sum(_cross(a - polygon[0], b - polygon[0]) for a, b in _sides(polygon)) / 2


def shared_areas(first, second):
    areas = [
        _shared_area(_corners(*a), _corners(*b))
        if a[2] * a[3] * b[2] * b[3] and math.dist(a[:2], b[:2]) < sum(a[2:4] + b[2:4]) / 2
        else 0
        for a, b in itertools.product(first.tolist(), second.tolist())
    ]
    return torch.tensor(areas, dtype=torch.float64).view(len(first), len(second))


def ious(first, second):
    shared, (a, b) = (
        shared_areas(first, second),
        (x[:, 2].double() * x[:, 3] for x in (first, second)),
    )
    return shared / (a[:, None] + b - shared).clamp(min=1e-30)


def greedy(overlaps, scores, threshold):
    kept = []
    for row in sorted(range(len(scores)), key=lambda row: -scores[row]):
        if not (overlaps[row, kept] > threshold).any():
            kept.append(row)
    return kept


def holds(box, point, margin=0.0):
    x, y, z, length, width, height, yaw = box.tolist()
    offset = complex(point[0] - x, point[1] - y) * complex(math.cos(yaw), -math.sin(yaw))
    in_plane = abs(offset.real) < length / 2 + margin and abs(offset.imag) < width / 2 + margin
    return in_plane and abs(float(point[2]) - z) <= height / 2


def some_boxes(count, dtype=torch.float32):
    boxes = torch.randn(count, 7).to(dtype)
    boxes[:, 3:6] = 1 + 2 * boxes[:, 3:6].abs()
    return boxes

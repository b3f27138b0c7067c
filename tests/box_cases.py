"""Boxes for the tests, and their overlaps by Shapely."""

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


def shared_areas(first, second):
    from shapely import affinity, geometry

    def polygon(x, y, width, height, angle):
        upright = geometry.box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        return affinity.rotate(upright, angle, (x, y), use_radians=True)

    first, second = ([polygon(*row) for row in each.tolist()] for each in (first, second))
    areas = [[a.intersection(b).area if a.area * b.area else 0 for b in second] for a in first]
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

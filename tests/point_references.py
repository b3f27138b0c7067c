"""The point searches by brute force, for one sample, and clouds that are hard on a tree."""

from unittest import mock

import numpy as np
import torch

from mmvoxel.ops import search_kernels


def by_tree(is_wanted=True):
    """A context in which CUDA builds a tree even for a small cloud, or never builds one."""
    most = -1 if is_wanted else np.inf
    return mock.patch.multiple(search_kernels, SCANNED_PAIRS=most, SCANNED_FOR_PICKS=most)


def squared_distances(points, centre):
    """With the two fused steps of the kernels. It is infinite where either is not finite."""
    with np.errstate(all="ignore"):
        x, y, z = (np.float32(points) - np.float32(centre)).astype(np.float64).T
        found = np.float32(z * z + np.float32(x * x + np.float32(y * y)))
    return np.where(np.isnan(found), np.float32(np.inf), found)


def furthest(count, distances_from, is_real, picks, cap):
    order = sorted(np.flatnonzero(is_real), key=lambda i: (f"{i % 1024:010b}"[::-1], i))
    nearest, found = np.full(count, cap, np.float32), []
    for _ in range(picks if order else 0):
        found.append(order[nearest[order].argmax()])
        nearest = np.fmin(nearest, distances_from(found[-1]))
    return padded(found, picks)


def sample(points, picks, cap=np.inf):
    is_real = np.isfinite(points).all(1)
    return furthest(
        len(points), lambda i: squared_distances(points, points[i]), is_real, picks, cap
    )


def padded(values, length, filler=-1):
    return [*values[:length], *[filler] * (length - len(values))]


def nearest(distances, k, stable, cap=np.inf):
    if stable:
        return padded([i for i in distances.argsort(kind="stable")[:k] if distances[i] < cap], k)
    heap, value = [-1] * k, [*distances.tolist(), cap]

    def sink(size, at=0):
        children = range(2 * at + 1, min(2 * at + 3, size))
        child = max(children, key=lambda each: value[heap[each]], default=None)
        if child and value[heap[child]] >= value[heap[at]]:
            heap[at], heap[child] = heap[child], heap[at]
            sink(size, child)

    for row in range(len(distances)):
        if value[row] < value[heap[0]]:
            heap[0] = row
            sink(k)
    for size in range(k - 1, 0, -1):
        heap[0], heap[size] = heap[size], heap[0]
        sink(size)
    return heap


def within(points, centre, region, radius, min_radius=0):
    """All the rows. `region` is 0 for an open ball, 1 for a closed one and 2 for a cube."""
    found, outer = squared_distances(points, centre), np.float32(radius) ** 2
    if region == 2:
        return np.flatnonzero((np.abs(points - centre) <= np.float32(radius)).all(1))
    is_inside = found <= outer if region else found < outer
    return np.flatnonzero(is_inside & ((found >= np.float32(min_radius) ** 2) | (found == 0)))


def cells_of(offsets, reach, grid):
    reach = np.float32(reach)
    x, y, z = ((offsets + reach) / (2 * reach / np.float32(grid))).astype(int).T
    return np.minimum((x * grid[1] + y) * grid[2] + z, np.prod(grid) - 1)


def lattice(*shape, reach=4):
    """Quarters, so that there are ties and no rounding."""
    return torch.randint(-reach, reach + 1, shape) / 4


def hard_cloud(kind, count):
    points = lattice(count, 3, reach=6) if kind == "lattice" else torch.randn(count, 3)
    if kind == "one point":
        points = points[:1].repeat(count, 1)
    if kind == "line":
        points = points[:, :1].sort(0).values * torch.tensor([30, 0, 0])
    if kind == "repeats":
        points = points[torch.randint(count // 2, (count,))]
    if kind == "islands":
        points += torch.randint(3, (count, 1)) ** 2 * torch.tensor([1e3, -1e4, 0])
    if kind == "spoiled":
        values = torch.tensor([np.nan, -np.nan, np.inf, -np.inf, 1e30, -1e6])
        points = torch.where(
            torch.rand(count, 3) < 0.03, values[torch.randint(6, (count, 3))], points
        )
    return points


HARD_CLOUDS = ("normal", "lattice", "one point", "line", "repeats", "islands", "spoiled")

"""Map elements as arrays of vertices, and their geometry."""

from __future__ import annotations

import re
from typing import Mapping, NamedTuple, Sequence

import numpy as np

MAPTR_CLASSES = ("divider", "ped_crossing", "boundary")
DIRECTED_CLASSES = ("centerline",)
AREA_CLASSES = re.compile("cross|zebra", re.IGNORECASE)  # whose rings are clipped as polygons

# Pitch and roll leave some vertices just outside the range that they were extracted for.
RANGE_SLACK = 0.25


class Polylines(NamedTuple):
    """One sample's map."""

    lines: Sequence[np.ndarray]  # each (vertices, 2 or 3), in metres
    labels: np.ndarray  # (lines,) indices into the class list
    scores: np.ndarray | None = None  # for predictions


def label_lines(by_class: Mapping[str, Sequence[np.ndarray]], classes: Sequence[str]) -> Polylines:
    by_label = [by_class.get(name, ()) for name in classes]
    labels = np.repeat(np.arange(len(by_label)), [len(lines) for lines in by_label])
    return Polylines([line for lines in by_label for line in lines], labels)


def is_closed(line: np.ndarray) -> bool:
    return len(line) > 2 and bool((line[0] == line[-1]).all())


def clockwise(line: np.ndarray) -> np.ndarray:
    """A ring as MapTR's nuScenes converter turns it. Any other line stays as it is."""
    x, y = (line[:, :2] - line[0, :2]).T
    is_anticlockwise = is_closed(line) and (x[:-1] * y[1:] - x[1:] * y[:-1]).sum() > 0
    return line[::-1].copy() if is_anticlockwise else line


def with_dims(line: np.ndarray, dims: int) -> np.ndarray:
    """Drops z, or adds a z of 0."""
    return line[:, :dims] if line.shape[1] >= dims else np.pad(line, ((0, 0), (0, 1)))


def _end_to_end(lines: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """All vertices, their places on one axis, and the rows of each line's first and last."""
    vertices = np.concatenate(lines).astype(np.float64)
    last = np.cumsum([len(line) for line in lines]) - 1
    # The lines lie a unit apart, so one interpolation serves them all.
    steps = np.hypot(*np.diff(vertices[:, :2], axis=0).T)
    steps[last[:-1]] = 1
    return vertices, np.append(0, np.cumsum(steps)), np.append(0, last[:-1] + 1), last


def resample(lines: Sequence[np.ndarray], count: int) -> np.ndarray:
    """(lines, count, dims): points at equal steps of xy arc length, both ends included."""
    vertices, along, first, last = _end_to_end(lines)
    wanted = along[first, None] + np.outer(along[last] - along[first], np.linspace(0, 1, count))
    points = np.stack([np.interp(wanted, along, column) for column in vertices.T], axis=-1)
    points[:, 0], points[:, -1] = vertices[first], vertices[last]
    return points


class Segments(NamedTuple):
    """Short parts of lines, in order. A place or a direction is the complex number x + iy."""

    middles: np.ndarray
    steps: np.ndarray  # from each one's start to its end
    heights: np.ndarray
    lines: np.ndarray  # the position of each one's line


def segments(lines: Sequence[np.ndarray], length: float) -> Segments:
    """Cuts each line into equal parts of about that length."""
    vertices, along, first, last = _end_to_end([with_dims(x, 3) for x in lines] or [np.eye(1, 3)])
    counts = np.round((along[last] - along[first]) / length).astype(int)
    owners = np.repeat(np.arange(len(counts)), counts)
    sizes = (along[last] - along[first])[owners] / counts[owners]
    starts = along[first][owners] + sizes * (np.arange(len(owners)) - owners.searchsorted(owners))
    start, end = np.interp([starts, starts + sizes], along, vertices @ [1, 1j, 0])
    heights = np.interp(starts + sizes / 2, along, vertices[:, 2])
    return Segments((start + end) / 2, end - start, heights, owners)


def transform(points: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Applies a 4 x 4 pose to (N, 3) points, or its planar part to (N, 2)."""
    dims = points.shape[1]
    # Not a matrix product, whose rounding may differ between rows and so open a ring.
    return (points[:, None] * pose[:dims, :dims]).sum(2) + pose[:dims, 3]


def clip(line: np.ndarray, low: np.ndarray, high: np.ndarray) -> list[np.ndarray]:
    """The pieces of a line inside an xy box, in the line's own direction."""
    if ((line[:, :2] >= low - RANGE_SLACK) & (line[:, :2] <= high + RANGE_SLACK)).all():
        return [line]
    starts, steps = line[:-1], np.diff(line, axis=0)
    safe_steps = np.where(steps[:, :2] == 0, 1e-30, steps[:, :2])
    crossings = np.sort([(edge - starts[:, :2]) / safe_steps for edge in (low, high)], axis=0)
    enter, leave = crossings[0].max(1).clip(min=0), crossings[1].min(1).clip(max=1)
    kept = np.flatnonzero(enter < leave)
    pieces: list[list[np.ndarray]] = []
    for previous, at in zip([-2, *kept], kept):
        if previous != at - 1 or enter[at] > 0 or leave[previous] < 1:
            pieces.append([starts[at] + enter[at] * steps[at]])
        pieces[-1].append(line[at + 1] if leave[at] == 1 else starts[at] + leave[at] * steps[at])
    if len(pieces) > 1 and is_closed(line) and (pieces[-1][-1] == pieces[0][0]).all():
        pieces[0] = pieces.pop() + pieces[0][1:]
    return [np.array(piece) for piece in pieces]


def _clip_area(line: np.ndarray, low: np.ndarray, high: np.ndarray) -> list[np.ndarray]:
    """`clip`, but a ring stays closed, along the box's edge."""
    pieces = clip(line, low, high)
    if not (pieces and is_closed(line) and len(line) > 3) or pieces[0] is line:
        return pieces
    from shapely.geometry import Polygon, box  # here, so that registering needs no extra

    area = Polygon(line[:, :2])
    if not area.is_valid:
        return pieces
    inside = area.intersection(box(*low, *high))
    rings = []
    for part in (each for each in getattr(inside, "geoms", [inside]) if each.area):
        ring = np.array(part.exterior.coords)
        ring = ring[:: 1 if part.exterior.is_ccw == area.exterior.is_ccw else -1]
        known = np.concatenate(pieces)  # for each vertex's z
        nearest = np.linalg.norm(ring[:, None] - known[:, :2], axis=2).argmin(1)
        rings.append(np.hstack([ring, known[nearest, 2:]]))
    return rings


def clip_all(
    polylines: Polylines, point_cloud_range: Sequence[float], classes: Sequence[str]
) -> Polylines:
    low, high = np.array(point_cloud_range[:2]), np.array(point_cloud_range[3:5])
    pieces = [
        (_clip_area if AREA_CLASSES.search(classes[label]) else clip)(line, low, high)
        for line, label in zip(polylines.lines, polylines.labels)
    ]
    labels = np.repeat(polylines.labels, np.array([len(each) for each in pieces], dtype=np.int64))
    return Polylines([piece for each in pieces for piece in each], labels)

"""Shapely steps that the map extractors share. They run on Shapely 1.8 and 2."""

from __future__ import annotations

from typing import Iterable, Sequence

import numpy as np
from shapely.geometry import LinearRing, LineString, MultiLineString, Polygon, box
from shapely.geometry.base import BaseGeometry
from shapely.ops import linemerge, unary_union

from .polylines import transform

# Clipping a polygon makes edges along the patch. A box this much smaller leaves them out.
EDGE_MARGIN = 0.2


def parts(geometry: BaseGeometry, kind: str) -> list[BaseGeometry]:
    """The non-empty "LineString" or "Polygon" parts of any geometry."""
    if hasattr(geometry, "geoms"):
        return [part for each in geometry.geoms for part in parts(each, kind)]
    return [geometry] if geometry.geom_type == kind and not geometry.is_empty else []


def vertices(line: LineString) -> np.ndarray:
    return np.array(line.coords)


def range_box(map_range: Sequence[float], grow: float = 0.0) -> Polygon:
    x_min, y_min, x_max, y_max = map_range
    return box(x_min - grow, y_min - grow, x_max + grow, y_max + grow)


def planar(pose: np.ndarray) -> np.ndarray:
    """The pose with only its xy position and its yaw."""
    yaw = np.arctan2(pose[1, 0], pose[0, 0])
    flat = np.eye(4)
    flat[:2, :2] = [[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]]
    flat[:2, 3] = pose[:2, 3]
    return flat


class Patch:
    """The map range as it lies in the world. Its methods return shapes in the local frame."""

    def __init__(self, pose: np.ndarray, map_range: Sequence[float]) -> None:
        self.area = Polygon(transform(vertices(range_box(map_range).exterior), planar(pose)))
        self._to_local = np.linalg.inv(pose)

    def _local(self, line: LineString) -> np.ndarray:
        return transform(vertices(line), self._to_local)

    def _clip(self, shapes: Iterable[BaseGeometry], kind: str) -> list[BaseGeometry]:
        meeting = (shape for shape in shapes if shape.intersects(self.area))
        return [part for shape in meeting for part in parts(shape.intersection(self.area), kind)]

    def lines(self, lines: Iterable[LineString]) -> list[np.ndarray]:
        return [self._local(piece) for piece in self._clip(lines, "LineString")]

    def polygons(self, polygons: Iterable[Polygon]) -> list[Polygon]:
        moved = (
            Polygon(self._local(piece.exterior), [self._local(hole) for hole in piece.interiors])
            for piece in self._clip(polygons, "Polygon")
        )
        return [polygon for polygon in moved if polygon.is_valid]


class ShapeSet:
    """A city's shapes. Shapely's own tree answers differently in 1.8 and 2."""

    def __init__(self, shapes: Iterable[BaseGeometry]) -> None:
        self._shapes = [shape for shape in shapes if not shape.is_empty]
        self._bounds = np.array([shape.bounds for shape in self._shapes]).reshape(-1, 4)

    def near(self, patch: Patch) -> list[BaseGeometry]:
        """Those whose bounding box meets the patch's, in their order."""
        box = np.array(patch.area.bounds)
        meets = (self._bounds[:, :2] <= box[2:]) & (self._bounds[:, 2:] >= box[:2])
        return [self._shapes[at] for at in np.flatnonzero(meets.all(1))]


def ring_pieces(ring: LinearRing, counter_clockwise: bool, area: Polygon) -> list[np.ndarray]:
    """The ring in the given direction, cut to the area, with pieces that touch joined."""
    line = LineString(vertices(ring)[:: 1 if ring.is_ccw == counter_clockwise else -1])
    pieces = parts(line.intersection(area), "LineString")
    if len(pieces) > 1:
        pieces = parts(linemerge(MultiLineString(pieces)), "LineString")
    return [vertices(piece) for piece in pieces]


def outline(polygons: Sequence[Polygon], area: Polygon) -> list[np.ndarray]:
    """The edges of the union within the area: exteriors clockwise, then holes the other way."""
    union = parts(unary_union(polygons), "Polygon")
    rings = [(polygon.exterior, False) for polygon in union]
    rings += [(hole, True) for polygon in union for hole in polygon.interiors]
    return [piece for ring, direction in rings for piece in ring_pieces(ring, direction, area)]

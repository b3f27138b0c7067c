"""MapTRv2's three classes, from an Argoverse 2 vector map."""

from __future__ import annotations

import itertools
from typing import Any, Iterable, Mapping, Sequence

import networkx as nx
import numpy as np
from shapely.geometry import LineString, MultiLineString, Polygon
from shapely.ops import linemerge

from ...shapes import EDGE_MARGIN, Patch, outline, parts, range_box, ring_pieces, vertices

SIMPLIFY_TOLERANCE = 0.2
UNPAINTED = ("NONE", "UNKNOWN")
Lanes = Mapping[int, Mapping[str, Any]]


def _xyz(points: Iterable[Mapping[str, float]]) -> np.ndarray:
    return np.array([[point["x"], point["y"], point["z"]] for point in points], dtype=np.float64)


def _valid(corners: Iterable[Any]) -> list[Polygon]:
    return [polygon for polygon in map(Polygon, map(_xyz, corners)) if polygon.is_valid]


def _nodes(lane: Mapping[str, Any], side: str) -> list[tuple[float, ...]]:
    """Rounded, so that lanes which meet share a vertex."""
    return [tuple(point) for point in _xyz(lane[f"{side}_lane_boundary"]).round(3).tolist()]


class LogMap:
    """One log's map. `dividers` is "maptr" or "paint"; docs/data.md has the difference."""

    def __init__(self, archive: Mapping[str, Any], dividers: str) -> None:
        self.find_dividers = _between_neighbours if dividers == "maptr" else _along_paint
        self.drivable = _valid(area["area_boundary"] for area in archive["drivable_areas"].values())
        self.crossings = _valid(
            [*crossing["edge1"], *crossing["edge2"][::-1]]
            for crossing in archive["pedestrian_crossings"].values()
        )
        self.lanes = [
            (lane, polygon)
            for lane in archive["lane_segments"].values()
            if not lane["is_intersection"]
            for polygon in _valid([lane["right_lane_boundary"] + lane["left_lane_boundary"][::-1]])
        ]

    def polylines(
        self, pose: np.ndarray, map_range: Sequence[float]
    ) -> dict[str, list[np.ndarray]]:
        patch, inner = Patch(pose, map_range), range_box(map_range, -EDGE_MARGIN)
        lanes = {lane["id"]: lane for lane, area in self.lanes if area.intersects(patch.area)}
        dividers = [line.simplify(SIMPLIFY_TOLERANCE) for line in self.find_dividers(lanes)]
        crossings = (
            ring_pieces(polygon.exterior, True, inner)
            for polygon in _merge_parallel(patch.polygons(self.crossings))
        )
        return {
            "divider": _without_repeats(patch.lines(dividers)),
            "ped_crossing": [np.concatenate(pieces) for pieces in crossings if pieces],
            "boundary": outline(patch.polygons(self.drivable), inner),
        }


def _between_neighbours(lanes: Lanes) -> list[LineString]:
    """The boundaries between neighbouring lanes, each taken from one of its two sides."""
    left = {key: lane for key, lane in lanes.items() if lane["left_neighbor_id"] is not None}
    right = {key: lane for key, lane in lanes.items() if lane["right_neighbor_id"] is not None}
    for lane in left.values():
        right.pop(lane["left_neighbor_id"], None)
    for lane in right.values():
        left.pop(lane["right_neighbor_id"], None)
    return _chain(left, "left") + _chain(right, "right")


def _chain(lanes: Lanes, side: str) -> list[LineString]:
    """Every path along this side's boundaries, from where none leads in to where none leads on."""
    nodes = {key: _nodes(lane, side) for key, lane in lanes.items()}
    graph = nx.DiGraph()
    for key, lane in lanes.items():
        nx.add_path(graph, nodes[key])
        joints = [(before, key) for before in lane["predecessors"] if before in lanes]
        joints += [(key, after) for after in lane["successors"] if after in lanes]
        graph.add_edges_from((nodes[before][-1], nodes[after][0]) for before, after in joints)
    starts = [node for node, degree in graph.in_degree() if degree == 0]
    ends = [node for node, degree in graph.out_degree() if degree == 0]
    paths = (nx.all_simple_paths(graph, start, ends) for start in starts if ends)
    return [LineString(path) for path in itertools.chain.from_iterable(paths)]


def _along_paint(lanes: Lanes) -> list[LineString]:
    painted = (
        _nodes(lane, side)
        for lane, side in itertools.product(lanes.values(), ("left", "right"))
        if lane[f"{side}_lane_mark_type"] not in UNPAINTED
    )
    distinct = sorted({tuple(min(line, line[::-1])) for line in painted})
    return parts(linemerge(MultiLineString(distinct)), "LineString") if distinct else []


def _without_repeats(lines: Sequence[np.ndarray]) -> list[np.ndarray]:
    kept: list[tuple[np.ndarray, Polygon]] = []
    for line in lines:
        band = LineString(line).buffer(1, cap_style=2, join_style=2)
        if all(band.intersection(other).area < 0.9 * band.union(other).area for _, other in kept):
            kept.append((line, band))
    return [line for line, _ in kept]


def _direction(polygon: Polygon) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):  # GEOS sets these flags on upright sides
        corners = vertices(polygon.minimum_rotated_rectangle.exterior)[:3, :2]
    side = max(np.diff(corners, axis=0), key=lambda step: float(np.hypot(*step)))
    return side / np.hypot(*side)


def _merge_parallel(crossings: Sequence[Polygon]) -> list[Polygon]:
    """Joins the parts of one crossing, but not the crossings that meet at a corner."""
    waiting = [(polygon, _direction(polygon)) for polygon in crossings]
    merged = []
    while waiting:
        (first, direction), *others = waiting
        union, waiting = first, []
        for other, other_direction in others:
            is_parallel = 1 - abs(direction @ other_direction) < 0.01
            if is_parallel and first.envelope.intersects(other.envelope):
                union = union.union(other)
            else:
                waiting.append((other, other_direction))
        merged += parts(union, "Polygon")
    return merged

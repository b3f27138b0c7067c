"""One map of a whole area, in metres, from which each frame's polylines are cut."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple, Sequence

import numpy as np
from scipy.spatial import cKDTree
from shapely.geometry import LineString, MultiPoint

from ....errors import InputError, blaming
from ....io.lanelet2 import read_lanelet2
from ....io.map_files import MapFile, read_polylines
from ....io.projection import Projection, are_degrees, in_degrees_from
from ...polylines import DIRECTED_CLASSES, Polylines, clip_all, transform
from ...shapes import Patch, ShapeSet, planar, vertices
from ...trajectory import travel_direction
from .class_choice import ByClass, ClassChoice
from .joining import join_pieces

FARTHEST_STEP = 20_000  # in metres, between two vertices of a line
OTHER_DATUM = 10.0  # in metres, between the heights of the poses and of the lines beside them
PAST_THE_END = 3.0  # in metres: so far beyond the lines, a frame still counts as among them


class WorldMap(NamedTuple):
    by_class: ByClass
    drawn: list[np.ndarray]  # the lines of every class, which show the area that was labelled


def _projected(lines: list[np.ndarray], projection: Projection) -> list[np.ndarray]:
    if not lines:
        return []
    xy = projection.to_metres(np.concatenate([line[:, :2] for line in lines]))
    parts = np.split(xy, np.cumsum([len(line) for line in lines])[:-1])
    return [np.hstack([part, line[:, 2:]]) for part, line in zip(parts, lines)]


def _refuse_strays(lines: list[np.ndarray], found: MapFile, longest_step: float) -> None:
    """A vertex with no position is often saved as (0, 0), and would draw a line towards there."""
    for xy in (line[:, :2] for line in lines):
        is_long = np.hypot(*np.diff(xy, axis=0).T) > longest_step
        if is_long.any():
            at = is_long.argmax()
            middle = np.median(np.concatenate([line[:, :2] for line in lines]), axis=0)
            x, y = max(xy[at : at + 2].tolist(), key=lambda each: np.hypot(*each - middle))
            name = f"node {found.nodes[x, y]}" if (x, y) in found.nodes else "the vertex"
            raise InputError(
                f"{name} at ({x:.10g}, {y:.10g}) is over {FARTHEST_STEP // 1000} km from the next "
                "on its line; move it, or remove it"
            )


def open_map(path: Path, can_project: bool = True) -> MapFile:
    """In degrees if it has nothing else, or if it `can_project` and has a place on the Earth."""
    is_osm = path.suffix.lower() == ".osm"
    try:
        found = read_lanelet2(path, can_project) if is_osm else read_polylines(path)
    except InputError:
        if path.suffix.lower() in (".osm", ".geojson", ".json"):
            raise
        raise InputError(
            f"{path} is not a map that mmvoxel reads: GeoJSON, or Lanelet2 in a file named .osm. "
            "QGIS and ogr2ogr convert most others to GeoJSON."
        ) from None
    lines = [line for feature in found.features for line in feature.lines]
    in_degrees = are_degrees(lines) if found.in_degrees is None else found.in_degrees
    if can_project and found.crs and not in_degrees:
        in_degrees = in_degrees_from(found.crs, lines)
    found.in_degrees = in_degrees
    return found


def read_map(path: Path, choice: ClassChoice, projection: Projection, geographic: bool) -> WorldMap:
    """`geographic` says that the poses are latitudes and longitudes."""
    can_project = projection.is_given or geographic
    found = open_map(path, can_project)
    lines, in_degrees = [x for feature in found.features for x in feature.lines], found.in_degrees
    if in_degrees and lines and not can_project:
        raise InputError(
            f"{path} is in degrees, around latitude {lines[0][0, 1]:.6f} and longitude "
            f"{lines[0][0, 0]:.6f}. Say how the poses' metres relate to them: --origin LATITUDE "
            "LONGITUDE for east and north of a point, or --projection, as in EPSG:32632"
        )
    if geographic and not (in_degrees or projection.is_given):
        raise InputError(
            f"{path} is in metres, and the poses in degrees; give its --projection or --origin"
        )
    by_class = choice.sort(found, path)
    longest_step = FARTHEST_STEP / (111_000 if in_degrees else 1)
    with blaming(path):
        for name, own in by_class.items():
            _refuse_strays(own, found, longest_step)
            in_metres = _projected(own, projection) if in_degrees else own
            by_class[name] = join_pieces(in_metres, name in DIRECTED_CLASSES)
        drawn = [
            x[:, :2] for x in lines if np.hypot(*np.diff(x[:, :2], axis=0).T).max() <= longest_step
        ]
        return WorldMap(by_class, _projected(drawn, projection) if in_degrees else drawn)


def are_labelled(
    drawn: list[np.ndarray], poses: np.ndarray, map_range: Sequence[float]
) -> np.ndarray:
    """For each pose, whether it has a line in range, and is not before or past all the lines."""
    shapes = ShapeSet(map(LineString, drawn))
    patches = (Patch(pose, map_range) for pose in poses)
    has_line = np.array([any(map(x.area.intersects, shapes.near(x))) for x in patches])
    ahead = travel_direction(poses)
    if ahead is None or not has_line.any():
        return has_line
    outline = MultiPoint(np.concatenate(drawn)).convex_hull.buffer(PAST_THE_END)
    corners, headings = vertices(outline.exterior), poses[:, :2, :3] @ ahead
    reaches = headings @ corners.T - (headings * poses[:, :2, 3]).sum(1, keepdims=True)
    return has_line & (reaches.min(1) <= 0) & (reaches.max(1) >= 0)


def _height_offset(by_class: ByClass, poses: np.ndarray) -> float:
    raised = [line for lines in by_class.values() for line in lines if line.shape[1] == 3]
    if not raised:
        return 0.0
    points = np.concatenate(raised)
    _, nearest = cKDTree(points[:, :2]).query(poses[:, :2, 3])
    return float(np.median(points[nearest, 2] - poses[:, 2, 3]))


def _cut(
    name: str, shapes: ShapeSet, pose: np.ndarray, map_range: Sequence[float]
) -> list[np.ndarray]:
    lines = [np.array(line.coords) for line in shapes.near(Patch(pose, map_range))]
    to_frame = {2: np.linalg.inv(planar(pose)), 3: np.linalg.inv(pose)}
    moved = [transform(line, to_frame[line.shape[1]]) for line in lines]
    box = [*map_range[:2], 0, *map_range[2:], 0]
    return list(clip_all(Polylines(moved, np.zeros(len(moved), int)), box, [name]).lines)


def cut_map(by_class: ByClass, poses: np.ndarray, map_range: Sequence[float]) -> list[ByClass]:
    """The polylines around each of the (N, 4, 4) poses, in its own frame."""
    offset, dims = _height_offset(by_class, poses), 3
    if abs(offset) > OTHER_DATUM:  # a tilt would then shift every line sideways
        print(f"The map's heights are {offset:+,.0f} m from the poses', so its z is left out")
        dims = 2
    shapes = {
        name: ShapeSet(LineString(line[:, :dims]) for line in lines)
        for name, lines in by_class.items()
    }
    return [{name: _cut(name, shapes[name], pose, map_range) for name in shapes} for pose in poses]

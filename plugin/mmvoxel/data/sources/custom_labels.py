"""The polylines and poses that users supply. docs/own-data.md has their formats."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, Dict, Iterator, List, Sequence

import numpy as np

from ..files import read_json
from ..formats.columns import find_column
from ..index import Sweep, as_polyline, as_pose, check_class
from ..tables import TextTable
from .poses import make_pose

ByClass = Dict[str, List[np.ndarray]]

CLASS_PROPERTIES = ("class", "label", "category", "type")
NAME_COLUMNS = ("name", "file", "filename", "frame")
QUATERNION = ("qw", "qx", "qy", "qz")
# How deep in `coordinates` a geometry's lines lie.
LINE_DEPTHS = {"LineString": 0, "MultiLineString": 1, "Polygon": 1, "MultiPolygon": 2}


def _lines_of(geometry: Any) -> list[Any]:
    if geometry["type"] == "GeometryCollection":
        return [line for each in geometry["geometries"] for line in _lines_of(each)]
    if geometry["type"] not in LINE_DEPTHS:
        raise ValueError(f"a {geometry['type']} is not a line or a polygon; remove it")
    lines = [geometry["coordinates"]]
    for _ in range(LINE_DEPTHS[geometry["type"]]):
        lines = [line for group in lines for line in group]
    return lines


def _class_of(feature: Any) -> str:
    properties = {key.lower(): value for key, value in (feature.get("properties") or {}).items()}
    for key in CLASS_PROPERTIES:
        if properties.get(key) is not None:
            return str(properties[key])
    raise ValueError("it has no class; give it a property named 'class'")


def read_polylines(path: Path, classes: Sequence[str] | None) -> ByClass:
    """From GeoJSON, or from an object of class names and lists of lines."""
    found: ByClass = {}
    document, place = read_json(path), ""
    try:
        is_geojson = document.get("type") == "FeatureCollection"
        for number, entry in enumerate(document["features"] if is_geojson else document):
            place = f", feature {number}" if is_geojson else f", {entry!r}"
            name = _class_of(entry) if is_geojson else entry
            if classes:
                check_class(name, classes)
            lines = _lines_of(entry["geometry"]) if is_geojson else document[entry]
            found.setdefault(name, []).extend(as_polyline(line, "polyline") for line in lines)
    except ValueError as error:
        raise ValueError(f"{path}{place}: {error}") from None
    except (AttributeError, KeyError, TypeError):
        raise ValueError(
            f'{path}{place}: expected GeoJSON features, or {{"class": [[[x, y], ...], ...]}}'
        ) from None
    return found


def _table_pose(values: dict[str, float]) -> np.ndarray:
    if not all(map(math.isfinite, values.values())):
        raise ValueError(f"the pose {values} is not finite")
    half_yaw = values.get("yaw", 0) / 2
    quaternion = [values[name] for name in QUATERNION if name in values]
    quaternion = quaternion or [math.cos(half_yaw), 0, 0, math.sin(half_yaw)]
    if abs(np.linalg.norm(quaternion) - 1) > 0.01:
        raise ValueError(f"the quaternion {quaternion} does not have length 1")
    if abs(half_yaw) > 2 * math.pi:
        raise ValueError(f"the yaw is {values['yaw']:g}, but it must be in radians")
    return make_pose(quaternion, [values.get(axis, 0.0) for axis in "xyz"])


def _poses_of_table(path: Path) -> Iterator[Sweep]:
    table = TextTable(path)
    wanted = (*NAME_COLUMNS, "x", "y", "z", "yaw", "timestamp", *QUATERNION)
    found = {name: find_column(name, table.names or []) for name in wanted}
    columns = {name: at for name, at in found.items() if at is not None}
    name_at = [columns.pop(name) for name in NAME_COLUMNS if name in columns]
    turn = {"yaw"} if columns.keys().isdisjoint(QUATERNION) else set(QUATERNION)
    if not name_at or not {"x", "y", *turn} <= columns.keys():
        raise ValueError(
            f"the header is {table.names}, but it needs name, x, y, and yaw or qw, qx, qy, qz"
        )
    for line, cells in table.rows():
        values = {name: table.number(cells[at], line) for name, at in columns.items()}
        try:
            pose = _table_pose(values)
            seconds = values.get("timestamp", 0)
            if abs(seconds) > 1e10:
                raise ValueError(f"the timestamp is {seconds:g}, but it must be in seconds")
        except ValueError as error:
            raise ValueError(f"line {line}: {error}") from None
        yield Sweep(cells[name_at[0]], round(seconds * 1e9), pose)


def _poses_of_json(document: Any) -> Iterator[Sweep]:
    if not isinstance(document, dict):
        raise ValueError("expected an object of frame names and 4 x 4 matrices")
    for name, matrix in document.items():
        pose = as_pose(matrix)
        if not np.allclose(pose[:3, :3] @ pose[:3, :3].T, np.eye(3), atol=0.01):
            raise ValueError(f"the pose of {name!r} is not a rotation and a translation")
        if np.any(np.array(matrix)[3:, :3]):
            raise ValueError(f"the pose of {name!r} is transposed; its last row must be 0 0 0 1")
        yield Sweep(name, pose=pose)


def read_poses(path: Path) -> dict[str, Sweep]:
    """By the name that the file gives each frame."""
    poses: dict[str, Sweep] = {}
    sweeps = _poses_of_json(read_json(path)) if path.suffix == ".json" else _poses_of_table(path)
    try:
        for sweep in sweeps:
            if poses.setdefault(sweep.points, sweep) is not sweep:
                raise ValueError(f"{sweep.points!r} has two poses")
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return poses

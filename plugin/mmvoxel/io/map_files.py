"""The polylines that users supply. docs/own-data.md has their formats."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Dict, List, Sequence

import numpy as np

from ..errors import InputError
from .files import read_json
from .geometry import as_polyline, check_class

ByClass = Dict[str, List[np.ndarray]]

CLASS_PROPERTIES = ("class", "label", "category", "type")
# How deep in `coordinates` a geometry's lines lie.
LINE_DEPTHS = {"LineString": 0, "MultiLineString": 1, "Polygon": 1, "MultiPolygon": 2}


def _lines_of(geometry: Any) -> list[Any]:
    if geometry["type"] == "GeometryCollection":
        return [line for each in geometry["geometries"] for line in _lines_of(each)]
    if geometry["type"] not in LINE_DEPTHS:
        raise InputError(f"a {geometry['type']} is not a line or a polygon; remove it")
    lines = [geometry["coordinates"]]
    for _ in range(LINE_DEPTHS[geometry["type"]]):
        lines = [line for group in lines for line in group]
    return lines


def _class_of(feature: Any) -> str:
    properties = {key.lower(): value for key, value in (feature.get("properties") or {}).items()}
    for key in CLASS_PROPERTIES:
        if properties.get(key) is not None:
            return str(properties[key])
    raise InputError("it has no class; give it a property named 'class'")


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
        raise InputError(f"{path}{place}: {error}") from None
    except (AttributeError, KeyError, TypeError):
        raise InputError(
            f'{path}{place}: expected GeoJSON features, or {{"class": [[[x, y], ...], ...]}}'
        ) from None
    return found

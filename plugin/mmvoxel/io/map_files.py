"""The polylines that users supply. docs/own-data.md has their formats."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Collection, Mapping, NamedTuple

import numpy as np

from ..errors import InputError
from ..settings import value_at
from .files import read_json
from .geometry import as_polyline

CLASS_PROPERTIES = ("class", "label", "category", "type")
# How deep in `coordinates` a geometry's lines lie.
LINE_DEPTHS = {"LineString": 0, "MultiLineString": 1, "Polygon": 1, "MultiPolygon": 2}


class Feature(NamedTuple):
    name: str | None  # its class in the file
    tags: Mapping[str, str]  # by lower-case key
    lines: list[np.ndarray]
    roles: Collection[str] = ()  # that it has in Lanelet2's relations


@dataclass
class MapFile:
    features: list[Feature] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # what is no line, by its kind
    in_degrees: bool | None = None  # None if the format does not say
    crs: str | None = None  # as QGIS names a layer's in GeoJSON
    nodes: dict[tuple[float, float], str] = field(default_factory=dict)  # their ids, by position


def _lines_of(geometry: Mapping[str, Any] | None, skipped: Counter[str]) -> list[Any]:
    if not geometry:
        skipped["without geometry"] += 1
        return []
    kind = geometry["type"]
    if kind == "GeometryCollection":
        return [line for each in geometry["geometries"] for line in _lines_of(each, skipped)]
    if kind in ("Point", "MultiPoint"):
        skipped[kind] += 1
        return []
    if kind not in LINE_DEPTHS:
        raise InputError(f"{kind!r} is not a geometry of GeoJSON")
    lines = [geometry["coordinates"]]
    for _ in range(LINE_DEPTHS[kind]):
        lines = [line for group in lines for line in group]
    return lines


def _as_tag(value: object) -> str:
    """A table's column of whole numbers is saved as 1.0 once it has an empty cell."""
    is_whole = isinstance(value, float) and value.is_integer()
    return (f"{value:.0f}" if is_whole else str(value)).strip()


def _feature(entry: Mapping[str, Any], skipped: Counter[str]) -> Feature:
    properties = (entry.get("properties") or {}).items()
    tags = {key.lower(): _as_tag(value) for key, value in properties if value is not None}
    name = next((tags[key] for key in CLASS_PROPERTIES if tags.get(key)), None)
    lines = _lines_of(entry["geometry"], skipped)
    return Feature(name, tags, [as_polyline(line, "polyline") for line in lines])


def read_polylines(path: Path) -> MapFile:
    """From GeoJSON, or from an object of class names and lists of lines."""
    found, document, place = MapFile(), read_json(path), ""
    try:
        if document.get("type") in ("FeatureCollection", "Feature"):
            is_lone = document["type"] == "Feature"
            crs = document.get("crs")
            found.crs = value_at(crs, "properties.name") if isinstance(crs, dict) else crs
            if str(found.crs).startswith("LOCAL_CS"):  # as in what `predict` writes
                found.in_degrees = False
            for number, entry in enumerate([document] if is_lone else document["features"]):
                place = f", feature {number}"
                feature = _feature(entry, found.skipped)
                if feature.lines:
                    found.features.append(feature)
        elif isinstance(document.get("type"), str):
            raise InputError(f"it is a lone {document['type']}; make it a Feature with a class")
        else:
            for name, lines in document.items():
                place = f", {name!r}"
                found.features.append(
                    Feature(name, {}, [as_polyline(x, "polyline") for x in lines])
                )
    except ValueError as error:
        raise InputError(f"{path}{place}: {error}") from None
    except (AttributeError, KeyError, TypeError):
        raise InputError(
            f'{path}{place}: expected GeoJSON features, or {{"class": [[[x, y], ...], ...]}}'
        ) from None
    return found

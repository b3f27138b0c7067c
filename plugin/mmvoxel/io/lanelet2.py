"""Lanelet2 maps, in OSM's XML: each way as a line, and each crosswalk as its outline."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterable
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from ..errors import InputError
from .files import check_file
from .geometry import as_polyline
from .map_files import Feature, MapFile

OWN_CLASS = "mmvoxel:class"  # the tag that keeps a line's class beside Lanelet2's type
NO_PLACE = "mmvoxel_has_no_place"  # marks a map whose degrees only give its shape


def _tags(element: Element) -> dict[str, str]:
    return {tag.get("k", "").lower(): tag.get("v", "") for tag in element.iterfind("tag")}


def _elements(document: Element, kind: str) -> dict[str, Element]:
    """JOSM keeps what was deleted, with a mark."""
    return {x.get("id", ""): x for x in document.iterfind(kind) if x.get("action") != "delete"}


def _places(nodes: dict[str, Element], in_degrees: bool) -> dict[str, list[Any]]:
    """Lanelet2 leaves out a height of 0. A map with no height at all has no z."""
    tags = {name: _tags(node) for name, node in nodes.items()}
    dims = 3 if any("ele" in each for each in tags.values()) else 2

    def place(name: str) -> list[Any]:
        source, keys = (nodes[name], "lon lat") if in_degrees else (tags[name], "local_x local_y")
        return [*map(source.get, keys.split()), tags[name].get("ele", 0)][:dims]

    return {name: place(name) for name in nodes}


def _roles(relations: Iterable[Element]) -> dict[str, list[str]]:
    """By way. A lanelet's bound is also "shared" with another, or else "outer"."""
    roles: dict[str, list[str]] = {}
    for member in (x for each in relations for x in each.iterfind("member")):
        if member.get("type", "way") == "way" and member.get("role"):
            roles.setdefault(member.get("ref", ""), []).append(member.attrib["role"])
    for own in roles.values():
        sides = own.count("left") + own.count("right")
        if sides:
            own.insert(0, "shared" if sides > 1 else "outer")
    return roles


def _outline(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The two sides of a lanelet may be drawn in either direction."""
    ends = left[[0, -1], :2]
    alike, opposed = (np.hypot(*(ends - right[at, :2]).T).sum() for at in ([0, -1], [-1, 0]))
    return np.concatenate([left, right[::-1] if alike < opposed else right, left[:1]])


def _read(document: Element, prefer_degrees: bool) -> MapFile:
    nodes = _elements(document, "node")
    # Autoware's maps hold the metres that its poses are in, and may have no degrees.
    has_metres = all({"local_x", "local_y"} <= _tags(node).keys() for node in nodes.values())
    has_degrees = all(node.get("lat") and node.get("lon") for node in nodes.values())
    has_degrees &= document.find(f"MetaInfo[@{NO_PLACE}]") is None
    found = MapFile(in_degrees=not has_metres or (prefer_degrees and has_degrees))
    places, lines = _places(nodes, bool(found.in_degrees)), {}
    relations = _elements(document, "relation").values()
    roles = _roles(relations)
    for name, way in _elements(document, "way").items():
        stops, tags = [each.get("ref", "") for each in way.iterfind("nd")], _tags(way)
        for stop in stops:
            if stop not in places:
                raise InputError(f"way {name} has the node {stop}, which the file lacks")
        if len(stops) < 2:
            found.skipped["way of one node"] += 1
            continue
        if tags.get("area") in ("yes", "true") and stops[0] != stops[-1]:
            stops.append(stops[0])
        lines[name] = as_polyline([places[stop] for stop in stops], f"way {name},")
        found.nodes.update(zip(map(tuple, lines[name][:, :2].tolist()), stops))
        own = roles.get(name, [])
        kind = tags.get("type") or (f"role:{own[0]}" if own else None)
        if tags.get(OWN_CLASS) != "":  # or else it is only a side of an outline
            found.features.append(Feature(tags.get(OWN_CLASS, kind), tags, [lines[name]], own))
    for relation in relations:
        tags = _tags(relation)
        sides = {x.get("role"): lines.get(x.get("ref", "")) for x in relation.iterfind("member")}
        if (tags.get("type"), tags.get("subtype")) == ("lanelet", "crosswalk"):
            left, right = sides.get("left"), sides.get("right")
            if left is None or right is None:
                found.skipped["crosswalk without two sides"] += 1
            else:
                kind = tags.get(OWN_CLASS, "crosswalk")
                found.features.append(Feature(kind, tags, [_outline(left, right)]))
    return found


def read_lanelet2(path: Path, prefer_degrees: bool) -> MapFile:
    check_file(path)
    try:
        document = ElementTree.parse(path).getroot()
        if document.tag != "osm":
            raise InputError(f"it starts with <{document.tag}>, but a Lanelet2 map with <osm>")
        return _read(document, prefer_degrees)
    except (ElementTree.ParseError, LookupError) as error:
        raise InputError(f"{path} is not valid XML: {error}") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None

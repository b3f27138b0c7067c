"""Writes a fused map, as GeoJSON or as Lanelet2 for Autoware, and its picture."""

from __future__ import annotations

import re
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import yaml
from matplotlib.figure import Figure

from ..data.datasets.custom.class_choice import ByClass
from ..data.polylines import AREA_CLASSES, clockwise, is_closed, resample
from ..diagnostics.pictures import COLOURS, SOFTWARE, check_picture_path
from ..errors import InputError
from ..io.files import check_replaceable, replacing, replacing_together
from ..io.lanelet2 import NO_PLACE, OWN_CLASS
from ..io.projection import Projection
from .world_lines import writing_features

GEOJSON_START = '{"type": "FeatureCollection", "name": "mmvoxel map", '
STARTS = {".geojson": GEOJSON_START, ".osm": '<osm generator="mmvoxel"', ".yaml": "# By mmvoxel\n"}
# Lanelet2's types, by the first pattern that is in a class's name. Others keep their names.
TYPES = dict(stop_line="stop", curbstone="kerb|curb", road_border="bound", line_thin="divid|lane")
CROSSWALK = dict(type="lanelet", subtype="crosswalk", location="urban", one_way="no")


def _sides(ring: np.ndarray) -> dict[str, np.ndarray]:
    """The ring without the edge at each end of its long axis."""
    ring = clockwise(ring)
    axis = np.linalg.eigh(np.cov(resample([ring], 50)[0, :, :2].T))[1][:, 1]
    along = (ring[:-1] + ring[1:])[:, :2] @ axis
    corners, along = (np.roll(x, -1 - along.argmin(), 0) for x in (ring[:-1], along))
    end = along[1:-2].argmax() + 2
    return {"left": corners[:end], "right": corners[end:][::-1]}


def _as_osm(by_class: ByClass, projection: Projection) -> bytes:
    root = Element("osm", generator="mmvoxel", version="0.6")
    about = SubElement(root, "MetaInfo", format_version="1", map_version="1")
    if not projection.placement():  # Lanelet2 itself reads only degrees
        about.set(NO_PLACE, "yes")
        projection = Projection((0, 0), "utm")

    def add(kind: str, tags: dict[str, str], parts: list[Element], **attributes: str) -> str:
        element = SubElement(root, kind, {"id": str(len(root)), "version": "1", **attributes})
        element.extend([*parts, *(Element("tag", k=key, v=x) for key, x in tags.items())])
        element.tail = "\n"
        return element.attrib["id"]

    def add_way(line: np.ndarray, kind: str, name: str) -> str:
        for point, (lon, lat) in zip(line.tolist(), projection.to_degrees(line[:, :2])):
            if str(point) not in nodes:
                metres = dict(zip(("local_x", "local_y", "ele"), map(str, point)))
                nodes[str(point)] = add("node", metres, [], lat=f"{lat:.11f}", lon=f"{lon:.11f}")
        stops = [Element("nd", ref=nodes[str(point)]) for point in line.tolist()]
        return add("way", {"type": kind, OWN_CLASS: name}, stops)

    nodes: dict[str, str] = {}
    for name, line in ((key, x) for key, lines in by_class.items() for x in lines):
        if AREA_CLASSES.search(name) and is_closed(line) and len(line) > 4:
            ways = {role: add_way(x, "pedestrian_marking", "") for role, x in _sides(line).items()}
            sides = [Element("member", type="way", ref=ways[role], role=role) for role in ways]
            add("relation", {**CROSSWALK, "participant:pedestrian": "yes", OWN_CLASS: name}, sides)
        else:
            add_way(line, next((x for x in TYPES if re.search(TYPES[x], name, re.I)), name), name)
    return tostring(root, "utf-8")


def outputs_of(out: Path) -> list[Path]:
    """The map, Autoware's projector if it is Lanelet2, and the picture. None may be another's."""
    if out.suffix not in (".geojson", ".osm"):
        raise InputError(f"--out is {out}; end its name in .geojson, or in .osm for Lanelet2")
    paths = [out, out.with_name("map_projector_info.yaml")] if out.suffix == ".osm" else [out]
    for path in paths:
        check_replaceable(path, STARTS[path.suffix].encode(), "choose another --out")
    check_picture_path(out.with_suffix(".png"), "choose another --out")
    return [*paths, out.with_suffix(".png")]


@replacing_together()
def write_map(paths: list[Path], by_class: ByClass, projection: Projection) -> None:
    if paths[0].suffix == ".osm":
        text = STARTS[".yaml"] + yaml.safe_dump(projection.for_autoware())
        others = {*paths[0].parent.glob("*.osm")} - {paths[0]}
        if others and paths[1].is_file() and paths[1].read_text() != text:
            raise InputError(f"{paths[1]} places {min(others)} elsewhere; choose another folder")
        with replacing(paths[0]) as osm, replacing(paths[1]) as info:
            osm.write_bytes(_as_osm(by_class, projection))
            info.write_text(text)
    else:
        with writing_features(paths[0], GEOJSON_START, bool(projection.placement())) as add:
            for name, line in ((key, x) for key, lines in by_class.items() for x in lines):
                add(line, {"class": name}, projection)
    figure = Figure(figsize=(12, 12), dpi=150)
    axes = figure.add_subplot(aspect=1, xlabel="x (m)", ylabel="y (m)")
    for at, (name, lines) in enumerate(each for each in by_class.items() if each[1]):
        xy = np.vstack([np.vstack([line[:, :2], [np.nan] * 2]) for line in lines])
        axes.plot(*xy.T, color=COLOURS[at % len(COLOURS)], lw=1, label=name.replace("$", r"\$"))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncol=4, frameon=False)
    with replacing(paths[-1]) as png:
        figure.savefig(png, format="png", metadata={"Software": SOFTWARE}, bbox_inches="tight")

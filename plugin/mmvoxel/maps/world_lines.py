"""A drive's predicted polylines as one GeoJSON file, in the frame of its map."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, Sequence

import numpy as np

from ..data.index import Sample
from ..data.polylines import transform
from ..data.recordings.frames import Frames
from ..data.shapes import planar
from ..errors import InputError
from ..io.files import check_replaceable, replacing

_START = '{"type": "FeatureCollection", "name": "mmvoxel predictions", '
# Without it, GDAL and so QGIS take GeoJSON's coordinates for degrees.
_METRES = 'LOCAL_CS["World of the poses",UNIT["metre",1],AXIS["x",EAST],AXIS["y",NORTH]]'
SUFFIXES = (".geojson", ".json")
AddFrame = Callable[[Frames, Sample, Sequence[Any]], None]


def check_geojson_name(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"--geojson is {path}, but the file is GeoJSON; end its name in .geojson")


def _is_placed(frames: Frames) -> bool:
    return bool(frames.projection and frames.projection.placement())


def check_geojson(path: Path, sources: Sequence[Frames]) -> None:
    check_replaceable(path, _START.encode(), "choose another --geojson")
    for frames in sources:
        if not frames.posed():
            raise InputError(f"--geojson needs poses, but {frames.root} has none")
    if len(set(map(_is_placed, sources))) > 1:
        raise InputError("some of the poses are in degrees, and some in metres; give --origin")


def _feature(frames: Frames, sample: Sample, vector: Mapping[str, Any]) -> dict[str, Any]:
    line, pose = np.array(vector["pts"]), sample.frame.pose
    line = transform(line, pose if line.shape[1] == 3 else planar(pose))  # as the labels were cut
    is_placed = _is_placed(frames)
    if frames.projection and is_placed:
        line[:, :2] = frames.projection.to_degrees(line[:, :2])
    facts = {"class": vector["cls_name"], "score": round(vector["confidence_level"], 4)}
    return {
        "type": "Feature",
        "properties": {**facts, "frame": sample.token, "time": sample.frame.timestamp * 1e-9},
        "geometry": {
            "type": "LineString",
            "coordinates": line.round(9 if is_placed else 3).tolist(),
        },
    }


@contextlib.contextmanager
def writing_geojson(path: Path | None, sources: Sequence[Frames]) -> Iterator[AddFrame]:
    """Yields a function that adds a frame's vectors. With no path, that does nothing."""
    if path is None:
        yield lambda *unused: None
        return
    with replacing(path) as partial, open(partial, "w", encoding="utf-8") as file:
        file.write(_START)
        if not any(map(_is_placed, sources)):
            file.write(f'"crs": {json.dumps({"type": "name", "properties": {"name": _METRES}})}, ')
        file.write('"features": [')
        first = file.tell()

        def add(frames: Frames, sample: Sample, vectors: Sequence[Mapping[str, Any]]) -> None:
            for vector in vectors:
                comma = "," if file.tell() > first else ""
                file.write(f"{comma}\n{json.dumps(_feature(frames, sample, vector))}")

        yield add
        file.write("\n]}\n")

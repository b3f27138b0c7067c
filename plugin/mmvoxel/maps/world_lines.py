"""A drive's predicted polylines as one GeoJSON file, in the frame of its map."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, Mapping, Optional, Sequence

import numpy as np

from ..data.index import Sample
from ..data.polylines import transform
from ..data.recordings.frames import Frames
from ..data.shapes import planar
from ..errors import InputError
from ..io.files import check_replaceable, replacing
from ..io.projection import Projection

_START = '{"type": "FeatureCollection", "name": "mmvoxel predictions", '
# Without it, GDAL and so QGIS take GeoJSON's coordinates for degrees.
_METRES = 'LOCAL_CS["World of the poses",UNIT["metre",1],AXIS["x",EAST],AXIS["y",NORTH]]'
AddFrame = Callable[[Frames, Sample, Sequence[Any]], None]
AddLine = Callable[[np.ndarray, Dict[str, Any], Optional[Projection]], None]


def check_geojson_name(path: Path) -> None:
    if path.suffix.lower() not in (".geojson", ".json"):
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


def in_world(line: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Undoes the cutting of the labels, which turns a line with no z by the yaw alone."""
    return transform(line, pose if line.shape[1] == 3 else planar(pose))


@contextlib.contextmanager
def writing_features(path: Path, start: str, is_placed: bool) -> Iterator[AddLine]:
    """Yields a function that adds a line, its properties, and the projection that places it."""
    with replacing(path) as partial, open(partial, "w", encoding="utf-8") as file:
        file.write(start)
        if not is_placed:
            file.write(f'"crs": {json.dumps({"type": "name", "properties": {"name": _METRES}})}, ')
        file.write('"features": [')
        first = file.tell()

        def add(line: np.ndarray, facts: dict[str, Any], projection: Projection | None) -> None:
            if projection and is_placed:
                line = np.hstack([projection.to_degrees(line[:, :2]), line[:, 2:]])
            shape = dict(type="LineString", coordinates=line.round(9 if is_placed else 3).tolist())
            feature = {"type": "Feature", "properties": facts, "geometry": shape}
            file.write(f"{',' if file.tell() > first else ''}\n{json.dumps(feature)}")

        yield add
        file.write("\n]}\n")


@contextlib.contextmanager
def writing_geojson(path: Path | None, sources: Sequence[Frames]) -> Iterator[AddFrame]:
    """Yields a function that adds a frame's vectors. With no path, that does nothing."""
    if path is None:
        yield lambda *unused: None
        return
    with writing_features(path, _START, any(map(_is_placed, sources))) as add_line:

        def add(frames: Frames, sample: Sample, vectors: Sequence[Mapping[str, Any]]) -> None:
            when = {"frame": sample.token, "time": sample.frame.timestamp * 1e-9}
            for vector in vectors:
                line = in_world(np.array(vector["pts"]), sample.frame.pose)
                facts = {"class": vector["cls_name"], "score": round(vector["confidence_level"], 4)}
                add_line(line, {**facts, **when}, frames.projection)

        yield add

"""A user's folder of point files and images, with polylines for each or with poses and one map."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, Sequence

import numpy as np
from shapely.geometry import LineString

from ...errors import InputError, MissingFileError
from ...io.map_files import ByClass, read_polylines
from ..index import Sample, write_index
from ..polylines import Polylines, clip_all, transform
from ..sweeps import SweepReader
from ..views import image_of
from .earlier_sweeps import link_sweeps
from .parallel import map_jobs
from .recording import POSE_FILES, find_frames, reader_for
from .shapes import Patch, ShapeSet, planar

MAP_RANGE = (-30.0, -30.0, 30.0, 30.0)


def _own_polylines(root: Path, sample: Sample, classes: Sequence[str] | None) -> ByClass:
    points = root / sample.frame.points
    folders = (root / "polylines", points.parent if sample.frame.points else root)
    paths = [x / f"{sample.token}{suffix}" for x in folders for suffix in (".json", ".geojson")]
    for path in filter(Path.is_file, paths):
        return read_polylines(path, classes)
    raise MissingFileError(
        f"{points if sample.frame.points else f'the frame {sample.token}'} has no polylines: add "
        f"{paths[0]} (holding {{}} if there are none), or give the folder a map.geojson and a "
        "poses.csv"
    )


def _read_map(path: Path, classes: Sequence[str] | None) -> dict[str, ShapeSet]:
    if not any((path.parent / name).is_file() for name in POSE_FILES):
        raise MissingFileError(f"{path} needs a poses.csv or poses.json beside it")
    by_class = read_polylines(path, classes)
    xy = np.concatenate(
        [np.empty((0, 2))] + [line[:, :2] for each in by_class.values() for line in each]
    )
    if len(xy) and np.ptp(xy, axis=0).max() < 1 and np.abs(xy).max() <= 180:
        raise InputError(
            f"{path} spans less than 1 around {xy[0].round(4).tolist()}, so it is in degrees; "
            "project it to metres, in the frame of the poses"
        )
    return {name: ShapeSet(map(LineString, lines)) for name, lines in by_class.items()}


def _cut_map(shapes: ShapeSet, pose: np.ndarray, map_range: Sequence[float]) -> list[np.ndarray]:
    lines = [np.array(line.coords) for line in shapes.near(Patch(pose, map_range))]
    to_frame = {2: np.linalg.inv(planar(pose)), 3: np.linalg.inv(pose)}
    moved = [transform(line, to_frame[line.shape[1]]) for line in lines]
    box = [*map_range[:2], 0, *map_range[2:], 0]
    return list(clip_all(Polylines(moved, np.zeros(len(moved))), box).lines)


def _read_all(sample: Sample, reader: SweepReader) -> None:
    reader.read(sample.frame)
    for camera in sample.cameras:
        image_of(camera, reader.root)


def convert(
    root: Path,
    out: Path,
    map_range: Sequence[float] | None = None,
    classes: Sequence[str] | None = None,
    val_share: float = 0.2,
    workers: int | None = None,
    **reader_options: Any,
) -> list[Path]:
    """Writes train.jsonl and val.jsonl. `val` is the last frames, as neighbours look alike."""
    if not 0 <= val_share <= 1:
        raise InputError(f"--val-share is {val_share}, but it must be from 0 to 1")
    samples = find_frames(root)
    reader = reader_for(root, samples, **reader_options)
    if (root / "map.geojson").is_file():
        map_range, world = map_range or MAP_RANGE, _read_map(root / "map.geojson", classes)
        polylines = [
            {name: _cut_map(shapes, each.frame.pose, map_range) for name, shapes in world.items()}
            for each in samples
        ]
    else:
        polylines = [_own_polylines(root, each, classes) for each in samples]
    if not any(lines for each in polylines for lines in each.values()):
        raise InputError(
            f"no frame of {root} has a polyline. With a map, the poses must lead from each frame "
            "into the map's own coordinates, in metres."
        )
    # A bad file should stop this, and not the training.
    read = functools.partial(_read_all, reader=SweepReader(root, reader))
    map_jobs(read, samples, workers, "Reading")
    missing = sum(camera.image is None for each in samples for camera in each.cameras)
    if missing:
        print(f"{missing} images are missing; their frames go on without those cameras")

    for sample, own in zip(samples, polylines):
        sample.polylines = own
    classes = classes or sorted({name for each in polylines for name in each})
    val_count = round(val_share * len(samples))
    if 0 < val_share < 1:
        val_count = min(max(val_count, 1), len(samples) - 1)
    cut, written = len(samples) - val_count, []
    for split, part in (("train", samples[:cut]), ("val", samples[cut:])):
        link_sweeps(part)
        written.append(out / f"{split}.jsonl")
        write_index(
            written[-1],
            part,
            source="custom",
            root=root,
            classes=classes,
            map_range=map_range,
            reader=reader,
        )
    print(f"{cut} frames for train and {val_count} for val; map_classes = {list(classes)}")
    return written

"""A user's folder of point files, with polylines for each or with poses and one map."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np
from shapely.geometry import LineString

from ...errors import InputError, MissingFileError
from ...io.map_files import ByClass, read_polylines
from ...io.points import find_point_files, read_points
from ...io.points.raw import likely_layout
from ...io.poses import read_poses
from ..index import Sample, Sweep, write_index
from ..polylines import Polylines, clip_all, transform
from .earlier_sweeps import link_sweeps
from .parallel import map_jobs
from .shapes import Patch, ShapeSet, planar

MAP_RANGE = (-30.0, -30.0, 30.0, 30.0)
POSE_FILES = ("poses.csv", "poses.json")


def _frame_name(path: Path) -> str:
    return re.sub(r"\.pcd$", "", path.stem)  # nuScenes' files end in .pcd.bin


def _find_frames(root: Path) -> dict[str, Path]:
    if not root.is_dir():
        raise MissingFileError(f"there is no folder {root}")
    folder = root / "points" if (root / "points").is_dir() else root
    frames: dict[str, Path] = {}
    for path in find_point_files(folder):
        if frames.setdefault(_frame_name(path), path) != path:
            raise InputError(f"{frames[_frame_name(path)]} and {path} name one frame; rename one")
    return frames


def _own_polylines(root: Path, name: str, points: Path, classes: Sequence[str] | None) -> ByClass:
    folders = (root / "polylines", points.parent)
    paths = [folder / f"{name}{suffix}" for folder in folders for suffix in (".json", ".geojson")]
    for path in filter(Path.is_file, paths):
        return read_polylines(path, classes)
    raise MissingFileError(
        f"{points} has no polylines: add {paths[0]} (holding {{}} if there are none), or give the "
        "folder a map.geojson and a poses.csv"
    )


def _frames_with_poses(root: Path, frames: Mapping[str, Path]) -> dict[str, Sweep]:
    path = next(filter(Path.is_file, (root / name for name in POSE_FILES)), None)
    poses, sweeps = read_poses(path) if path else {}, {}
    for name, points in frames.items():
        known = poses.get(name) or poses.get(points.name)
        if path and not known:
            raise InputError(f"{path} has no pose for {name!r}; add one, or remove {points}")
        where = points.relative_to(root).as_posix()
        sweeps[name] = Sweep(where, known.timestamp, known.pose) if known else Sweep(where)
    return sweeps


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


def _reader(frames: Mapping[str, Path], **given: Any) -> dict[str, Any]:
    """One layout for every .bin file, so that a small or empty one is not guessed at."""
    reader = {name: value for name, value in given.items() if value is not None}
    raw_files = [path for path in frames.values() if path.suffix.lower() == ".bin"]
    if raw_files:
        largest = max(raw_files, key=lambda path: path.stat().st_size)
        read_points(largest, **reader)
        layout = likely_layout(np.fromfile(largest, np.uint8, 1 << 26))
        if layout:
            reader = {"load_dim": layout.width, "dtype": layout.dtype, **reader}
    return reader


def _count_points(path: Path, reader: Mapping[str, Any]) -> int:
    return len(read_points(path, **reader))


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
    frames = _find_frames(root)
    sweeps, reader = _frames_with_poses(root, frames), _reader(frames, **reader_options)
    if (root / "map.geojson").is_file():
        map_range, world = map_range or MAP_RANGE, _read_map(root / "map.geojson", classes)
        polylines = [
            {name: _cut_map(shapes, sweep.pose, map_range) for name, shapes in world.items()}
            for sweep in sweeps.values()
        ]
    else:
        polylines = [_own_polylines(root, *frame, classes) for frame in frames.items()]
    if not any(lines for each in polylines for lines in each.values()):
        raise InputError(
            f"no frame of {root} has a polyline. With a map, the poses must lead from each frame "
            "into the map's own coordinates, in metres."
        )
    # A bad file should stop this, and not the training.
    map_jobs(
        functools.partial(_count_points, reader=reader), list(frames.values()), workers, "Reading"
    )

    samples = [Sample(name, sweeps[name], each) for name, each in zip(frames, polylines)]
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

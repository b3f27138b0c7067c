"""The dataset index: a header line, then one JSON line a sample. docs/data.md has the format."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Iterable, Mapping, Sequence, TypeVar

import numpy as np

from ..errors import InputError, MissingFileError, blaming
from ..io.calibration import Camera, make_camera
from ..io.files import check_replaceable, parse_json, replacing
from ..io.geometry import as_mounting, as_polyline, as_pose, finite_matrix
from .boxes import wrap_angles
from .polylines import MAPTR_CLASSES
from .preparation import READER_OPTIONS, Preparation

FORMAT, VERSION = "mmvoxel-index", 2
MAX_LINE_BYTES = 64 << 20
Record = Mapping[str, Any]  # a line's JSON, if `_field` takes it
Decoded = TypeVar("Decoded")


@dataclass
class Sweep:
    points: str  # a path, relative to the index's root unless absolute; empty with no lidar
    timestamp: int = 0  # nanoseconds
    pose: np.ndarray = field(default_factory=lambda: np.eye(4))  # from its frame to the world
    # Gives the cloud from the reader's options. `points` then only names it.
    source: Callable[..., np.ndarray] | None = None
    smooth_pose: np.ndarray | None = None  # in a world that never steps, such as odom; not stored


@dataclass
class Sample:
    token: str
    frame: Sweep
    polylines: Mapping[str, Sequence[np.ndarray]]  # by class, in the frame
    sweeps: Sequence[Sweep] = ()  # earlier ones, newest first
    cameras: Sequence[Camera] = ()
    lidar_to_ego: np.ndarray = field(default_factory=lambda: np.eye(4))
    boxes: Mapping[str, np.ndarray] | None = None  # (N, 7) by class; None if it is not labelled


def _encode_pose(pose: np.ndarray | None) -> list[list[float]] | None:
    return None if pose is None else np.round(pose[:3], 9).tolist()


def _encode_sweep(sweep: Sweep) -> dict[str, Any]:
    pose = _encode_pose(sweep.pose)
    return {"points": sweep.points, "timestamp": int(sweep.timestamp), "pose": pose}


def _encode_camera(camera: Camera) -> dict[str, Any]:
    record = {
        **vars(camera),
        "intrinsics": camera.intrinsics.tolist(),
        "camera_to_ego": _encode_pose(camera.camera_to_ego),
        "camera_to_lidar": _encode_pose(camera.camera_to_lidar),
    }
    return {key: value for key, value in record.items() if value}


def _encode(sample: Sample) -> dict[str, Any]:
    polylines = {
        name: [np.round(line, 4).tolist() for line in lines]
        for name, lines in sample.polylines.items()
    }
    sweeps = [_encode_sweep(sweep) for sweep in sample.sweeps]
    frame = _encode_sweep(sample.frame)
    record = {"token": sample.token, **frame, "sweeps": sweeps, "polylines": polylines}
    if sample.boxes is not None:
        wrapped = {name: np.c_[x[:, :6], wrap_angles(x[:, 6])] for name, x in sample.boxes.items()}
        record["boxes"] = {name: (x.round(4) + 0).tolist() for name, x in wrapped.items()}  # no -0
    if sample.cameras:
        record["lidar_to_ego"] = _encode_pose(sample.lidar_to_ego)
        record["cameras"] = [_encode_camera(camera) for camera in sample.cameras]
    return record


def check_index_path(path: Path) -> None:
    check_replaceable(path, f'{{"format": "{FORMAT}"'.encode(), "choose another --out")


def write_index(
    path: Path,
    samples: Iterable[Sample],
    *,
    source: str,
    root: Path,
    map_range: Sequence[float] | None,
    classes: Sequence[str] = MAPTR_CLASSES,
    box_classes: Sequence[str] = (),
    reader: Mapping[str, Any] | None = None,
    projection: Mapping[str, Any] | None = None,
    preparation: Preparation | None = None,
) -> Path:
    """`map_range` is the x_min, y_min, x_max, y_max within which the polylines are complete.

    `reader` is for the files that the samples name, and `preparation` says how those were made.
    """
    check_index_path(path)
    folder, root = path.resolve().parent, root.resolve()
    # A folder that holds both the index and its points can then be moved whole.
    travels_along = root == folder or folder in root.parents or root in folder.parents
    header = {
        "format": FORMAT,
        "version": VERSION,
        "source": source,
        "root": os.path.relpath(root, folder) if travels_along else str(root),
        "classes": list(classes),
        **({"box_classes": list(box_classes)} if box_classes else {}),
        "map_range": None if map_range is None else [float(edge) for edge in map_range],
        "reader": dict(reader or {}),
        **({"projection": projection} if projection else {}),
        **({"preparation": preparation.as_json()} if preparation else {}),
    }
    samples = list(samples)
    with replacing(path) as partial, open(partial, "w", encoding="utf-8") as file:
        print(json.dumps({**header, "sample_count": len(samples)}), file=file)
        for sample in samples:
            print(json.dumps(_encode(sample), separators=(",", ":"), allow_nan=False), file=file)
    return path


def _field(record: object, name: str, kind: type, *default: Any) -> Any:
    if not isinstance(record, dict):
        raise InputError(f"expected an object with {name!r}, but found {record!r:.60}")
    if record.get(name) is None:
        if not default:
            raise InputError(f"{name!r} is missing")
        return default[0]
    if not isinstance(record[name], kind):
        raise InputError(f"{name!r} is {record[name]!r:.60}, but it must be a {kind.__name__}")
    return record[name]


def _by_class(record: Record, key: str, classes: Sequence[str]) -> dict[str, list[Any]]:
    by_class = _field(record, key, dict, {})
    for name in by_class:
        if name not in classes:
            raise InputError(f"the class {name!r} is unknown; the classes are {classes}")
    return {name: _field(by_class, name, list) for name in by_class}


def _decode_camera(record: Record) -> Camera:
    name = _field(record, "name", str)
    with blaming(f"camera {name!r}"):
        mounting = as_mounting(_field(record, "camera_to_ego", list), "camera_to_ego")
        camera = make_camera(name, mounting, record)
        camera.image = _field(record, "image", str, None)
        if record.get("camera_to_lidar") is not None:
            camera.camera_to_lidar = as_mounting(record["camera_to_lidar"], "camera_to_lidar")
    return camera


def _decode_boxes(values: list[Any], name: str) -> np.ndarray:
    boxes = finite_matrix(values) if values else np.zeros((0, 7))
    if boxes.shape[1] != 7 or (boxes[:, 3:6] <= 0).any():
        rule = "7 finite numbers, with sizes above 0"
        raise InputError(f"the boxes of {name!r} are {values!r:.60}, but each must be {rule}")
    return boxes


def _decode_sweep(record: Record, needs_points: bool = True) -> Sweep:
    points = _field(record, "points", str) if needs_points else _field(record, "points", str, "")
    sweep = Sweep(points, _field(record, "timestamp", int, 0))
    if record.get("pose") is not None:
        sweep.pose = as_pose(record["pose"])
    return sweep


class Index(Sequence[Sample]):
    """Reads samples on demand. It holds two arrays of numbers, so forked workers share it all."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        if not self.path.is_file():
            present = sorted(each.name for each in self.path.parent.glob("*.jsonl"))
            raise MissingFileError(
                f"there is no index {self.path}"
                + (f", only {', '.join(present)}" if present else "")
                + "; make one with `mmvoxel create-data`, and pass its folder as --data-root"
            )
        self._offsets, self._line_numbers = self._find_lines()
        if not len(self._offsets):
            raise InputError(f"{self.path} is empty; make it again with `mmvoxel create-data`")
        self._parse(0, self._read_header)
        if len(self) < (self.sample_count or 0):
            raise InputError(
                f"{self.path} has {len(self):,} of its {self.sample_count:,} samples, so it was "
                "cut short; copy it again. If you shortened it yourself, set sample_count in its "
                f"first line to {len(self)}."
            )

    def _find_lines(self) -> np.ndarray:
        found, offset = [], 0
        with open(self.path, "rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
                if len(line) == MAX_LINE_BYTES:
                    raise InputError(f"{self.path}, line {number}: longer than the limit of 64 MiB")
                if not line.isspace():
                    found.append((offset, number))
                offset += len(line)
        return np.array(found, dtype=np.int64).reshape(-1, 2).T

    def _parse(self, line: int, decode: Callable[[Record], Decoded]) -> Decoded:
        with open(self.path, "rb") as file:
            file.seek(self._offsets[line])
            text = file.readline()
        try:
            return decode(parse_json(text.decode("utf-8-sig")))
        except json.JSONDecodeError as error:
            cause = f"not valid JSON at column {error.pos + 1} ({error.msg})"
        except (ValueError, RecursionError) as error:
            cause = str(error)
        raise InputError(f"{self.path}, line {self._line_numbers[line]}: {cause}")

    def _read_header(self, header: object) -> None:
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise InputError("this is not an index's header; make one with `mmvoxel create-data`")
        self.version = header.get("version")
        if self.version not in (1, VERSION):
            raise InputError(
                f"the index has version {self.version!r}, but this mmvoxel reads versions 1 and "
                f"{VERSION}; upgrade mmvoxel"
            )
        self.source: str = _field(header, "source", str, "custom")
        self.root: Path = self.path.resolve().parent / _field(header, "root", str, ".")
        self.classes: list[str] = _field(header, "classes", list)
        self.box_classes: list[str] = _field(header, "box_classes", list, [])
        self.map_range: list[float] | None = _field(header, "map_range", list, None)
        self.reader: dict[str, Any] = _field(header, "reader", dict, {})
        stored = header.get("projection")  # before it was written, that name was the user's own
        is_ours = isinstance(stored, dict) and stored.keys() == {"origin", "name"}
        self.projection: dict[str, Any] | None = stored if is_ours else None
        stored = header.get("sample_count")  # likewise
        self.sample_count = stored if isinstance(stored, int) else None
        stored = header.get("preparation")
        is_ours = isinstance(stored, dict) and "lidars" in stored
        self.preparation = Preparation.from_json(header["preparation"]) if is_ours else None
        if self.map_range is not None and finite_matrix([self.map_range]).shape != (1, 4):
            raise InputError(f"'map_range' is {self.map_range}, not x_min, y_min, x_max, y_max")
        if not set(self.reader) <= set(READER_OPTIONS):
            raise InputError(f"'reader' is {self.reader}, but its options are {READER_OPTIONS}")

    def _decode(self, record: Record) -> Sample:
        lines = _by_class(record, "polylines", self.classes)
        polylines = {name: [as_polyline(x, name) for x in own] for name, own in lines.items()}
        sweeps = [_decode_sweep(sweep) for sweep in _field(record, "sweeps", list, [])]
        # In version 1, a field of that name is the user's own.
        cameras = _field(record, "cameras", list, []) if self.version != 1 else []
        frame = _decode_sweep(record, needs_points=not cameras)
        sample = Sample(_field(record, "token", str), frame, polylines, sweeps)
        sample.cameras = [_decode_camera(camera) for camera in cameras]
        # Without such classes, a field of that name is the user's own.
        if self.box_classes and record.get("boxes") is not None:
            boxes = _by_class(record, "boxes", self.box_classes)
            sample.boxes = {name: _decode_boxes(own, name) for name, own in boxes.items()}
        if cameras and record.get("lidar_to_ego") is not None:
            sample.lidar_to_ego = as_mounting(record["lidar_to_ego"], "lidar_to_ego")
        return sample

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, position: int) -> Sample:  # type: ignore[override]
        return self._parse(range(len(self))[position] + 1, self._decode)

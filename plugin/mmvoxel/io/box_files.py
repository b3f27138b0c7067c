"""The boxes of SUSTechPOINTS, labelCloud, OpenPCDet and KITTI. docs/boxes.md has their formats."""

from __future__ import annotations

import functools
import unicodedata
from pathlib import Path
from typing import Any, NamedTuple, Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from ..errors import InputError, blaming
from ..settings import value_at
from .column_names import plain_name
from .files import read_json, read_text
from .geometry import finite_matrix, is_rigid, make_pose
from .kitti import read_kitti_calibration
from .tables import TextTable

FOLDERS = ("labels", "label", "label_2")
SETTINGS_FILE = "_classes.json"  # labelCloud's
_TEXT = "x y z length width height yaw class"
TEXT_COLUMNS = ("x", "y", "z", "length l dx", "width w dy", "height h dz", "yaw heading")
_SET_FORMAT = f'save {{"format": ...}} as {SETTINGS_FILE} beside it, with'
_SUSTECH = [f"psr.{part}.{axis}" for part in ("position", "scale", "rotation") for axis in "xyz"]
_SIZES = ["dimensions.length", "dimensions.width", "dimensions.height"]
_CENTROID = [*(f"centroid.{x}" for x in "xyz"), *_SIZES, *(f"rotations.{x}" for x in "xyz")]


class Label(NamedTuple):
    name: str
    pose: np.ndarray  # from its centre and its edges to the lidar's frame
    size: np.ndarray
    yaw: float  # not wrapped, so that degrees in place of radians still show


def _label(name: object, values: Sequence[Any], order: str = "xyz") -> Label:
    """`values` are the centre, the sizes, and the angles about x, y and z."""
    if not (isinstance(name, str) and name.strip() and name.isprintable() and "," not in name):
        raise InputError(f"a box has the class {name!r:.60}, but that must be a name with no comma")
    numbers = finite_matrix([values]).ravel()
    if len(numbers) != 9 or (numbers[3:6] <= 0).any():
        found = f"the centre {values[:3]}, the sizes {values[3:6]} and the angles {values[6:]}"
        raise InputError(f"a {name} has {found}, but these must be numbers, and the sizes above 0")
    pose = make_pose(Rotation.from_euler(order, numbers[6:]).as_matrix(), numbers[:3])
    return Label(unicodedata.normalize("NFKC", name).strip(), pose, numbers[3:6], numbers[8])


def _from_vertices(name: object, vertices: object) -> Label:
    corners = finite_matrix(vertices)
    if corners.shape == (8, 3):
        edges = corners[[3, 1, 4]] - corners[0]
        size = np.linalg.norm(edges, axis=1)
        pose = make_pose(edges.T / size.clip(min=1e-9), corners.mean(0))
        if is_rigid(pose) and np.allclose(corners[0] + edges.sum(0) / 2, pose[:3, 3], 0, 0.02):
            yaw = np.arctan2(edges[0, 1], edges[0, 0])
            return _label(name, [*pose[:3, 3], *size, 0, 0, yaw])._replace(pose=pose)
    raise InputError(f"the vertices {vertices!r:.60} are not a box's 8, in labelCloud's order")


def _objects_in(path: Path) -> list[Any]:
    document = read_json(path)
    objects = document.get("objects") if isinstance(document, dict) else document
    if not (isinstance(objects, list) and all(isinstance(each, dict) for each in objects)):
        raise InputError(f"{path} is neither SUSTechPOINTS' list of boxes nor labelCloud's objects")
    return objects


def _text_columns(header: Sequence[str]) -> list[int]:
    """Of the seven numbers and the class."""
    plain = list(map(plain_name, header or _TEXT.split()))
    found = [at for each in TEXT_COLUMNS for at, name in enumerate(plain) if name in each.split()]
    if len(found) != 7 or len(set(plain)) != 8:
        raise InputError(f"its header is {header}; make it {_TEXT}")
    return [*found, *set(range(8)).difference(found)]


class LabelFolder:
    """A recording's files of boxes. `files` has them by the name of their frame."""

    def __init__(self, root: Path) -> None:
        self.root, self._format = root, None
        self.files: dict[str, Path] = {}
        for path in sorted(x for folder in FOLDERS for x in (root / folder).glob("[!.]*")):
            if path.name == SETTINGS_FILE:
                self._format = value_at(read_json(path), "format")
            elif path.suffix.lower() in (".json", ".txt"):
                name = path.stem[:-4] if path.stem.endswith(".pcd") else path.stem
                if self.files.setdefault(name, path) != path:
                    raise InputError(f"{self.files[name]} and {path} label one frame; remove one")

    def read(self, frame: str) -> list[Label]:
        path = self.files[frame]
        objects = _objects_in(path) if path.suffix.lower() == ".json" else None
        with blaming(path):
            return self._read_text(path) if objects is None else list(map(self._read_one, objects))

    @functools.cached_property
    def _is_in_degrees(self) -> bool:
        """labelCloud's two centroid formats look alike, but only its radians are negative."""
        if self._format in ("centroid_abs", "centroid_rel"):
            return self._format == "centroid_abs"
        files = (each for each in self.files.values() if each.suffix.lower() == ".json")
        found = [[value_at(x, key) for key in _CENTROID[6:]] for y in files for x in _objects_in(y)]
        angles = np.concatenate([finite_matrix([each]).ravel() for each in found])
        is_large = bool(np.abs(angles).max() > 2 * np.pi + 0.01)
        if angles.any() and not is_large and angles.min() >= 0:
            formats = '"centroid_abs" for degrees or "centroid_rel" for radians'
            raise InputError(f"the angles' unit does not show; {_SET_FORMAT} {formats}")
        return is_large

    def _read_one(self, box: dict[str, Any]) -> Label:
        if "psr" in box:
            return _label(box.get("obj_type"), [value_at(box, key) for key in _SUSTECH], "XYZ")
        if "vertices" in box:
            return _from_vertices(box.get("name"), box["vertices"])
        if "centroid" not in box:
            raise InputError(f"{box!r:.60} has no 'psr', 'centroid' or 'vertices'")
        values = [value_at(box, key) for key in _CENTROID]
        if finite_matrix([values]).size and self._is_in_degrees:
            values[6:] = np.radians(finite_matrix([values[6:]])[0]).tolist()
        return _label(box.get("name"), values)

    def _read_text(self, path: Path) -> list[Label]:
        table = TextTable(path)
        if not table.texts(0):
            lines = (each.strip(' \t\x1a,;"') for each in read_text(path).splitlines())
            if table.names or all(not each or each.startswith("#") for each in lines):
                return []
        elif table.width == 8:
            *columns, last = _text_columns(table.names)
            rows = zip(table.texts(last), table.numbers(columns).tolist())
            return [_label(name, [*row[:6], 0, 0, row[6]]) for name, row in rows]
        elif table.width in (15, 16):  # the last is a score
            rows = zip(table.texts(0), table.numbers(range(4, 15)).tolist())
            return self._from_kitti(path, [each for each in rows if each[0] != "DontCare"])
        raise InputError(f"each line must be {_TEXT}, or KITTI's 15 values. A class is one word")

    def _from_kitti(self, path: Path, rows: list[tuple[str, list[float]]]) -> list[Label]:
        if self._format == "kitti_untransformed" or not rows:
            return [_label(name, [*x[7:10], *x[6:3:-1], 0, 0, x[10]]) for name, x in rows]
        own = f"calib/{path.name}"
        calibration = read_kitti_calibration(self.root, own) or read_kitti_calibration(self.root)
        if not calibration:
            raise InputError(
                f"KITTI's boxes are in a camera's frame, so add {self.root / own}. If labelCloud "
                f'wrote them in the lidar\'s, {_SET_FORMAT} "kitti_untransformed"'
            )
        labels, to_lidar = [], np.linalg.inv(calibration.lidar_to_camera)
        for name, (*in_image, height, width, length, x, y, z, angle) in rows:
            size = [length, width, height]
            if self._format == "kitti" and not any(in_image):
                # Drawn in labelCloud, whose angle is half a turn from KITTI's.
                centre = to_lidar[:3] @ [x, y, z, 1] + np.array([0, 0, height / 2])
                labels.append(_label(name, [*centre, *size, 0, 0, np.pi / 2 - angle]))
            else:
                box = _label(name, [x, y - height / 2, z, *size, np.pi / 2, angle, 0])
                labels.append(box._replace(pose=to_lidar @ box.pose, yaw=-angle - np.pi / 2))
        return labels

"""The files that users give poses in: a table, TUM, KITTI or JSON. See docs/own-data.md."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from ..errors import InputError, blaming
from ..progress import warn_unused
from .column_names import IN_BRACKETS, plain_name
from .files import read_json, read_text
from .geometry import as_mounting, is_rigid, keeps_lengths, make_pose
from .pose_columns import ANGLES, QUATERNION, Column, pose_columns
from .projection import Projection
from .tables import Rows, TextTable
from .times import as_nanoseconds

TUM_COLUMNS = ("timestamp", "x", "y", "z", *QUATERNION)
KITTI_WIDTH = 12
_LARGEST_RADIANS = {"roll": math.pi + 1e-3, "pitch": math.pi / 2 + 1e-3, "yaw": 4 * math.pi}


class Trajectory(NamedTuple):
    poses: np.ndarray  # (N, 4, 4)
    names: list[str] | None = None  # of the frames
    times: np.ndarray | None = None  # in nanoseconds
    is_geographic: bool = False  # whether the file has latitudes and longitudes
    world: str = ""  # its name in a bag
    smooth: np.ndarray | None = None  # the same poses in a world that never steps, such as odom
    body_start: np.ndarray | None = None  # the first pose of the vehicle, if these are a sensor's


def _require(table: Rows, holds: np.ndarray, values: np.ndarray, fault: str) -> None:
    if not holds.all():
        row = int(holds.argmin())
        raise InputError(f"line {table.line_of(row)}: {fault.format(values[row].tolist())}")


def _numbers(table: Rows, positions: list[int]) -> np.ndarray:
    values = table.numbers(positions)
    if not len(values):
        raise InputError("it holds no pose")
    return values


def _finite_numbers(table: Rows, positions: list[int]) -> np.ndarray:
    values = _numbers(table, positions)
    _require(table, np.isfinite(values).all(1), values, "the pose {} is not finite")
    return values


def _rows_with_a_pose(table: TextTable, values: dict[str, np.ndarray]) -> np.ndarray:
    """A receiver with no fix, or a filter that has not started, writes NaN or zeros."""
    numbers = np.column_stack(list(values.values()))
    checks = [(np.isfinite(numbers).all(1), numbers, "the pose {} is not finite")]
    if "qw" in values:
        turns = np.column_stack([values[name] for name in QUATERNION])
        checks.append((turns.any(1), turns, "the quaternion {} does not have length 1"))
    if "latitude" in values:
        degrees = np.column_stack([values["longitude"], values["latitude"]])
        has_fix = degrees.any(1) | ~(np.abs(degrees) >= 1).any()
        checks.append((has_fix, degrees, "its position is {}, as with no fix; remove that line"))
    has_pose = np.all([holds for holds, _, _ in checks], axis=0)
    if has_pose.mean() <= 0.5:
        for check in checks:
            _require(table, *check)
    dropped = np.flatnonzero(~has_pose).tolist()
    lines = [table.line_of(row) if at < 8 else 0 for at, row in enumerate(dropped)]
    warn_unused(table.path, "these lines hold no pose, and are dropped", lines)
    for each in values.values():  # with a sound row's values, they pass the checks that follow
        each[dropped] = each[has_pose.argmax()]
    return has_pose


def _rotations(table: Rows, columns: dict[str, Column], values: dict[str, np.ndarray]) -> Rotation:
    if "qw" in columns:
        quaternions = np.column_stack([values[name] for name in QUATERNION])
        is_unit = np.abs(np.linalg.norm(quaternions, axis=1) - 1) <= 0.01
        _require(table, is_unit, quaternions, "the quaternion {} does not have length 1")
        return Rotation.from_quat(quaternions)
    in_degrees = [x for x in ANGLES if x in columns and columns[x].scale not in (None, 1)]
    for name in (x for x in ANGLES if x in columns and columns[x].scale is None):
        limit = 0 if in_degrees else _LARGEST_RADIANS[name]
        cause = f"{in_degrees[0]} is in degrees" if in_degrees else "it must be in radians"
        fault = f"the {name} is {{}}, but {cause}; for degrees, name the column '{name} (deg)'"
        _require(table, np.abs(values[name]) <= limit, values[name], fault)
    level = np.zeros_like(values["yaw"])
    return Rotation.from_euler("xyz", np.column_stack([values.get(x, level) for x in ANGLES]))


def _poses_in_columns(
    table: TextTable, columns: dict[str, Column], projection: Projection
) -> Trajectory:
    name = columns.pop("name", None)
    is_geographic = not {"x", "y"} <= columns.keys()
    unused = ["x", "y"] if is_geographic else ["latitude", "longitude"]
    if "qw" in columns:
        unused += ANGLES
    columns = {key: column for key, column in columns.items() if key not in unused}
    numbers = _numbers(table, [column.position for column in columns.values()]).T
    values = {key: each * (columns[key].scale or 1) for key, each in zip(columns, numbers)}
    has_pose = _rows_with_a_pose(table, values)
    turns = _rotations(table, columns, values)
    if is_geographic:
        degrees = np.column_stack([values["longitude"], values["latitude"]])
        values["x"], values["y"] = projection.to_metres(degrees).T
        turns = Rotation.from_rotvec(projection.east_angles(degrees)[:, None] * [0, 0, 1]) * turns
    heights = values.get("z", np.zeros(len(turns)))
    poses = make_pose(turns.as_matrix(), np.column_stack([values["x"], values["y"], heights]))
    times = None
    if "timestamp" in columns:
        fraction = values.get("nanoseconds", np.zeros(1))  # unless it is the whole time again
        seconds = values["timestamp"] + fraction * (fraction < 1)
        times = as_nanoseconds(seconds, 1.0 if columns["timestamp"].scale else None)[has_pose]
    names = list(itertools.compress(table.texts(name.position), has_pose)) if name else None
    read = [each.position for each in (*columns.values(), name) if each]
    others = [x for at, x in enumerate(table.names) if x and at not in read]
    warn_unused(table.path, "these columns are not used", others)
    return Trajectory(poses[has_pose], names, times, is_geographic)


def _kitti_poses(table: Rows, times_file: Path) -> Trajectory:
    values = _finite_numbers(table, list(range(KITTI_WIDTH)))
    rows = values.reshape(-1, 3, 4)
    poses = make_pose(rows[..., :3], rows[..., 3])
    fault = "{} is not a rotation and a translation, as three rows of four"
    _require(table, keeps_lengths(poses), values, fault)
    if not times_file.is_file():
        return Trajectory(poses)
    with blaming(times_file):
        times = _finite_numbers(Rows(read_text(times_file), " ", 1, 1, "a time is"), [0])[:, 0]
        if len(times) != len(poses):
            raise InputError(f"it has {len(times):,} times, but there are {len(poses):,} poses")
        return Trajectory(poses, None, as_nanoseconds(times))


def _check_quaternion_order(poses: np.ndarray) -> None:
    """With no header, only the motion shows the order: a vehicle heads the way that it goes."""
    steps = np.diff(poses[:, :3, 3], axis=0)
    metres = np.linalg.norm(steps, axis=1).sum()
    quaternions = Rotation.from_matrix(poses[:, :3, :3]).as_quat()

    def fits(order: np.ndarray) -> bool:
        turns = Rotation.from_quat(quaternions[:, order]).as_matrix()
        heads_along = (turns[:-1, :, 0] * steps).sum() > 0.99 * metres
        return bool(heads_along and np.median(turns[:, 2, 2]) > 0.99)

    if metres < 1 or fits(np.arange(4)):
        return
    order = next((x for x in (np.roll(np.arange(4), by) for by in (-1, 1, 2)) if fits(x)), None)
    if order is not None:
        names = " ".join(QUATERNION[at] for at in order.argsort())
        raise InputError(
            "with the quaternions read as TUM's qx qy qz qw, the heading disagrees with the "
            f"motion, and as {names} it agrees. Say which is right in a header, as in 'time x y z "
            f"{names}'"
        )


def _poses_of_table(path: Path, projection: Projection) -> Trajectory:
    table = TextTable(path)
    header = table.names
    columns = pose_columns(header, table.units)
    if "timestamp" in columns:
        at = columns["timestamp"].position
        if "stamp" in header[at] and set(table.texts(at)) == {"0"}:  # a driver that sets no stamp
            unset = pose_columns([*header[:at], "", *header[at + 1 :]], table.units)
            columns = unset if "timestamp" in unset else columns
    has = columns.keys()
    has_place = {"x", "y"} <= has or {"latitude", "longitude"} <= has
    has_turn = set(QUATERNION) <= has or ("yaw" in has and has.isdisjoint(QUATERNION))
    if has_place and has_turn and has & {"name", "timestamp"}:
        if "name" in has and "timestamp" in has and not _holds_numbers(table, columns["timestamp"]):
            del columns["timestamp"]
        return _poses_in_columns(table, columns, projection)
    if path.suffix.lower() != ".csv" and not (has_place or has_turn):
        if table.width == len(TUM_COLUMNS) and _may_head_tums(table):
            tum = {name: Column(at, None) for at, name in enumerate(TUM_COLUMNS)}
            found = _poses_in_columns(table, tum, projection)
            _check_quaternion_order(found.poses)
            return found
        if table.width == KITTI_WIDTH:
            return _kitti_poses(table, path.with_name("times.txt"))
    if not table.names:
        _finite_numbers(table, [0])
        raise InputError(
            f"it has {table.width} values a line and no header. Add one, or in a poses.txt give 8 "
            "numbers a line (TUM: time x y z qx qy qz qw) or 12 (KITTI: a 3 x 4 matrix)"
        )
    raise InputError(
        f"the header is {table.names}, but it needs name, x, y, and yaw or qw, qx, qy, qz. A "
        "timestamp may stand for the name, and latitude and longitude for x and y. yaw turns from "
        "x, or east, towards y; a compass heading does not"
    )


def _may_head_tums(table: TextTable) -> bool:
    """Names that we do not know may yet show another order, or other units."""
    *others, last = map(plain_name, table.names or ["w"])
    has_units = table.units or IN_BRACKETS.search("".join(table.names))
    return last.endswith("w") and not (has_units or any(each.endswith("w") for each in others))


def _holds_numbers(table: TextTable, column: Column) -> bool:
    """Beside names, a column called `time` may be a date for people to read."""
    is_other_name = not table.names[column.position].lower().startswith("timestamp")
    return not (is_other_name and any(":" in each for each in table.texts(column.position)))


def _poses_of_json(document: object) -> Trajectory:
    if not isinstance(document, dict):
        raise InputError("expected an object of frame names and 4 x 4 matrices")
    poses = [as_mounting(matrix, f"the pose of {name}") for name, matrix in document.items()]
    return Trajectory(np.reshape(poses, (-1, 4, 4)), list(document))


def read_poses(path: Path, projection: Projection) -> Trajectory:
    is_json = path.suffix.lower() == ".json"
    document = read_json(path) if is_json else None
    with blaming(path):
        found = _poses_of_json(document) if is_json else _poses_of_table(path, projection)
        mirrored = np.flatnonzero(~is_rigid(found.poses))
        if len(mirrored):
            raise InputError(f"pose {mirrored[0] + 1} mirrors; make its frames right-handed")
        for name, count in Counter(found.names).items():
            if count > 1:
                raise InputError(f"{name!r} has two poses")
    return found


def read_mounting(path: Path) -> np.ndarray:
    """A JSON file that holds one matrix."""
    matrix = read_json(path)
    with blaming(path):
        return as_mounting(matrix, "the matrix")

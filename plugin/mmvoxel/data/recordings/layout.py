"""What counts as a recording: a bag, or a folder that is laid out as in docs/own-data.md."""

from __future__ import annotations

import contextlib
from pathlib import Path

from ...errors import MissingFileError
from ...io.bags import bags_in, is_bag, join_parts
from ...io.calibration import RIG_FILE, has_cameras
from ...io.points import NoPointFilesError, find_point_files, natural_order
from ...progress import warn_unused

POSE_FILES = ("poses.csv", "poses.json", "poses.txt")
MAP_FILES = ("map.geojson", "map.osm")
POINT_FOLDERS = ("points", "velodyne", "lidar", "pointclouds")  # KITTI, SUSTechPOINTS, labelCloud
MOUNTING_FILE = "sensor_to_vehicle.json"
STORED_FOLDER = "mmvoxel-frames"  # where create-data saves a bag's frames, beside their index
PREPARATION_FILE = "mmvoxel-preparation.json"  # what `extract` did to a folder's clouds


def is_saved_frame(path: Path) -> bool:
    """By create-data or by `extract`. `path` is a cloud, or a folder of them."""
    folder = path.parent if path.is_file() else path
    is_extracted = (folder.parent / PREPARATION_FILE).is_file() and folder.name in POINT_FOLDERS
    return is_extracted or any(part.startswith(STORED_FOLDER) for part in path.parts)


def loose_clouds(folder: Path, trust_text: bool = True) -> list[Path]:
    """Its own point files. Without `trust_text`, text files alone are taken for logs or notes."""
    with contextlib.suppress(NoPointFilesError):
        files = find_point_files(folder) if folder.is_dir() else []
        if trust_text or any(each.suffix.lower() not in (".csv", ".txt") for each in files):
            return files
    return []


def point_folder(root: Path) -> Path | None:
    """Other tools' names count only if they hold the clouds, since a recording may have them."""
    if (root / "points").is_dir():
        return root / "points"
    found = (root / name for name in POINT_FOLDERS if loose_clouds(root / name))
    return next((x for x in found if x.name == "velodyne" or not _is_laid_out(x)), None)


def pose_files(root: Path) -> list[Path]:
    return [root / name for name in POSE_FILES if (root / name).is_file()]


def _is_laid_out(folder: Path) -> bool:
    marks = (folder / name for name in ("polylines", RIG_FILE, *POSE_FILES))
    return bool(point_folder(folder)) or any(mark.exists() for mark in marks)


def _has_own_frames(folder: Path) -> bool:
    """Beside bags, text files are logs or notes, and poses or a rig alone make no recording."""
    if not bags_in(folder):
        return bool(loose_clouds(folder)) or _is_laid_out(folder)
    return bool(point_folder(folder) or loose_clouds(folder, False)) or has_cameras(folder)


def _bags_to_read(folder: Path) -> list[Path]:
    bags = sorted(bags_in(folder), key=natural_order)
    unread = [x.name for x in (*pose_files(folder), folder / MOUNTING_FILE) if bags and x.is_file()]
    what = "beside a bag, these are read only if --poses or --sensor-to-vehicle names them"
    warn_unused(folder, what, unread)
    return join_parts(bags)


def recordings_in(root: Path, bare_clouds: bool = True) -> list[Path]:
    """The bag or folder itself or, if it has no frames of its own, those in it that have.

    A folder of point files with no cameras and no poses counts only with `bare_clouds`.
    """
    if is_bag(root):
        return [root]
    if not root.is_dir():
        raise MissingFileError(f"there is no folder {root}")
    bags = bags_in(root)
    has_clouds = bool(loose_clouds(root, trust_text=not bags))
    if has_clouds and not (bare_clouds or has_cameras(root) or pose_files(root)):
        return []
    inner = [
        x for x in sorted(root.glob("[!.]*"), key=natural_order) if x.is_dir() and x not in bags
    ]
    if _has_own_frames(root):
        found, inner = [root], []
    else:
        found = [each for each in inner if _is_laid_out(each) and _has_own_frames(each)]
    if found:  # a folder is often a bag's own frames, unpacked
        warn_unused(root, "beside other frames, these bags are not read", [x.name for x in bags])
    else:
        found = _bags_to_read(root) or [bag for each in inner for bag in _bags_to_read(each)]
    if found:
        used = {*found, *(each.parent for each in found)}
        warn_unused(root, "these folders are not read", [x.name for x in inner if x not in used])
    return found

"""What counts as a recording: a bag, or a folder that is laid out as in docs/own-data.md."""

from __future__ import annotations

import contextlib
from pathlib import Path

from ...errors import MissingFileError
from ...io.bags import is_bag
from ...io.calibration import RIG_FILE, has_cameras
from ...io.points import NoPointFilesError, find_point_files, natural_order
from ...progress import warn_unused

POSE_FILES = ("poses.csv", "poses.json", "poses.txt")
MAP_FILES = ("map.geojson", "map.osm")
MOUNTING_FILE = "sensor_to_vehicle.json"
STORED_FOLDER = "mmvoxel-frames"  # where create-data saves a bag's frames, beside their index


def loose_clouds(folder: Path, trust_text: bool = True) -> list[Path]:
    """Its own point files. Without `trust_text`, text files alone are taken for logs or notes."""
    with contextlib.suppress(NoPointFilesError):
        files = find_point_files(folder) if folder.is_dir() else []
        if trust_text or any(each.suffix.lower() not in (".csv", ".txt") for each in files):
            return files
    return []


def point_folder(root: Path) -> Path | None:
    """KITTI's name counts only if it holds the clouds, since a recording may have it too."""
    if (root / "points").is_dir():
        return root / "points"
    return root / "velodyne" if loose_clouds(root / "velodyne") else None


def pose_files(root: Path) -> list[Path]:
    return [root / name for name in POSE_FILES if (root / name).is_file()]


def _is_laid_out(folder: Path) -> bool:
    marks = (folder / name for name in ("polylines", RIG_FILE, *POSE_FILES))
    return bool(point_folder(folder)) or any(mark.exists() for mark in marks)


def recordings_in(root: Path, bare_clouds: bool = True) -> list[Path]:
    """The bag or folder itself or, if it has no frames of its own, those in it that have.

    A folder of point files with no cameras and no poses counts only with `bare_clouds`.
    """
    if is_bag(root):
        return [root]
    if not root.is_dir():
        raise MissingFileError(f"there is no folder {root}")
    entries = sorted(root.glob("[!.]*"), key=natural_order)
    bags = list(filter(is_bag, entries))
    has_clouds = bool(loose_clouds(root, trust_text=not bags))
    if has_clouds and not (bare_clouds or has_cameras(root) or pose_files(root)):
        return []
    if has_clouds or _is_laid_out(root):
        folders, others = [root], []
    else:
        inner = [each for each in entries if each.is_dir() and each not in bags]
        folders = list(filter(_is_laid_out, inner))
        others = [each.name for each in inner if each not in folders]
    if folders:  # a folder is often a bag's own frames, unpacked
        warn_unused(root, "beside other frames, these bags are not read", [x.name for x in bags])
    if folders or bags:
        warn_unused(root, "these folders hold no recording", others)
    return folders or bags

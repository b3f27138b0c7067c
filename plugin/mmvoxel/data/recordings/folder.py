"""Finds the clouds, the images and the poses of a user's folder."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Iterable

import numpy as np

from ...errors import InputError
from ...io import images
from ...io.calibration import LIDARS_FILE, RIG_FILE, Camera, has_cameras, read_lidars, read_rig
from ...io.kitti import CALIBRATION_FILE, KittiCalibration, read_kitti_calibration
from ...io.points import find_point_files
from ...io.pose_files import read_mounting, read_poses
from ...io.projection import Projection
from ...progress import note, warn, warn_unused
from ..trajectory import move_along_z
from .layout import MAP_FILES, MOUNTING_FILE, POSE_FILES, loose_clouds, point_folder, pose_files
from .options import RecordingOptions
from .streams import Files, Lidar, Poses, Streams


def _by_frame(files: Iterable[Path]) -> dict[str, Path]:
    frames: dict[str, Path] = {}
    for path in files:
        name = re.sub(r"\.pcd$", "", path.stem)  # nuScenes' files end in .pcd.bin
        if frames.setdefault(name, path) != path:
            raise InputError(f"{frames[name]} and {path} name one frame; rename one")
    return frames


def _check_folders(listing: Path, names: Iterable[str], parent: Path, kind: str) -> None:
    folders = sorted(each.name for each in parent.glob("[!.]*") if each.is_dir())
    if folders != sorted(names):
        raise InputError(
            f"{listing} has the {kind}s {sorted(names)}, but {parent} has the folders {folders}; "
            f"give each {kind} one folder"
        )


def _images_in(folder: Path) -> Files:
    return _by_frame(x for x in folder.glob("[!.]*") if x.suffix.lower() in images.SUFFIXES)


def _find_cameras(root: Path, kitti: KittiCalibration | None) -> list[tuple[Camera, Files]]:
    if has_cameras(root):
        rig = read_rig(root / RIG_FILE)
        _check_folders(root / RIG_FILE, [x.name for x in rig], root / "images", "camera")
        return [(camera, _images_in(root / "images" / camera.name)) for camera in rig]
    for present, absent in (("images", RIG_FILE), (RIG_FILE, "images/")):
        if (root / present).exists():
            warn(f"{root / present} is not used, as there is no {absent} beside it.")
    return [(each, _images_in(root / each.name)) for each in (kitti.cameras if kitti else ())]


def _find_clouds(root: Path, cameras: list[tuple[Camera, Files]]) -> Files:
    """Beside cameras, a loose text file is a cloud only if some image has a loose file's name."""
    folder = point_folder(root)
    if folder:
        inner = [each.name for each in folder.glob("[!.]*") if each.is_dir()]
        warn_unused(folder, f"without a {LIDARS_FILE}, these folders are not read", sorted(inner))
    if folder or not cameras:
        return _by_frame(find_point_files(folder or root))
    image_names = {path.stem for _, files in cameras for path in files.values()}
    is_named = not image_names.isdisjoint(_by_frame(loose_clouds(root)))
    return _by_frame(loose_clouds(root, trust_text=is_named))


def _find_lidars(root: Path, cameras: list[tuple[Camera, Files]]) -> list[Lidar]:
    if not (root / LIDARS_FILE).is_file():
        clouds = _find_clouds(root, cameras)
        return [Lidar("", clouds, np.eye(4))] if clouds else []
    mountings = read_lidars(root / LIDARS_FILE)
    _check_folders(root / LIDARS_FILE, mountings, root / "points", "lidar")
    files = (_by_frame(find_point_files(root / "points" / name)) for name in mountings)
    return list(map(Lidar, mountings, files, mountings.values()))


def _find_poses(
    root: Path, options: RecordingOptions, projection: Projection, kitti: KittiCalibration | None
) -> Poses | None:
    if options.odometry:
        return None
    paths = [options.poses] if options.poses else pose_files(root)
    mounting_file = options.sensor_to_vehicle
    if mounting_file is None and (root / MOUNTING_FILE).is_file():
        mounting_file = root / MOUNTING_FILE
    near = [x for x in root.glob("*.*") if x.stem.lower() == Path(MOUNTING_FILE).stem]
    if paths and near and not mounting_file:
        raise InputError(f"{near[0]} is not read; save its 4 x 4 matrix as {MOUNTING_FILE}")
    if mounting_file and not paths:
        raise InputError(f"{mounting_file} applies to poses, but {root} has none")
    if not paths:
        return None
    path, *others = paths
    warn_unused(root, f"{path.name} is read in place of", [each.name for each in others])
    trajectory = read_poses(path, projection)
    # KITTI's poses are its camera's, in the first one's frame. Other tools give the lidar's.
    if kitti and not mounting_file and move_along_z(trajectory.poses):
        note(
            f"{path}: the poses are taken as camera 0's, and become the lidar's by "
            f"{CALIBRATION_FILE}"
        )
        turned = np.linalg.inv(kitti.lidar_to_camera) @ trajectory.poses @ kitti.lidar_to_camera
        trajectory = trajectory._replace(poses=turned)
    return Poses(path, trajectory, read_mounting(mounting_file) if mounting_file else np.eye(4))


def _check_near_misses(root: Path) -> None:
    """Such as Poses.CSV or cameras.yaml. To pass over some of them would misplace every cloud."""
    known = {
        *POSE_FILES,
        *MAP_FILES,
        MOUNTING_FILE,
        RIG_FILE,
        LIDARS_FILE,
        "times.txt",
        CALIBRATION_FILE,
    }
    stems = {Path(name).stem for name in known} - {"map"}  # --map may name any
    near = (x for x in root.glob("*.*") if x.stem.lower() in stems or x.name.lower() in known)
    unread = sorted(each for each in near if each.name not in known)
    stems_read = {Path(name).stem for name in known if (root / name).exists()}
    for path in (each for each in unread if each.stem.lower() not in stems_read):
        if path.name.lower() in known:
            raise InputError(f"{path} is not read under that name; rename it {path.name.lower()}")
    warn_unused(root, "these files have no name that is read", [each.name for each in unread])


def read_folder(root: Path, options: RecordingOptions, projection: Projection) -> Streams:
    options.refuse_bag_flags(root)
    _check_near_misses(root)
    kitti = read_kitti_calibration(root)
    cameras = _find_cameras(root, kitti)
    lidars = _find_lidars(root, cameras)
    return Streams(lidars, cameras, _find_poses(root, options, projection, kitti))

"""The info pickles of MapTR and mmdet3d, as samples. Paths stay as the file has them."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping

import numpy as np

from ..errors import InputError
from ..io.calibration import Camera, make_camera
from ..io.files import check_file
from ..io.geometry import as_polyline, as_pose, make_pose
from ..progress import warn
from ..safe_pickle import read_plain_pickle
from .index import Sample, Sweep

Info = Mapping[str, Any]


def _pose(info: Info, name: str) -> np.ndarray:
    return make_pose(info[f"{name}_rotation"], info[f"{name}_translation"])


def _from_nuscenes(info: Info) -> list[Sweep]:
    pose = _pose(info, "ego2global") @ _pose(info, "lidar2ego")
    sweeps = [Sweep(str(info["lidar_path"]), int(info["timestamp"]) * 1000, pose)]
    for sweep in info.get("sweeps", ()):
        own_pose = pose @ _pose(sweep, "sensor2lidar")
        sweeps.append(Sweep(str(sweep["data_path"]), int(sweep["timestamp"]) * 1000, own_pose))
    return sweeps


def _from_mmengine(info: Info) -> list[Sweep]:
    """mmdet3d 1.1 and later. Its loader undoes `lidar2sensor` in this way."""
    sweeps = [Sweep(str(info["lidar_points"]["lidar_path"]))]
    for sweep in info.get("lidar_sweeps", ()):
        matrix = np.array(sweep["lidar_points"].get("lidar2sensor", np.eye(4)))
        pose = make_pose(matrix[:3, :3].T, -matrix[:3, 3])
        sweeps.append(Sweep(str(sweep["lidar_points"]["lidar_path"]), pose=pose))
    return sweeps


def _sweeps(info: Info) -> list[Sweep]:
    """The frame, then the earlier sweeps."""
    if "lidar_points" in info:
        return _from_mmengine(info)
    if "point_cloud" in info:  # KITTI and Waymo, up to mmdet3d 1.0
        return [Sweep(str(info["point_cloud"]["velodyne_path"]))]
    if "e2g_rotation" in info:  # MapTR's Argoverse 2
        pose = _pose(info, "e2g")
        return [Sweep(str(info["lidar_path"]), int(info["timestamp"]), pose)]
    if "lidar2ego_rotation" in info:
        return _from_nuscenes(info)
    return [Sweep(str(info.get("pts_path") or info["lidar_path"]))]


def _camera(name: str, record: Info, frame: Sweep) -> Camera:
    if "img_fpath" in record:  # Argoverse 2
        mounting = np.linalg.inv(as_pose(record["extrinsics"]))
        image, intrinsics = record["img_fpath"], record["intrinsics"]
        to_lidar = np.linalg.inv(frame.pose) @ _pose(record, "e2g") @ mounting
    else:
        image, intrinsics = record["data_path"], record["cam_intrinsic"]
        mounting, to_lidar = _pose(record, "sensor2ego"), _pose(record, "sensor2lidar")
    camera = make_camera(name, mounting, {"intrinsics": intrinsics})
    camera.image, camera.camera_to_lidar = str(image), to_lidar
    return camera


def _cameras(info: Info, frame: Sweep) -> list[Camera]:
    """A user of lidar alone may have filled them with anything."""
    try:
        return [_camera(str(name), record, frame) for name, record in info["cams"].items()]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        warn(f"The info file's cameras are left out: {_cause(error)}")
        return []


def _cause(error: Exception) -> str:
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)


def _sample(info: Info) -> Sample:
    frame, *earlier = _sweeps(info)
    annotation = info.get("annotation")
    polylines = {
        str(name): [as_polyline(line, name) for line in lines if len(line) >= 2]
        for name, lines in (annotation.items() if isinstance(annotation, dict) else ())
    }
    sample = Sample(str(info.get("token", frame.points)), frame, polylines, earlier)
    if annotation is not None and info.get("cams"):  # MapTR's
        sample.cameras = _cameras(info, frame)
        if "lidar2ego_rotation" in info:
            sample.lidar_to_ego = _pose(info, "lidar2ego")
    return sample


def read_infos(path: Path) -> list[Sample]:
    check_file(path)
    infos = read_plain_pickle(path)
    if isinstance(infos, dict):
        infos = next(
            (infos[key] for key in ("infos", "samples", "data_list") if key in infos), None
        )
    if not isinstance(infos, list):
        raise InputError(f"{path} has no list of samples; pass an info file of MapTR or mmdet3d")
    samples = []
    for number, info in enumerate(infos):
        try:
            samples.append(_sample(info))
        except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}, sample {number}: {_cause(error)}") from None
    return samples

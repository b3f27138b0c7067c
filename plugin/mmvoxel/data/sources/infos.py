"""The info pickles of MapTR and mmdet3d, as samples. Paths stay as the file has them."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping

import numpy as np

from ...errors import InputError
from ...io.geometry import as_polyline
from ...io.plain_pickle import read_plain_pickle
from ...io.poses import make_pose
from ..index import Sample, Sweep

Info = Mapping[str, Any]


def _nuscenes_pose(info: Info) -> np.ndarray:
    to_world, to_ego = (
        make_pose(info[f"{name}_rotation"], info[f"{name}_translation"])
        for name in ("ego2global", "lidar2ego")
    )
    return to_world @ to_ego


def _from_nuscenes(info: Info) -> list[Sweep]:
    pose = _nuscenes_pose(info)
    return [Sweep(str(info["lidar_path"]), int(info["timestamp"]) * 1000, pose)] + [
        Sweep(
            str(sweep["data_path"]),
            int(sweep["timestamp"]) * 1000,
            pose @ make_pose(sweep["sensor2lidar_rotation"], sweep["sensor2lidar_translation"]),
        )
        for sweep in info.get("sweeps", ())
    ]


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
        pose = make_pose(info["e2g_rotation"], info["e2g_translation"])
        return [Sweep(str(info["lidar_path"]), int(info["timestamp"]), pose)]
    if "lidar2ego_rotation" in info:
        return _from_nuscenes(info)
    return [Sweep(str(info.get("pts_path") or info["lidar_path"]))]


def _sample(info: Info) -> Sample:
    frame, *earlier = _sweeps(info)
    annotation = info.get("annotation")
    polylines = {
        str(name): [as_polyline(line, name) for line in lines if len(line) >= 2]
        for name, lines in (annotation.items() if isinstance(annotation, dict) else ())
    }
    return Sample(str(info.get("token", frame.points)), frame, polylines, earlier)


def read_infos(path: Path) -> list[Sample]:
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
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"{path}, sample {number}: {cause}") from None
    return samples

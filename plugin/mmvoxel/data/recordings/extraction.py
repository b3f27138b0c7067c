"""Saves a recording's frames as a plain folder, with its clouds joined, level and deskewed."""

from __future__ import annotations

import csv
import functools
import json
import shutil
from pathlib import Path
from typing import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from ...io.calibration import LENS_KEYS, RIG_FILE
from ...io.files import replacing
from ...io.pose_columns import QUATERNION
from ...io.projection import Projection
from ...io.times import times_in_names
from ...progress import results_of
from ..index import Sample
from ..preparation import Preparation
from ..sweeps import SweepReader, as_features
from .frame_poses import frame_times
from .layout import PREPARATION_FILE

_PCD = (
    "VERSION 0.7\nFIELDS x y z intensity\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1\n"
    "WIDTH {0}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {0}\nDATA binary\n"
)


def save_poses(samples: Sequence[Sample], earth: Projection | None, out: Path) -> None:
    """By time if the frames are named by it, so that those which are not saved need no file."""
    poses = np.array([each.frame.pose for each in samples])
    places, turns = poses[:, :3, 3], Rotation.from_matrix(poses[:, :3, :3])
    if earth:
        places[:, :2] = earth.to_degrees(places[:, :2])
        turns = Rotation.from_rotvec(earth.east_angles(places[:, :2])[:, None] * [0, 0, -1]) * turns
    rows = [["name", "timestamp_ns", *(["lon", "lat", "alt"] if earth else "xyz"), *QUATERNION]]
    times, numbers = frame_times(samples), np.hstack([places, turns.as_quat()]).tolist()
    rows += [[name, time, *row] for (name, time), row in zip(times.items(), numbers)]
    first = 0 if times_in_names(list(times)) is None else 1
    with replacing(out / "poses.csv") as path, open(path, "w", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(row[first:] for row in rows)


def _as_pcd(reader: SweepReader, sample: Sample) -> bytes:
    points = as_features(reader.read(sample.frame), 1.0)[:, :4].astype("<f4")
    return _PCD.format(len(points)).encode() + points.tobytes()


def save_frames(
    samples: list[Sample], reader: SweepReader, made: Preparation, out: Path, workers: int | None
) -> None:
    rig, clouds = {}, results_of(functools.partial(_as_pcd, reader), samples, workers, "Extracting")
    for cloud, sample in zip(clouds, samples):
        if sample.frame.points:
            with replacing(out / "points" / f"{sample.token}.pcd") as path:
                path.write_bytes(cloud)
        for camera in (each for each in sample.cameras if each.image):
            name, image = camera.name.strip("/").replace("/", "_"), reader.root / str(camera.image)
            rig[name] = {key: getattr(camera, key) for key in LENS_KEYS}
            rig[name]["camera_to_lidar"] = camera.camera_to_ego
            with replacing(out / "images" / name / image.name) as path:
                shutil.copyfile(image, path)
    for name, content in ((RIG_FILE, rig), (PREPARATION_FILE, made.as_json())):
        if content:
            with replacing(out / name) as path:
                path.write_text(json.dumps(content, indent=1, default=np.ndarray.tolist))

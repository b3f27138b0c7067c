"""An index of nuScenes' size, from its one real sweep and six real images. The map is simulated."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

from mmvoxel.data.datasets.simulated.streets import random_street
from mmvoxel.data.index import Sample, Sweep, write_index
from mmvoxel.data.sweeps import LISTED_SWEEPS, link_sweeps
from mmvoxel.io.calibration import make_camera

from .workloads import DATA

MAP_RANGE = (-15, -30, 15, 30)
READER = {"load_dim": 5, "dtype": "float32"}
SWEEP_METRES, SWEEP_NANOSECONDS = 0.4, 50_000_000


def write_frames(folder: Path, frames: int) -> None:
    """Each sweep is a file of its own, so that nothing gains by remembering one."""
    folder.mkdir(parents=True)
    rig = json.loads((DATA / "nuscenes/cameras/calibration.json").read_text())
    cameras = []
    for name, record in rig["cameras"].items():
        cameras.append(make_camera(name, np.array(record["camera_to_ego"]), record))
        cameras[-1].image = str(DATA / "nuscenes/cameras" / record["image"])
    cloud, rng = (DATA / "nuscenes/one_sweep.pcd.bin").read_bytes(), np.random.default_rng(0)
    samples = []
    for number in range(LISTED_SWEEPS + frames):
        sweep = Sweep(f"{number}.pcd.bin", (1 + number) * SWEEP_NANOSECONDS)
        sweep.pose[1, 3] = number * SWEEP_METRES
        (folder / sweep.points).write_bytes(cloud)
        along_x = random_street(rng).polylines((-30, -15, 30, 15))
        lines = {name: [line[:, 1::-1] for line in own] for name, own in along_x.items()}
        mounting = np.array(rig["lidar_to_ego"])
        samples.append(Sample(str(number), sweep, lines, cameras=cameras, lidar_to_ego=mounting))
    link_sweeps(samples)
    for split in ("train", "val"):
        path, whole = folder / f"{split}.jsonl", samples[LISTED_SWEEPS:]
        write_index(path, whole, source="nuscenes", root=folder, map_range=MAP_RANGE, reader=READER)

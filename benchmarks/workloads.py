"""The clouds and grids that the benchmark and the tests use."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mmvoxel import VoxelGrid, read_points

DATA = Path(os.environ.get("MMVOXEL_DATA") or Path(__file__).resolve().parents[2] / "shared/data")


@dataclass(frozen=True)
class Recording:
    path: str
    dtype: str | None  # of a raw file
    columns: int
    # The size of the simulated cloud that replaces a missing recording.
    sweeps: int
    rings: int
    steps: int

    @property
    def is_present(self) -> bool:
        return (DATA / self.path).is_file()

    def load(self) -> Tensor:
        if self.dtype:
            points = np.fromfile(DATA / self.path, self.dtype).reshape(-1, self.columns)
        else:
            points = read_points(DATA / self.path)
        return torch.from_numpy(points.astype(np.float32))

    def simulate(self) -> Tensor:
        """Rings on flat ground between ragged walls, from a sensor that moves between sweeps."""
        rng = np.random.default_rng(0)
        sweep, azimuth, elevation = np.meshgrid(
            np.arange(self.sweeps),
            np.linspace(0, 2 * np.pi, self.steps, endpoint=False),
            np.radians(np.linspace(-28, 5, self.rings)),
            indexing="ij",
        )
        to_wall = rng.uniform(6, 60, 90)[(azimuth * 90 / (2 * np.pi)).astype(int)]
        reach = np.minimum(1.8 / np.tan(-elevation).clip(min=1e-3), to_wall)
        reach += rng.normal(0, 0.03, reach.shape)
        x, y = reach * np.cos(azimuth), reach * np.sin(azimuth) - 0.4 * sweep
        columns = [x, y, reach * np.tan(elevation), rng.uniform(0, 255, x.shape), 0.05 * sweep]
        points = np.stack(columns[: self.columns], axis=-1).reshape(-1, self.columns)
        return torch.from_numpy(points.astype(np.float32))


@dataclass(frozen=True)
class Workload:
    name: str
    recording: Recording
    grid: VoxelGrid
    max_num_points: int
    max_voxels: int


_NUSCENES = Recording("nuscenes/ten_sweeps.float16.bin", "float16", 5, 10, 32, 850)
_KITTI = Recording("kitti/000000.bin", "float32", 4, 1, 64, 1800)
_AV2_LOG = "av2/sensor/val/adcf7d18-0510-35b0-a2fa-b4cea13a6d76"
_AV2 = Recording(f"{_AV2_LOG}/sensors/lidar/315973157959879000.feather", None, 4, 1, 64, 1550)
_DDAD = Recording("ddad/scene_02/points/1561645825.0027900.npy", None, 4, 1, 64, 750)

WORKLOADS = {
    name: Workload(name, recording, VoxelGrid(size, box), max_num_points, max_voxels)
    for name, recording, size, box, max_num_points, max_voxels in [
        ("maptr", _NUSCENES, (0.1, 0.1, 0.2), (-15, -30, -5, 15, 30, 3), 10, 120_000),
        ("centerpoint", _NUSCENES, (0.075, 0.075, 0.2), (-54, -54, -5, 54, 54, 3), 10, 160_000),
        ("pillars", _NUSCENES, (0.2, 0.2, 8), (-51.2, -51.2, -5, 51.2, 51.2, 3), 20, 40_000),
        ("second", _KITTI, (0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1), 5, 40_000),
        ("av2", _AV2, (0.1, 0.1, 0.2), (-30, -15, -5, 30, 15, 3), 10, 120_000),
        ("ddad", _DDAD, (0.1, 0.1, 0.15), (-75.2, -75.2, -2, 75.2, 75.2, 4), 5, 150_000),
    ]
}


def variants(points: Tensor, grid: VoxelGrid) -> dict[str, list[Tensor]]:
    """Stress cases made from one cloud: other point orders, densities and sizes."""
    generator = torch.Generator().manual_seed(0)
    low, high = torch.tensor(grid.point_cloud_range).view(2, 3)
    uniform, crowded = points.clone(), points.clone()
    uniform[:, :3] = low + (high - low) * torch.rand(len(points), 3, generator=generator)
    crowded[:, :3] = low + 0.5 * torch.tensor(grid.voxel_size)
    tenfold = points.repeat(10, 1)
    tenfold[:, :3] += 0.03 * torch.randn(len(tenfold), 3, generator=generator)
    return {
        "shuffled": [points[torch.randperm(len(points), generator=generator)]],
        "uniform": [uniform],
        "one voxel": [crowded],
        "10x points": [tenfold],
    }

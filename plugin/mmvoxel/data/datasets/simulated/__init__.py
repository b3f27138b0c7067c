"""A dataset of simulated scenes, with lidar, cameras, exact maps and labelled cars."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Sequence

import numpy as np

from ....io.files import replacing, save_array, writing
from ....progress import map_jobs
from ...index import Sample, Sweep, check_index_path, write_index
from .cameras import render, rig
from .lidar import Ground, scan, seen_cars
from .streets import random_street

MAP_RANGE = (-24.0, -12.0, 24.0, 12.0)
SPLITS = ("train", "val")


def _make_scene(
    number: int, split: str, seed: int, out: Path, map_range: Sequence[float]
) -> Sample:
    rng = np.random.default_rng([seed, SPLITS.index(split), number])
    street, token = random_street(rng), f"{split}_{number:06d}"
    path, ground, cameras = f"points/{token}.npy", Ground(street), rig()
    points = scan(street, ground, rng)
    with replacing(out / path) as partial:
        save_array(partial, points.astype(np.float16))
    for camera, image in zip(cameras, render(street, ground, rng)):
        camera.image = f"images/{camera.name}/{token}.jpg"
        with replacing(out / camera.image) as partial:
            image.save(partial, "JPEG", quality=90)
    boxes = {"car": seen_cars(street, points)}
    return Sample(token, Sweep(path), street.polylines(map_range), cameras=cameras, boxes=boxes)


def convert(
    out: Path,
    train: int,
    val: int,
    seed: int = 0,
    map_range: Sequence[float] | None = None,
    workers: int | None = None,
) -> list[Path]:
    """Simulates that many scenes for each split; no scene is in both."""
    map_range = map_range or MAP_RANGE
    written, write = [], functools.partial(write_index, source="simulated", box_classes=["car"])
    for split, count in zip(SPLITS, (train, val)):
        make = functools.partial(_make_scene, split=split, seed=seed, out=out, map_range=map_range)
        path = out / f"{split}.jsonl"
        check_index_path(path)
        with writing(path):  # if this stops early, its lines would be those of other scenes
            path.unlink(missing_ok=True)
        samples = map_jobs(make, range(count), workers, split)
        written.append(write(path, samples, root=out, map_range=map_range))
    return written

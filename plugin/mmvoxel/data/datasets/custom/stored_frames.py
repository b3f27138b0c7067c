"""Saves beside an index the clouds and images that are no file of the user's."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Sequence

import numpy as np

from ....io.files import ScratchFolder, writing
from ....progress import map_jobs
from ...index import Sample
from ...sweeps import SweepReader

FOLDER = "mmvoxel-frames"


def _save(job: tuple[Sample, Path], reader: SweepReader) -> None:
    sample, path = job
    points = reader.read(sample.frame)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, points)


def store_frames(
    samples: Sequence[Sample], reader: SweepReader, out: Path, workers: int | None
) -> None:
    """Makes the samples' paths relative to `out`. Older files are replaced only at the end.

    Every cloud is saved, so that none needs the reader's options. A bag's images, whose paths are
    absolute, are moved, and a folder's stay where they are.
    """
    scratch = ScratchFolder(out)
    new, with_lidar = scratch.path / FOLDER, [each for each in samples if each.frame.points]
    jobs = [(each, new / f"{each.token}.npy") for each in with_lidar]
    map_jobs(functools.partial(_save, reader=reader), jobs, workers, "Saving")
    for sample in with_lidar:
        sample.frame.points, sample.frame.source = f"{FOLDER}/{sample.token}.npy", None
    moved: dict[str, str] = {}
    with writing(out / FOLDER):
        for sample in samples:
            for at, camera in enumerate(sample.cameras):
                if camera.image and not os.path.isabs(camera.image):
                    camera.image = str(reader.root / camera.image)
                elif camera.image:
                    name = f"{FOLDER}/{sample.token}.camera{at}{Path(camera.image).suffix}"
                    if camera.image not in moved:
                        os.rename(camera.image, scratch.path / name)
                    camera.image = moved.setdefault(camera.image, name)
        for file in [each for each in new.rglob("*") if each.is_file()]:
            final = out / file.relative_to(scratch.path)
            final.parent.mkdir(parents=True, exist_ok=True)
            file.replace(final)

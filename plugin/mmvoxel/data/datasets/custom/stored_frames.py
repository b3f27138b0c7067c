"""Saves beside an index the clouds and images that are no file of the user's.

Their bag may be gone by the next conversion, so that replaces neither them nor their only index.
"""

from __future__ import annotations

import contextlib
import filecmp
import functools
import itertools
import json
import os
import re
import shutil
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence

from ....io.files import ScratchFolder, replacing, replacing_together, save_array, writing
from ....progress import map_jobs
from ...index import Sample
from ...recordings.layout import STORED_FOLDER
from ...sweeps import SweepReader

_STORED_PATH = re.compile(rf'"{STORED_FOLDER}(?:-\d+)?/(?:[^"\\]|\\.)*"'.encode())


class NewFrames(NamedTuple):
    scratch: ScratchFolder
    files: dict[str, Path]  # in the scratch folder, by the path that the index has for each


def _save(job: tuple[Sample, Path], reader: SweepReader, out: Path) -> None:
    sample, path = job
    points = reader.read(sample.frame)
    with writing(out):
        path.parent.mkdir(parents=True, exist_ok=True)
        save_array(path, points)


def _folder_for(files: dict[str, Path], out: Path) -> str:
    """The first in which no other frame has one of these names."""

    def fits(folder: str) -> bool:
        pairs = ((file, out / folder / name) for name, file in files.items())
        return all(not old.exists() or filecmp.cmp(new, old, False) for new, old in pairs)

    later = (f"{STORED_FOLDER}-{number}" for number in itertools.count(2))
    return next(filter(fits, itertools.chain([STORED_FOLDER], later)))


def store_frames(
    samples: Sequence[Sample], reader: SweepReader, out: Path, workers: int | None
) -> NewFrames:
    """Makes the samples' paths relative to `out`, where `replacing_dataset` puts the files.

    Every cloud is saved, so that none needs the reader's options. A bag's images, whose paths are
    absolute, are moved, and a folder's stay where they are.
    """
    scratch, with_lidar = ScratchFolder(out), [each for each in samples if each.frame.points]
    files = {f"{x.token}.npy": scratch.path / f"{x.token}.npy" for x in with_lidar}
    jobs = list(zip(with_lidar, files.values()))
    map_jobs(functools.partial(_save, reader=reader, out=out), jobs, workers, "Saving")
    image_names: dict[str, str] = {}
    for sample in samples:
        for at, camera in enumerate(sample.cameras):
            if camera.image and os.path.isabs(camera.image):
                name = f"{sample.token}.camera{at}{Path(camera.image).suffix}"
                files[image_names.setdefault(camera.image, name)] = Path(camera.image)
    folder = _folder_for(files, out)
    for sample in with_lidar:
        sample.frame.points, sample.frame.source = f"{folder}/{sample.token}.npy", None
    for camera in (camera for sample in samples for camera in sample.cameras):
        if camera.image in image_names:
            camera.image = f"{folder}/{image_names[camera.image]}"
        elif camera.image:
            camera.image = str(reader.root / camera.image)
    return NewFrames(scratch, {f"{folder}/{name}": file for name, file in files.items()})


def _stored_paths(index: Path) -> set[str]:
    with open(index, "rb") as lines:
        return {json.loads(path) for line in lines for path in _STORED_PATH.findall(line)}


def _keep_copies(indexes: Sequence[Path]) -> list[Path]:
    choices = ([x.with_name(f"earlier_{n}.{x.name}") for x in indexes] for n in itertools.count(1))
    copies = next(each for each in choices if not any(map(Path.exists, each)))
    for index, copy in zip(indexes, copies):
        with replacing(copy) as partial:
            shutil.copyfile(index, partial)
    return copies


@contextlib.contextmanager
def replacing_dataset(indexes: Sequence[Path], frames: NewFrames | None) -> Iterator[None]:
    """The block writes the indexes. They and the frames all take their places, or none does."""
    out, files = indexes[0].parent, frames.files if frames else {}
    earlier = list(filter(Path.is_file, indexes))
    is_outdated = all(_stored_paths(each) <= files.keys() for each in earlier)
    with replacing_together():
        copies = [] if is_outdated else _keep_copies(earlier)
        for name, file in files.items():
            with replacing(out / name) as partial:
                file.rename(partial)
        yield
    if copies:
        print(
            f"{out} held other frames. They stay, and their indexes are now "
            f"{' and '.join(x.name for x in copies)}. To train on several recordings, give them "
            "all in one command."
        )

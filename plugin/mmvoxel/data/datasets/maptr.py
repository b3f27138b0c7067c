"""Imports the info pickles that MapTRv2's converters wrote, with their polylines as they are."""

from __future__ import annotations

import itertools
import re
from pathlib import Path, PurePosixPath
from typing import Sequence

from ...errors import InputError, MissingFileError
from ...progress import progress
from ..index import Sample, write_index
from ..infos import read_infos
from ..polylines import MAPTR_CLASSES
from ..sweeps import link_sweeps

# By source: MapTR's range, how many parts of a cloud's and of an image's path lie below the
# dataset's root, and the reader.
NUSCENES = ((-15.0, -30.0, 15.0, 30.0), 3, 3, {"load_dim": 5, "dtype": "float32"})
AV2 = ((-30.0, -15.0, 30.0, 15.0), 5, 6, None)


def _files_by_split(root: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in [root] if root.is_file() else sorted(root.glob("*_map_infos_*.pkl")):
        named = re.findall(r"train|val|test", path.stem)
        split = named[-1] if named else "train"
        if files.setdefault(split, path) != path:
            raise InputError(
                f"{files[split]} and {path.name} are both of {split}; pass one of them"
            )
    if not files:
        raise InputError(f"{root} is not a file, nor a folder with *_map_infos_*.pkl in it")
    return files


def _below_root(path: str, depth: int) -> str:
    return "/".join(PurePosixPath(path).parts[-depth:])


def _find_dataset(info_file: Path, written: str, first: Sample, points_root: Path | None) -> Path:
    """MapTR's paths start at wherever its converter ran, so the dataset is looked for."""
    written_root = Path(written[: -len(first.frame.points)])
    folders = [points_root] if points_root else [info_file.parent, written_root]
    files = [first.frame.points, *(str(camera.image) for camera in first.cameras)]
    for file, folder in itertools.product(files, folders):  # a user of cameras may have no lidar
        if (folder / file).is_file():
            return folder
    raise MissingFileError(
        f"{info_file} names {files[0]}, which is not in {' or '.join(map(str, folders))}; pass the "
        "dataset's folder as --points-root"
    )


def _link_av2_sweeps(samples: Sequence[Sample]) -> None:
    """Its info files list no earlier sweeps, but they list every sweep as a sample."""
    logs: dict[str, list[Sample]] = {}
    for sample in samples:
        logs.setdefault(sample.frame.points.rpartition("/")[0], []).append(sample)
    for log in logs.values():
        link_sweeps(log)


def convert(
    root: Path, out: Path, map_range: Sequence[float] | None = None, points_root: Path | None = None
) -> list[Path]:
    """Writes an index for each info file, and returns their paths."""
    written = []
    for split, path in _files_by_split(root).items():
        samples = sorted(read_infos(path), key=lambda sample: sample.frame.timestamp)
        if not any(sample.polylines for sample in samples):
            raise InputError(
                f"{path} has no `annotation`, so it is not one of MapTRv2's map info files; "
                "convert the dataset itself, with `mmvoxel create-data nuscenes` or `av2`"
            )
        first = samples[0].frame.points
        is_av2 = first.endswith(".feather")
        usual_range, depth, image_depth, reader = AV2 if is_av2 else NUSCENES
        for sample in samples:
            for sweep in (sample.frame, *sample.sweeps):
                sweep.points = _below_root(sweep.points, depth)
            for camera in sample.cameras:
                camera.image = _below_root(str(camera.image), image_depth)
        folder = _find_dataset(path, first, samples[0], points_root)
        if is_av2:
            _link_av2_sweeps(samples)
        names = (name for sample in samples for name in sample.polylines)
        written.append(out / f"{split}.jsonl")
        write_index(
            written[-1],
            progress(samples, split),
            source="maptr",
            root=folder,
            classes=list(dict.fromkeys([*MAPTR_CLASSES, *names])),
            map_range=map_range or usual_range,
            reader=reader,
        )
    return written

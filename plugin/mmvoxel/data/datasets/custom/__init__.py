"""Users' recordings, as folders or bags, with boxes, polylines, or poses and a map."""

from __future__ import annotations

import functools
import hashlib
import itertools
import os
from pathlib import Path
from typing import Any, Collection, Sequence

import numpy as np

from ....errors import InputError, MissingFileError, blaming
from ....io.bags import is_bag
from ....io.box_files import LabelFolder
from ....io.files import check_file
from ....io.images import unused_bits
from ....io.map_files import read_polylines
from ....io.projection import Projection
from ....progress import map_jobs, warn_unused
from ...index import Sample, check_index_path, write_index
from ...recordings.layout import MAP_FILES, POSE_FILES, point_folder, recordings_in
from ...recordings.recording import Recording, RecordingReader
from ...recordings.worlds import check_one_world
from ...sweeps import SweepReader, link_sweeps, with_intensity
from ...views import image_of
from .box_labels import add_boxes, box_classes_of, check_boxes, drop_unlabelled, listed_split
from .class_choice import ByClass, ClassChoice
from .splits import TRAIN, UNUSED, VAL, Splitter
from .stored_frames import replacing_dataset, store_frames
from .world_map import WorldMap, are_labelled, cut_map, read_map

MAP_RANGE = (-30.0, -30.0, 30.0, 30.0)


def _own_polylines(recording: Recording, sample: Sample, choice: ClassChoice) -> ByClass:
    root = recording.root
    points = root / sample.frame.points
    folders = (root / "polylines", points.parent if sample.frame.points else root)
    paths = [x / f"{sample.token}{suffix}" for x in folders for suffix in (".json", ".geojson")]
    for path in filter(Path.is_file, paths):
        by_class = choice.sort(read_polylines(path), path)
        with blaming(path):
            return {name: list(map(recording.level.line, own)) for name, own in by_class.items()}
    raise MissingFileError(
        f"{points if sample.frame.points else f'the frame {sample.token}'} has no polylines: add "
        f"{paths[0]} (holding {{}} if there are none), or give the folder a map.geojson or a "
        "map.osm, and poses. Boxes go in labels/"
    )


def _map_of(folder: Path, parent: Path) -> Path | None:
    """The recording's own, or else that of the folder of recordings."""
    places = (folder, folder.parent, parent) if is_bag(folder) else (folder, parent)
    paths = [place / name for place in places for name in MAP_FILES]
    allowed = paths[:1] if (folder / "polylines").is_dir() else paths
    found = next((path for path in allowed if path.is_file()), None)
    own = [x.name for x in (*paths[:2], folder / "polylines") if x.exists() and x != found]
    others = own if found else own[:-1]
    warn_unused(folder, f"{found.name if found else 'polylines/'} is read in place of", others)
    return found


def _has_polylines(folder: Path, labelled: Collection[str]) -> bool:
    """They may also lie beside the clouds, under the frames' names."""
    beside = (point_folder(folder) or folder).glob("*json")
    return (folder / "polylines").is_dir() or any(each.stem in labelled for each in beside)


class _Labeller:
    """Gives frames their polylines. Copies of one map are read once."""

    def __init__(self, choice: ClassChoice, projection: Projection, box: Sequence[float]) -> None:
        self._choice, self._projection, self._box = choice, projection, box
        self._maps: dict[str, WorldMap] = {}

    def label(self, recording: Recording, path: Path | None, has_lines: bool) -> str:
        """Drops the frames that lie outside the map. Returns a name for the poses' world."""
        world = str(recording.root)
        if not has_lines:
            found = []
        elif path is None:
            found = [_own_polylines(recording, x, self._choice) for x in recording.posed]
            frames = {each.token for each in recording.frames}
            files = sorted(recording.root.glob("polylines/[!.]*json"))
            strays = [each.name for each in files if each.stem not in frames]
            warn_unused(recording.root, "these polylines belong to no frame", strays)
        elif not recording.has_poses:
            wanted = "tf or odometry" if recording.scratch else f"a {' or '.join(POSE_FILES)}"
            raise MissingFileError(f"{path} needs {wanted} in {recording.root}")
        else:
            check_file(path)
            world = hashlib.sha256(path.read_bytes()).hexdigest()
            if world not in self._maps:
                options = self._choice, self._projection, recording.is_geographic
                self._maps[world] = read_map(path, *options)
            poses = np.array([sample.frame.pose for sample in recording.posed])
            is_labelled = are_labelled(self._maps[world].drawn, poses, self._box)
            if is_labelled.any() and not is_labelled.all():
                print(
                    f"{recording.root}: {(~is_labelled).sum():,} of {len(poses):,} frames lie "
                    f"outside the area that {path.name} covers, and are left out"
                )
            recording.posed[:] = itertools.compress(recording.posed, is_labelled)
            found = (
                cut_map(self._maps[world].by_class, poses[is_labelled], self._box)
                if is_labelled.any()
                else []
            )
        for sample, polylines in zip(recording.posed, found):
            sample.polylines = polylines
        return "the Earth" if recording.is_geographic or self._projection.is_given else world


def _check_has_lines(recording: Recording) -> None:
    if not any(lines for each in recording.posed for lines in each.polylines.values()):
        raise InputError(
            f"no frame of {recording.root} has a polyline. With a map, the poses must lead from "
            "each frame into the map's own coordinates, in metres."
        )


def _check_bit_depth(recording: Recording) -> None:
    for cameras in zip(*(sample.cameras for sample in recording.posed)):
        bits = unused_bits(recording.root / each.image for each in cameras if each.image)
        if bits:
            raise InputError(
                f"{recording.root}: the 16-bit images of {cameras[0].name!r} use only {16 - bits} "
                f"bits, so they are nearly black; multiply them by {2**bits}, or save 8 bits"
            )


def _keep_labelled(recording: Recording, has_lines: bool) -> None:
    labelled = [each for each in recording.posed if each.boxes is not None]
    if labelled:
        print(
            f"{recording.root}: {len(labelled):,} of {len(recording.posed):,} frames are labelled, "
            f"{sum(not each.boxes for each in labelled):,} of them as having no object"
        )
    if has_lines:
        _check_has_lines(recording)
    elif not labelled:
        raise InputError(f"no frame of {recording.root} has labels; name each file like its cloud")
    else:
        drop_unlabelled(recording)


def _classes(
    choice: ClassChoice, samples: Sequence[Sample], has_lines: bool
) -> tuple[list[str], list[str]]:
    """Of the polylines, and of the boxes."""
    of_lines = sorted({name for each in samples for name in each.polylines})
    of_boxes = box_classes_of(samples)
    if not (has_lines or of_boxes):
        raise InputError("no file of labels holds a box")
    if not choice.classes:
        return of_lines, of_boxes
    of_boxes = [each for each in choice.classes if each in of_boxes or not has_lines]
    return [each for each in choice.classes if each in of_lines or each not in of_boxes], of_boxes


def _read_all(sample: Sample, reader: SweepReader) -> None:
    reader.read(sample.frame)
    for camera in sample.cameras:
        image_of(camera, reader.root)


def convert(
    root: Path | Sequence[Path],
    out: Path,
    map_range: Sequence[float] | None = None,
    classes: Sequence[str] | None = None,
    val_share: float | None = None,
    workers: int | None = None,
    *,
    class_map: Sequence[str] | None = None,
    map_file: Path | None = None,
    split_by: str | None = None,
    hold_out: Sequence[str] | None = None,
    **options: Any,
) -> list[Path]:
    """Writes train.jsonl and val.jsonl. The arguments are the flags of `create-data custom`."""
    if not 0 <= (val_share or 0) <= 1:
        raise InputError(f"--val-share is {val_share}, but it must be from 0 to 1")
    choice, reading = ClassChoice(classes, class_map), RecordingReader(options, out)
    to_metres = reading.projection
    maps = {
        folder: map_file or _map_of(folder, parent)
        for parent in ([root] if isinstance(root, Path) else root)
        for folder in recordings_in(parent) or [parent]
    }
    for path in maps:
        if is_bag(path) and not maps[path]:
            raise MissingFileError(
                f"{path} needs a map: give it as --map. To draw one, start with `mmvoxel stitch`"
            )
    files = {each: LabelFolder(each).files for each in maps}
    has_lines = not any(files.values()) or any(maps[x] or _has_polylines(x, files[x]) for x in maps)
    if not has_lines:
        warn_unused(out, "these recordings have no labels", [x for x in maps if not files[x]])
        maps = {each: None for each in maps if files[each]}
    recordings = [reading.read(each, bool(maps[each])) for each in maps]
    for shared in filter(None, dict.fromkeys(maps.values())):
        check_one_world({each.root: each.world for each in recordings if maps[each.root] == shared})
    reader = reading.shared_point_options(recordings)
    map_range = map_range or (MAP_RANGE if any(maps.values()) else None)
    labeller = _Labeller(choice, to_metres, map_range or MAP_RANGE)
    worlds = [labeller.label(each, maps[each.root], has_lines) for each in recordings]
    for recording in recordings:
        add_boxes(recording, SweepReader(recording.root, reader), choice)
    choice.report()
    if to_metres.is_given and not to_metres.description:
        raise InputError(
            "--origin and --projection are for a map or poses in degrees; there are none"
        )
    if to_metres.description:
        print(f"Degrees become {to_metres.description}")
    for recording in recordings:
        _keep_labelled(recording, has_lines)
        check_boxes(recording, reader)
        _check_bit_depth(recording)
        if recording.unposed:
            print(
                f"{recording.root}: {len(recording.unposed):,} frames have no pose and are "
                f"skipped, such as {recording.unposed[0].token}"
            )

    base = Path(os.path.commonpath([os.path.abspath(folder) for folder in maps]))
    names = [each.move_under(base) for each in recordings]
    samples = [sample for each in recordings for sample in each.posed]
    counts = [len(each.posed) for each in recordings]
    numbers = [worlds.index(x) if each.has_poses else -1 for x, each in zip(worlds, recordings)]
    box, owners = map_range or MAP_RANGE, np.repeat(names, counts)
    places = np.array([sample.frame.pose[:2, 3] for sample in samples])
    is_listed = np.array([has_lines or each.boxes is not None for each in samples])
    listed = (each[is_listed] for each in (owners, np.repeat(numbers, counts), places))
    splitter, parts = Splitter(*listed, near=2 * max(map(abs, box))), np.full(len(samples), UNUSED)
    given = None
    if not (has_lines or split_by or hold_out) and val_share is None:
        given = listed_split(base, list(itertools.compress(samples, is_listed)))
    parts[is_listed] = splitter.split(split_by, val_share, hold_out) if given is None else given
    labels, box_classes = _classes(choice, samples, has_lines)

    # A bad file should stop this, and not the training.
    is_stored = any(each.frame.source for each in samples)
    checking = SweepReader(base, reader, use_lidar=not is_stored)  # or storing reads the clouds
    map_jobs(functools.partial(_read_all, reader=checking), samples, workers, "Reading")
    written = [out / "train.jsonl", out / "val.jsonl"]
    for path in written:
        check_index_path(path)
    preparation = reading.preparation(recordings, reader)
    preparation = with_intensity(preparation, samples, SweepReader(base, reader))
    stored = store_frames(samples, SweepReader(base, reader), out, workers) if is_stored else None
    if stored:
        base, reader = out, {}
    missing = sum(camera.image is None for each in samples for camera in each.cameras)
    if missing:
        print(f"{missing} images are missing; their frames go on without those cameras")
    header: Any = {"source": "custom", "root": base, "classes": labels, "map_range": map_range}
    header.update(projection=to_metres.settings, box_classes=box_classes)
    with replacing_dataset(written, stored):
        for path, part in zip(written, (TRAIN, VAL)):
            for name in names:
                own = np.flatnonzero(((parts == part) | ~is_listed) & (owners == name))
                link_sweeps([samples[at] for at in own])
            chosen = [samples[at] for at in np.flatnonzero(parts == part)]
            write_index(path, chosen, reader=reader, preparation=preparation, **header)
    sizes = f"{(parts == TRAIN).sum()} frames for train and {(parts == VAL).sum()} for val"
    settings = {"map_classes": labels, "class_names": box_classes}
    print(sizes, *(f"{key} = {value}" for key, value in settings.items() if value), sep="; ")
    for line in splitter.describe(parts[is_listed]).splitlines():
        print(line)
    return written

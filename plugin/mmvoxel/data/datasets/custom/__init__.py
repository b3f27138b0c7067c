"""Users' recordings, as folders or bags, with boxes, polylines, or poses and a map."""

from __future__ import annotations

import functools
import hashlib
import itertools
import os
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from ....errors import InputError, MissingFileError, blaming
from ....io.bags import is_bag
from ....io.box_files import LabelFolder
from ....io.column_names import plain_name
from ....io.files import check_file
from ....io.images import unused_bits
from ....io.map_files import read_polylines
from ....io.projection import Projection
from ....progress import map_jobs, warn_unused
from ...index import Sample, check_index_path, write_index
from ...recordings.layout import MAP_FILES, POSE_FILES, point_folder, recordings_in
from ...recordings.recording import Recording, RecordingReader
from ...recordings.streams import GIVE_POSES
from ...recordings.worlds import check_one_world
from ...sweeps import SweepReader, link_sweeps, with_intensity
from ...views import image_of
from .box_labels import add_boxes, check_boxes, drop_unlabelled
from .class_choice import ByClass, ClassChoice
from .splits import TRAIN, UNUSED, VAL, Splitter, listed_parts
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


class _Labeller:
    """Gives frames their polylines. Copies of one map are read once."""

    def __init__(self, choice: ClassChoice, projection: Projection, box: Sequence[float]) -> None:
        self._choice, self._projection, self._box = choice, projection, box
        self._maps: dict[str, WorldMap] = {}

    def label(self, recording: Recording, path: Path | None) -> str:
        """Drops the frames that lie outside the map. Returns a name for the poses' world."""
        world = str(recording.root)
        if path is None:
            found = [_own_polylines(recording, x, self._choice) for x in recording.posed]
            frames = {each.token for each in recording.frames}
            files = sorted(recording.root.glob("polylines/[!.]*json"))
            strays = [each.name for each in files if each.stem not in frames]
            warn_unused(recording.root, "these polylines belong to no frame", strays)
        elif not recording.has_poses:
            wanted = "tf or odometry" if recording.scratch else f"a {' or '.join(POSE_FILES)}"
            raise MissingFileError(f"{path} needs {wanted} in {recording.root}; {GIVE_POSES}")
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
        return world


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
                ". To label boxes, start with `mmvoxel extract`"
            )
    files = {each: LabelFolder(each).files for each in maps}
    beside = (y.stem in files[x] for x in maps for y in (point_folder(x) or x).glob("*json"))
    has_own_lines = any((each / "polylines").is_dir() for each in maps) or any(beside)
    has_lines = has_own_lines or any(maps.values()) or not any(files.values())
    if not has_lines:
        warn_unused(out, "these recordings have no labels", [x for x in maps if not files[x]])
        maps = {each: None for each in maps if files[each]}
    recordings = [reading.read(each, bool(maps[each])) for each in maps]
    for shared in filter(None, dict.fromkeys(maps.values())):
        check_one_world({each.root: each.world for each in recordings if maps[each.root] == shared})
    reader = reading.shared_point_options(recordings)
    map_range = map_range or (MAP_RANGE if any(maps.values()) else None)
    labeller = _Labeller(choice, to_metres, map_range or MAP_RANGE)
    worlds = [labeller.label(x, maps[x.root]) if has_lines else str(x.root) for x in recordings]
    is_on_earth = [each.is_geographic or to_metres.is_given for each in recordings]
    worlds = ["the Earth" if is_on else world for is_on, world in zip(is_on_earth, worlds)]
    boxed = {name for x in recordings for name in add_boxes(x, SweepReader(x.root, reader), choice)}
    choice.report()
    if to_metres.is_given and not to_metres.description:
        raise InputError(
            "--origin and --projection are for a map or poses in degrees; there are none"
        )
    if to_metres.description:
        print(f"Degrees become {to_metres.description}")
    for recording in recordings:
        if has_lines:
            _check_has_lines(recording)
        else:
            drop_unlabelled(recording)
        check_boxes(recording, SweepReader(recording.root, reader))
        _check_bit_depth(recording)
        if recording.unposed:
            print(
                f"{recording.root}: {len(recording.unposed):,} frames have no pose and are "
                f"skipped, such as {recording.unposed[0].token}"
            )
    if not (has_lines or boxed):
        raise InputError("no file of labels holds a box")
    for a, b in itertools.combinations(sorted(boxed), 2):
        if plain_name(a) == plain_name(b) and not choice.classes:
            raise InputError(f"boxes have the classes {a!r} and {b!r}; merge them by --class-map")

    by_lists = []
    for each in () if has_lines or split_by or hold_out or val_share is not None else recordings:
        by_lists += listed_parts(each.root, [x.token for x in each.posed if x.boxes is not None])
    base = Path(os.path.commonpath([os.path.abspath(folder) for folder in maps]))
    names = [each.move_under(base) for each in recordings]
    samples = [sample for each in recordings for sample in each.posed]
    counts = [len(each.posed) for each in recordings]
    numbers = [worlds.index(x) if each.has_poses else -1 for x, each in zip(worlds, recordings)]
    box, owners = map_range or MAP_RANGE, np.repeat(names, counts)
    places = np.array([sample.frame.pose[:2, 3] for sample in samples])
    is_listed = np.array([has_lines or each.boxes is not None for each in samples])
    in_worlds, parts = np.repeat(numbers, counts)[is_listed], np.full(len(samples), UNUSED)
    splitter = Splitter(owners[is_listed], in_worlds, places[is_listed], 2 * max(map(abs, box)))
    if 0 < len(by_lists) < is_listed.sum():
        raise InputError("only some recordings have ImageSets/; choose the split with --split-by")
    parts[is_listed] = by_lists or splitter.split(split_by, val_share, hold_out)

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
    drawn = {name for each in samples for name in each.polylines}
    chosen_classes = choice.classes or sorted(drawn | boxed)
    box_classes = [each for each in chosen_classes if each in boxed or not has_lines]
    labels = [each for each in chosen_classes if each in drawn or each not in box_classes]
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
    said = "; ".join(f"{key} = {value}" for key, value in settings.items() if value)
    print(f"{sizes}; {said}\n{splitter.describe(parts[is_listed])}".strip())
    return written

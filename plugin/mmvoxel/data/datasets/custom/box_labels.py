"""Gives a recording's frames their labelled boxes, moved as their clouds were."""

from __future__ import annotations

import posixpath
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np

from ....errors import InputError
from ....io.box_files import Label, LabelFolder
from ....io.files import read_text
from ....io.map_files import Feature, MapFile
from ....io.points import read_points
from ....progress import note, progress, warn_unused
from ...box_faults import MARGIN, box_fault, fit_box
from ...boxes import holds, label_boxes, upright, wrap_angles
from ...index import Sample
from ...polylines import transform
from ...recordings.recording import Recording
from ...sweeps import SweepReader, has_no_return, link_sweeps, spread
from .class_choice import ClassChoice
from .splits import TRAIN, UNUSED, VAL

CHECKED_FRAMES = 32


def _placed(labels: Sequence[Label], matrix: np.ndarray) -> np.ndarray:
    poses = matrix @ np.reshape([each.pose for each in labels], (-1, 4, 4))
    boxes = upright(poses, np.reshape([each.size for each in labels], (-1, 3)))
    written = np.array([each.yaw for each in labels])
    boxes[:, 6] = written + wrap_angles(boxes[:, 6] - written)
    return boxes


def _frame_of_labels(
    recording: Recording, labelled: Sequence[tuple[Sample, list[Label]]], reader: SweepReader
) -> np.ndarray:
    """Its matrix to the level frame. With several lidars, only the points tell which it is."""
    frames = {f"the frame of {each.name!r}": each.mounting for each in recording.lidars}
    frames["the common frame"] = recording.level.turn
    if all(np.array_equal(each, recording.level.turn) for each in frames.values()):
        return recording.level.turn
    held = dict.fromkeys(frames, 0.0)
    for sample, labels in labelled[:: 1 + len(labelled) // CHECKED_FRAMES]:
        points = reader.read(sample.frame)
        for name, matrix in frames.items():
            held[name] += sum(np.sqrt(fit_box(points, x).held) for x in _placed(labels, matrix))
    best = max(held, key=held.__getitem__)
    note(f"{recording.root}: the boxes are taken to be in {best}, where they hold most points")
    return frames[best]


def _follow_deskewing(
    boxes: np.ndarray, sample: Sample, recording: Recording, reader: SweepReader
) -> None:
    """They were drawn on the main lidar's raw sweep, so each moves as its points did."""
    path, (_, mounting, timing) = reader.root / sample.frame.points, recording.lidars[0]
    if not (timing and sample.frame.source and len(boxes)):
        return
    raw = read_points(path, **reader.options)[:, :3]
    if not len(raw):
        return
    has_return = np.isfinite(raw).all(1) & ~has_no_return(raw)
    times = read_points(path, [timing.column] * 3)[has_return, 0]
    is_timed = np.isfinite(timing.seen_at(times, sample.frame.timestamp))
    raw = transform(raw[has_return][is_timed], mounting)  # the first rows of the frame's cloud
    shifts = reader.read(sample.frame)[: len(raw), :3] - raw
    for box, inside in zip(boxes, holds(raw, boxes, MARGIN)):
        if inside.any():
            box[:3] += np.median(shifts[inside], axis=0)


def add_boxes(recording: Recording, reader: SweepReader, choice: ClassChoice) -> None:
    """A frame with no file stays unlabelled. `reader` is for the frames' paths as they are now."""
    folder = LabelFolder(recording.root)
    frames = {posixpath.basename(each.token): each for each in recording.frames}
    strays = [path.name for name, path in folder.files.items() if name not in frames]
    warn_unused(recording.root, "these labels belong to no frame", strays)
    names = [name for name in frames if name in folder.files]
    if not (names and recording.lidars):
        return
    labelled = [(frames[name], folder.read(name)) for name in progress(names, "Labels")]
    matrix, main = _frame_of_labels(recording, labelled, reader), recording.lidars[0]
    for name, (sample, labels) in zip(names, labelled):
        boxes = _placed(labels, matrix)
        if sample.frame.smooth_pose is not None and np.array_equal(matrix, main.mounting):
            _follow_deskewing(boxes, sample, recording, reader)
        features = [Feature(label.name, {}, [box]) for label, box in zip(labels, boxes)]
        by_class = choice.sort(MapFile(features), folder.files[name])
        sample.boxes = {key: np.array(by_class[key]) for key in sorted(by_class)}


def box_classes_of(samples: Sequence[Sample]) -> list[str]:
    return sorted({name for each in samples for name in each.boxes or ()})


def check_boxes(recording: Recording, options: Mapping[str, Any]) -> None:
    reader, fits = SweepReader(recording.root, options), []
    for sample in spread([each for each in recording.posed if each.boxes], CHECKED_FRAMES):
        points, by_class = reader.read(sample.frame), sample.boxes or {}
        fits += [fit_box(points, box) for box in label_boxes(by_class, list(by_class)).boxes]
    fault = box_fault(fits)
    if fault:
        raise InputError(
            f"{recording.root}: of the labels that were checked, {fault}. To see them, run "
            "`mmvoxel inspect` on the folder, with --picture"
        )


def drop_unlabelled(recording: Recording) -> None:
    """Keeps those that are earlier sweeps of a labelled frame."""
    link_sweeps(recording.posed)
    labelled = [each for each in recording.posed if each.boxes is not None]
    used = {x.points for each in labelled for x in (each.frame, *each.sweeps)}
    recording.posed[:] = [each for each in recording.posed if each.frame.points in used]


def listed_split(root: Path, samples: Sequence[Sample]) -> np.ndarray | None:
    """By ImageSets/, as OpenPCDet and mmdet3d have it. For KITTI, that is beside training/."""
    folder = (root.parent if root.name == "training" else root) / "ImageSets"
    paths = [folder / "train.txt", folder / "val.txt"]
    if not all(map(Path.is_file, paths)):
        return None
    train, val = (set(read_text(path).split()) for path in paths)
    if train & val:
        raise InputError(f"{paths[0]} and val.txt both have {min(train & val)}; keep it in one")
    tokens = [each.token for each in samples]
    warn_unused(folder, "no labelled frame has these names", sorted((train | val) - set(tokens)))
    warn_unused(folder, "these frames are in neither list", sorted(set(tokens) - train - val))
    print(f"The split is that of {folder}")
    return np.array([TRAIN if x in train else VAL if x in val else UNUSED for x in tokens])

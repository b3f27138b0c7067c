"""Gives a recording's frames their labelled boxes, moved as their clouds were."""

from __future__ import annotations

import posixpath
from dataclasses import replace
from functools import partial
from typing import List, Sequence, Tuple

import numpy as np

from ....errors import InputError
from ....io.box_files import Label, LabelFolder
from ....io.map_files import Feature, MapFile
from ....io.points import read_points
from ....progress import note, progress, warn_unused
from ...box_faults import MARGIN, box_fault, fit_box
from ...boxes import holds, upright, wrap_angles
from ...index import Sample, Sweep
from ...polylines import transform
from ...recordings.lidar_rig import LidarSetup
from ...recordings.recording import Recording
from ...sweeps import SweepReader, has_no_return, link_sweeps, spread
from .class_choice import ClassChoice

CHECKED_FRAMES = 32
KITTI_VIEW = 0.86  # the tangent of half the angle that its camera sees
Labelled = Sequence[Tuple[Sample, List[Label]]]


def _placed(labels: Sequence[Label], matrix: np.ndarray) -> np.ndarray:
    poses = matrix @ np.reshape([each.pose for each in labels], (-1, 4, 4))
    boxes = upright(poses, np.reshape([each.size for each in labels], (-1, 3)))
    written = np.array([each.yaw for each in labels])
    return np.c_[boxes[:, :6], written + wrap_angles(boxes[:, 6] - written)]


def _frame_of_labels(recording: Recording, labelled: Labelled, reader: SweepReader) -> np.ndarray:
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
    boxes: np.ndarray, frame: Sweep, lidar: LidarSetup, reader: SweepReader
) -> None:
    """They were drawn on the main lidar's raw sweep, so each moves as its points did."""
    path, mounting, timing = reader.root / frame.points, lidar.mounting, lidar.timing
    if not (timing and frame.source and frame.smooth_pose is not None and len(boxes)):
        return
    raw = read_points(path, **reader.options)[:, :3]
    has_return = np.isfinite(raw).all(1) & ~has_no_return(raw)
    times = read_points(path, [timing.column] * 3)[has_return, 0]
    is_timed = np.isfinite(timing.seen_at(times, frame.timestamp))
    raw = transform(raw[has_return][is_timed], mounting)  # the first rows of the frame's cloud
    shifts = reader.read(frame)[: len(raw), :3] - raw
    for box, inside in zip(boxes, holds(raw, boxes, MARGIN)):
        if inside.any():
            box[:3] += np.median(shifts[inside], axis=0)


def _in_view(reader: SweepReader, frame: Sweep, **_: object) -> np.ndarray:
    points = reader.read(frame)
    return points[np.abs(points[:, 1]) < KITTI_VIEW * points[:, 0]]


def add_boxes(recording: Recording, reader: SweepReader, choice: ClassChoice) -> set[str]:
    """Returns their classes. A frame with no file stays unlabelled."""
    folder = LabelFolder(recording.root)
    frames = {posixpath.basename(each.token): each for each in recording.frames}
    strays = [path.name for name, path in folder.files.items() if name not in frames]
    warn_unused(recording.root, "these labels belong to no frame", strays)
    names = [name for name in frames if name in folder.files]
    if not (names and recording.lidars):
        return set()
    labelled = [(frames[name], folder.read(name)) for name in progress(names, "Labels")]
    matrix, main = _frame_of_labels(recording, labelled, reader), recording.lidars[0]
    is_view = folder.files[names[0]].parent.name == "label_2"  # KITTI labels what its camera sees
    for name, (sample, labels) in zip(names, labelled):
        boxes = _placed(labels, matrix)
        if np.array_equal(matrix, main.mounting):
            _follow_deskewing(boxes, sample.frame, main, reader)
        is_view &= all(abs(y) - sum(size) < KITTI_VIEW * x for x, y, _, *size in boxes[:, :5])
        found = MapFile([Feature(label.name, {}, [box]) for label, box in zip(labels, boxes)])
        sample.boxes = {k: np.array(x) for k, x in choice.sort(found, folder.files[name]).items()}
    if is_view:
        note(f"{recording.root}: only the camera's view is labelled, so the clouds are cut to it")
        for sample, _ in labelled:
            sample.frame = replace(sample.frame, source=partial(_in_view, reader, sample.frame))
    return {name for sample, _ in labelled for name in sample.boxes or ()}


def check_boxes(recording: Recording, reader: SweepReader) -> None:
    fits = []
    for sample in spread([each for each in recording.posed if each.boxes], CHECKED_FRAMES):
        points = reader.read(sample.frame)
        fits += [fit_box(points, box) for own in (sample.boxes or {}).values() for box in own]
    if fault := box_fault(fits):
        raise InputError(f"{recording.root}: {fault}. `mmvoxel inspect --picture` draws them")


def drop_unlabelled(recording: Recording) -> None:
    """Keeps those that are earlier sweeps of a labelled frame."""
    labelled = [each for each in recording.posed if each.boxes is not None]
    if not labelled:
        raise InputError(f"no frame of {recording.root} has labels; name each file like its cloud")
    share = f"{len(labelled):,} of {len(recording.posed):,} frames are labelled"
    print(f"{recording.root}: {share}, {sum(not x.boxes for x in labelled):,} with no object")
    link_sweeps(recording.posed)
    used = {x.points for each in labelled for x in (each.frame, *each.sweeps)}
    recording.posed[:] = [each for each in recording.posed if each.frame.points in used]

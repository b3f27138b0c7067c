"""Writes each frame's results and picture, and replaces only the same frame's."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, Callable, Sequence

from ..data.index import Sample
from ..data.recordings.frames import Frames
from ..data.sweeps import SweepReader
from ..diagnostics.pictures import check_picture_path, file_name_for
from ..errors import InputError, OutputError
from ..io.files import check_replaceable, read_json, replacing
from ..progress import progress, say
from .predict import FramePredictor


def _source(origin: str, out: Path) -> str:
    """Relative, so that a project's folder can be moved, and its results shared."""
    return Path(os.path.relpath(Path(origin).resolve(), out.resolve().parent)).as_posix()


def _check_same_frame(out: Path, origin: str) -> None:
    """Two drives may well name their frames alike."""
    if not (out.is_file() and out.stat().st_size):
        return
    earlier = read_json(out).get("source")
    if earlier != _source(origin, out):
        raise OutputError(
            f"{out} holds the results of {earlier or 'an earlier run'}, and those of {origin} "
            "would replace them; choose another --out-dir, or delete them"
        )


def name_outputs(
    sources: Sequence[Frames], out_dir: Path, draws: bool
) -> dict[str, tuple[Frames, int]]:
    """Each frame's place, by the stem of its outputs. All are checked before any is written."""
    places: dict[str, tuple[Frames, int]] = {}
    origins: dict[str, str] = {}
    for frames in sources:
        for position, sample in enumerate(frames.samples):
            # A token in an index may be any text, and a file's stem is already a name.
            file = Path(sample.frame.points)
            is_safe = sample.token in (file.stem, file.name)
            stem = sample.token if is_safe else file_name_for(sample.token, "")
            origin = SweepReader(frames.root).name_of(sample)
            if origins.setdefault(stem, origin) != origin:
                raise InputError(
                    f"{origins[stem]} and {origin} would both be written as {stem}.json; predict "
                    "them into different folders"
                )
            places[stem], remedy = (frames, position), "choose another --out-dir"
            check_replaceable(out_dir / f"{stem}.json", b'{"sample_token"', remedy)
            _check_same_frame(out_dir / f"{stem}.json", origin)
            if draws:
                check_picture_path(out_dir / f"{stem}.png", remedy)
    return places


def _placings(frames: Frames, posed: set[str], box: Sequence[float]) -> dict[str, dict[str, Any]]:
    """By token, for each frame that fits a map: what `fuse` needs to know besides its pose."""
    shared: dict[str, Any] = {"range": [*box[:2], *box[3:5]]}
    if frames.projection and frames.projection.placement():
        shared["projection"] = frames.projection.settings
    found = {} if frames.recordings else dict.fromkeys(posed, shared)
    for recording in frames.recordings:
        if world := recording.world:
            first, last = ([x.timestamp, x.pose.tolist()] for x in (world.first, world.last))
            name = f"{recording.root.resolve().name} at {first[0]} ns"
            own = {**shared, "world": {name: {**world._asdict(), "first": first, "last": last}}}
            fitting = (x for x in recording.posed if Path(x.token).name not in recording.misplaced)
            found.update({each.token: own for each in fitting})
    return found


def write_predictions(
    predictor: FramePredictor,
    places: dict[str, tuple[Frames, int]],
    out_dir: Path,
    score_thr: float,
    merged: bool,
    draws: bool,
    add_posed: Callable[[Frames, Sample, Sequence[Any]], None],
) -> list[str]:
    """Each frame that has a pose also goes to `add_posed`. Returns the others' tokens."""
    sources = {id(frames): frames for frames, _ in places.values()}
    posed = {key: {each.token for each in sources[key].posed()} for key in sources}
    box = predictor.model.point_cloud_range
    placings = {key: _placings(sources[key], posed[key], box) for key in sources}
    task, unplaced = predictor.task, []
    for stem, (frames, position) in progress(places.items(), "Predicting"):
        out, picture = out_dir / f"{stem}.json", out_dir / f"{stem}.png" if draws else None
        sample = frames.samples[position]
        records = predictor.predict(frames, sample, picture, score_thr, merged)
        origin = SweepReader(frames.root).name_of(sample)
        result: dict[str, Any] = {"sample_token": sample.token, task.records_key: records}
        result["source"] = _source(origin, out)
        if sample.token in posed[id(frames)]:
            result.update(timestamp=sample.frame.timestamp, pose=sample.frame.pose.tolist())
            result.update(placings[id(frames)].get(sample.token, {}))
            add_posed(frames, sample, records)
        else:
            unplaced.append(sample.token)
        with replacing(out) as partial:
            partial.write_text(json.dumps(result))
        written = f"{out} and {picture.name}" if picture else out
        say(f"{origin}: {len(records)} {task.records_name}; wrote {written}")
    return unplaced

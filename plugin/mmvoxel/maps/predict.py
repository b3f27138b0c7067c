"""Predicts frames that have no polylines, and writes the results, replacing no user's file."""

from __future__ import annotations

import json
import warnings
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np
import torch

from ..data.dataset import MapDataset, view_reader_for
from ..data.index import Sample
from ..data.recordings.frames import Frames
from ..data.sweeps import POINT_COLUMNS, SweepReader, as_features, warn_without_sweeps
from ..diagnostics.camera_faults import diagnose_cameras
from ..diagnostics.diagnosis import diagnose, wrong_intensity
from ..diagnostics.pictures import check_picture_path, draw_scene, file_name_for, photos_of
from ..errors import InputError
from ..io.files import check_replaceable, replacing
from ..progress import progress, say, warn_unused
from ..settings import with_defaults
from .inference import MapInference
from .model import MapTRv2
from .results import as_vectors
from .world_lines import writing_geojson

_SWEEP_SETTINGS = ("sweeps", "remove_close", "intensity_scale", "pad_empty_sweeps", "use_lidar")
MAX_TIME_LAG = 10.0  # in seconds. Ring numbers and timestamps go beyond it.


def _checked_as_merged(cloud: np.ndarray, name: str) -> np.ndarray:
    if cloud.shape[1] < len(POINT_COLUMNS):
        raise InputError(
            f"{name} has {cloud.shape[1]} columns, but a merged cloud needs x, y, z, intensity and "
            "time lag; name them with `columns`, or do not call it merged"
        )
    lags = cloud[np.isfinite(cloud[:, 4]), 4]
    if len(lags) and np.abs(lags).max() > MAX_TIME_LAG:
        raise InputError(
            f"{name} has values from {lags.min():g} to {lags.max():g} in its fifth column, but a "
            f"time lag is in seconds, up to {MAX_TIME_LAG:g}. If that is the ring or a timestamp, "
            "do not call the cloud merged."
        )
    return cloud


class FramePredictor:
    """Prepares each frame as the config's test split would."""

    def __init__(self, model: MapTRv2, dataset_settings: Mapping[str, Any]) -> None:
        self.model = model
        self.dataset_settings = with_defaults(MapDataset, dataset_settings)
        self._view_reader = view_reader_for(self.dataset_settings["images"])

    def as_module(self) -> MapInference:
        return MapInference(self.model, self.dataset_settings["intensity_scale"])

    def prepare(
        self, frames: Frames, sample: Sample, merged: bool = False, **sweep_settings: Any
    ) -> dict[str, Any]:
        """The frame as a dataset item."""
        settings = {name: self.dataset_settings[name] for name in _SWEEP_SETTINGS}
        reader = SweepReader(frames.root, frames.reader, **{**settings, **sweep_settings})
        if self._view_reader and not sample.cameras:
            raise InputError(
                f"the model needs images, but {reader.name_of(sample)} comes with none; pass an "
                "index or a folder that has cameras"
            )
        if frames.root != Path() and sample.token == frames.samples[0].token and not merged:
            sweeps = reader.sweeps if reader.use_lidar else 0
            warn_without_sweeps(frames.samples, sweeps, frames.root)
        name, cloud = reader.name_of(sample), reader.read(sample.frame)
        has_lidar = "lidar" in self.model.sensors
        if merged and not has_lidar:
            raise InputError("the model has no lidar branch, so it cannot take a merged cloud")
        problems = []
        if has_lidar:
            misfit = diagnose(cloud, self.model.point_cloud_range)
            problems.append(misfit or wrong_intensity(cloud, reader.intensity_scale))
        if merged:
            points = as_features(_checked_as_merged(cloud, name), reader.intensity_scale, True)
        else:
            points = reader.merge(sample, cloud)
        item: dict[str, Any] = {"points": torch.from_numpy(points), "name": name}
        if self._view_reader:
            item["views"] = self._view_reader.read(sample, frames.root)
            problems.append(diagnose_cameras(sample, frames.root))
        for problem in (each for each in problems if each and each.kind != "image"):
            warnings.warn(f"{name}: {problem.message}", stacklevel=4)
        return item

    def predict(
        self,
        frames: Frames,
        sample: Sample,
        picture: Path | None,
        score_thr: float,
        merged: bool = False,
    ) -> list[dict[str, Any]]:
        """MapTR's vectors."""
        model, item = self.model, self.prepare(frames, sample, merged)
        (found,) = model.predict_samples([item])
        vectors = as_vectors(found, model.classes)
        if picture:
            draw_scene(
                picture,
                item["points"].numpy(),
                model.point_cloud_range,
                model.classes,
                None,
                found,
                score_thr,
                Path(item["name"]).name,
                photos=photos_of(sample, frames.root) if self._view_reader else (),
                ground_z=model.ground_z,
            )
        return [vector for vector in vectors if vector["confidence_level"] >= score_thr]


def name_outputs(sources: Sequence[Frames], out_dir: Path) -> dict[str, tuple[Frames, int]]:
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
            check_picture_path(out_dir / f"{stem}.png", remedy)
    return places


def write_predictions(
    predictor: FramePredictor,
    places: dict[str, tuple[Frames, int]],
    out_dir: Path,
    score_thr: float,
    merged: bool = False,
    geojson: Path | None = None,
) -> None:
    sources = {id(frames): frames for frames, _ in places.values()}
    posed = {key: {each.token for each in sources[key].posed()} for key in sources}
    unplaced = []
    with writing_geojson(geojson) as add_to_geojson:
        for stem, (frames, position) in progress(places.items(), "Predicting"):
            out, picture = out_dir / f"{stem}.json", out_dir / f"{stem}.png"
            sample = frames.samples[position]
            vectors = predictor.predict(frames, sample, picture, score_thr, merged)
            result: dict[str, Any] = {"sample_token": sample.token, "vectors": vectors}
            if sample.token in posed[id(frames)]:
                result.update(timestamp=sample.frame.timestamp, pose=sample.frame.pose.tolist())
                add_to_geojson(frames, sample, vectors)
            else:
                unplaced.append(sample.token)
            with replacing(out) as partial:
                partial.write_text(json.dumps(result))
            origin = SweepReader(frames.root).name_of(sample)
            say(f"{origin}: {len(vectors)} polylines; wrote {out} and {picture.name}")
    if geojson:
        warn_unused(geojson, "these frames have no pose, and are left out", unplaced)
        say(f"Wrote {geojson}")

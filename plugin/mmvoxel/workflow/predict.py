"""Predicts frames that have no labels, from input that is prepared as training's was."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..data.dataset import view_reader_for
from ..data.index import Index, Sample
from ..data.old_indexes import check_not_cut
from ..data.recordings.as_trained import frames_as_trained
from ..data.recordings.frames import Frames
from ..data.sweeps import POINT_COLUMNS, SweepReader, as_features, describe_no_sweeps, spread
from ..diagnostics.camera_faults import NEW_RIG, diagnose_cameras
from ..diagnostics.diagnosis import Problem, diagnose, wrong_intensity
from ..diagnostics.expected_input import CHECKED_FRAMES, ExpectedInput, refuse_usual
from ..diagnostics.pictures import draw_scene, photos_of
from ..errors import InputError
from ..progress import warn
from ..settings import with_defaults
from .task import IndexTask

_SWEEP_SETTINGS = ("sweeps", "remove_close", "intensity_scale", "pad_empty_sweeps", "use_lidar")
_FACTS = {"lidar": ("sweeps", "remove_close", "pad_empty_sweeps"), "camera": ("images",)}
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

    def __init__(self, task: IndexTask, expected: ExpectedInput) -> None:
        self.task, self.model, self.expected = task, task.build_model(), expected
        self.dataset_settings = with_defaults(task.dataset_class, task.dataset_settings("test"))
        levels = expected.preparation.intensity
        if levels and not any(levels):  # the weights for that column have never been trained
            self.dataset_settings["intensity_scale"] = 0.0
        self._view_reader = view_reader_for(self.dataset_settings.get("images"))
        self.sweeps: int = self.dataset_settings["sweeps"] if "lidar" in self.model.sensors else 0

    def facts(self) -> dict[str, Any]:
        """How to make the model's input, for an export's metadata."""
        names = (name for sensor in self.model.sensors for name in _FACTS[sensor])
        settings = {name: self.dataset_settings[name] for name in names}
        return {"preparation": self.expected.preparation.as_json(), **settings}

    def reader_for(self, frames: Frames, **changed: Any) -> SweepReader:
        settings = {name: self.dataset_settings[name] for name in _SWEEP_SETTINGS}
        return SweepReader(frames.root, frames.reader, **{**settings, **changed})

    def frames_in(self, path: Path, merged: bool = False, **given: Any) -> Frames:
        """Reads them as training's were read, and refuses them if they do not fit the model."""
        with_cameras = "camera" in self.model.sensors
        frames = frames_as_trained(path, self.expected.preparation, with_cameras, merged, **given)
        if isinstance(frames.samples, Index):
            check_not_cut(frames.samples)
            self.expected.check_dataset(str(path), frames.preparation)
        else:
            self.expected.check_recording(str(path), frames.preparation)
        is_a_drive = frames.recordings or isinstance(frames.samples, Index)
        merges = self.sweeps and is_a_drive and len(frames.samples) > 1 and not merged
        if merges and not any(x.sweeps for x in spread(frames.samples)):
            # Training refuses such data since it began to keep the record.
            if self.expected.preparation.intensity and not self.reader_for(frames).pad_empty_sweeps:
                raise InputError(describe_no_sweeps(self.sweeps, path))
            warn(describe_no_sweeps(self.sweeps, path))
        self.check(frames)
        return frames

    def _camera_problem(self, frames: Frames, sample: Sample) -> Problem | None:
        problem = diagnose_cameras(sample, frames.root)
        if problem or not (sample.cameras and self._view_reader):
            return problem
        views = self._view_reader.read(sample, frames.root)
        return Problem("camera", NEW_RIG) if self.model.camera_branch.is_new_rig(views) else None

    def check(self, frames: Frames, has_fitted: bool = False) -> bool:
        """Refuses frames most of which have the same fault. Returns whether some have none.

        Once a drive's frames have fitted, the cameras and the lidar's frame are known to be right.
        """
        reader, samples = self.reader_for(frames), spread(frames.samples, CHECKED_FRAMES)
        if self._view_reader and not has_fitted:
            found = [(reader.name_of(x), self._camera_problem(frames, x)) for x in samples]
            refuse_usual(found, self.expected.ignored)
        if "lidar" not in self.model.sensors:
            return True
        return self.expected.check_clouds(samples, reader, self.model.point_cloud_range, has_fitted)

    def prepare(
        self, frames: Frames, sample: Sample, merged: bool = False, **sweep_settings: Any
    ) -> dict[str, Any]:
        """The frame as a dataset item. A fault of this one frame is only a warning."""
        reader = self.reader_for(frames, **sweep_settings)
        if self._view_reader and not sample.cameras:
            raise InputError(
                f"the model needs images, but {reader.name_of(sample)} comes with none; pass an "
                "index or a folder that has cameras"
            )
        name, cloud = reader.name_of(sample), reader.read(sample.frame)
        has_lidar = "lidar" in self.model.sensors
        if merged and not has_lidar:
            raise InputError("the model has no lidar branch, so it cannot take a merged cloud")
        problems = []
        if has_lidar:
            scale, is_known = (
                self.dataset_settings["intensity_scale"],
                self.expected.preparation.intensity,
            )
            judge = self.expected.other_intensity if is_known else wrong_intensity
            problems.append(diagnose(cloud, self.model.point_cloud_range) or judge(cloud, scale))
        if merged:
            points = as_features(_checked_as_merged(cloud, name), reader.intensity_scale, True)
        else:
            points = reader.merge(sample, cloud)
        item: dict[str, Any] = {"points": torch.from_numpy(points), "name": name}
        if self._view_reader:
            item["views"] = self._view_reader.read(sample, frames.root)
            problems.append(diagnose_cameras(sample, frames.root))
        for problem in (
            each for each in problems if each and each.kind not in ("image", *self.expected.ignored)
        ):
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
        """The polylines or boxes, as records."""
        model, item = self.model, self.prepare(frames, sample, merged)
        (found,) = model.predict_samples([item])
        records = self.task.as_records(found)
        if picture:
            draw_scene(
                picture,
                item["points"].numpy(),
                model.point_cloud_range,
                self.task.classes,
                predicted=found,
                score_thr=score_thr,
                title=Path(item["name"]).name,
                photos=photos_of(sample, frames.root) if self._view_reader else (),
                ground_z=model.ground_z,
            )
        return [each for each in records if each["confidence_level"] >= score_thr]

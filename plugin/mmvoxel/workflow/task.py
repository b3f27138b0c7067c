"""A task whose model trains on an index.

Its config writes `point_cloud_range`, the classes, `data_root` and `dataset` once. They are copied
to where they are used only as each part is built, so an override always reaches every part.
"""

from __future__ import annotations

import dataclasses
from abc import abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Mapping, Protocol, Sequence, TypeVar

from ..checks import as_cap
from ..data.dataset import AUTO, FrameDataset, automatic_scale, preparation_of
from ..data.index import Index
from ..data.preparation import Preparation
from ..diagnostics.inspection import Inspector
from ..errors import InputError
from ..settings import check_names, settings_for, with_defaults
from ..task import SPLITS, Task, by_split
from .data_checks import check_samples
from .steps import SampleResult

AnyIndexTask = TypeVar("AnyIndexTask", bound="IndexTask")


class Scores(Protocol):
    def as_dict(self) -> dict[str, float]: ...

    def table(self) -> str: ...


@dataclass(frozen=True)
class IndexTask(Task):
    name = "indexed"
    uses_mmdet3d = False
    kind: ClassVar[str]  # as messages call its model
    classes_setting: ClassVar[str]
    records_key: ClassVar[str]  # of a frame's results in JSON
    records_name: ClassVar[str]  # as messages call them
    metric: ClassVar[str]  # which --eval takes, beside mAP
    dataset_class: ClassVar[type[FrameDataset]]

    listed_classes: Sequence[str] | None
    dataset: Mapping[str, Any]  # the settings that all splits share
    data: Mapping[str, Any]  # each split's own, and the loaders' sizes
    bright_intensity: float | None = None  # what "auto" scales the brightest points to
    open_scales: Mapping[str, float] = field(default_factory=dict)  # by split, from `completed`

    @abstractmethod
    def build_model(self) -> Any:
        """A module with `RunnerSteps`, `predict_samples`, `sensors`, `ground_z` and its range."""

    @abstractmethod
    def as_records(self, found: Any) -> list[dict[str, Any]]:
        """A frame's predictions or truth, for JSON."""

    @abstractmethod
    def score(self, results: Sequence[SampleResult], model: Any) -> Scores: ...

    @abstractmethod
    def score_names(self) -> list[str]: ...

    @property
    def classes(self) -> list[str]:
        return list(self.listed_classes or ())

    @property
    def batch_size(self) -> int:
        """In training, of one rank."""
        return as_cap("data.samples_per_gpu", self.data.get("samples_per_gpu", 1), optional=False)

    @property
    def workers(self) -> int:
        workers = self.data.get("workers_per_gpu")
        return as_cap("data.workers_per_gpu", workers, optional=False) if workers else 0

    @property
    def _reads_lidar(self) -> bool:
        """A user's subclass, or a detector, may have no `lidar_encoder`."""
        return bool(self.model.get("lidar_encoder", not self.model.get("camera_encoder")))

    def _shared(self) -> dict[str, Any]:
        box = self.point_cloud_range or self.model.get("point_cloud_range")
        return {"point_cloud_range": box, "classes": self.classes}

    def dataset_defaults(self) -> dict[str, Any]:
        return {**self._shared(), "data_root": self.data_root, **self.dataset}

    def dataset_settings(self, split: str) -> dict[str, Any]:
        own = self.data.get(split) or {}
        is_like_val = split == "test" and "ann_file" not in own
        shared = self.dataset_settings("val") if is_like_val else self.dataset_defaults()
        settings = settings_for(self.dataset_class, {**shared, **own})
        if split in self.open_scales and settings.get("intensity_scale", AUTO) == AUTO:
            settings["intensity_scale"] = self.open_scales[split]
        return settings

    def _training_index(self) -> Index | None:
        """None if it is not there, as where a model is only used."""
        settings = self.dataset_settings("train")
        path = Path(settings.get("data_root") or "", settings.get("ann_file") or "")
        return Index(path) if path.is_file() else None

    def _scale_by_data(self) -> float | None:
        """Public datasets and indexes from before the record have it only if they ask."""
        given = self.dataset_settings("train").get("intensity_scale")
        if given not in (None, AUTO):
            return given
        index = self._training_index()
        is_open = given or (index and index.preparation)
        return automatic_scale(index, self.bright_intensity) if index and is_open else None

    def _intensity_scale(self) -> object:
        splits = (self.dataset_settings(split) for split in ("train", "test"))
        return by_split(*(with_defaults(self.dataset_class, x)["intensity_scale"] for x in splits))

    def completed(self: AnyIndexTask, trained: Mapping[str, Any]) -> AnyIndexTask:
        scale = trained.get("intensity_scale", AUTO)
        if scale == AUTO:
            scale = self._scale_by_data() if self._reads_lidar else 1.0
        if isinstance(scale, Mapping):  # the splits disagreed
            scales = {"val": scale["test"], **scale}
        else:
            scales = {} if scale is None else dict.fromkeys(SPLITS, scale)
        return dataclasses.replace(self, open_scales=scales)

    def preparation(self) -> Preparation:
        index = self._training_index()
        if index and self._reads_lidar:
            return preparation_of(index)
        levelling = index.preparation.levelling if index and index.preparation else None
        return Preparation(levelling=levelling)  # which turns the cameras too

    def build_dataset(self, split: str) -> FrameDataset:
        settings = self.dataset_settings(split)
        for name in ("data_root", "ann_file"):
            if not settings.get(name):
                raise InputError(f"the config has no {name} for data.{split}; see docs/data.md")
        return self.dataset_class(**settings)

    def check_settings(self) -> None:
        """Refuses unknown ones, and parts that would disagree about the classes or the range."""
        shared = self._shared()
        if not (shared["point_cloud_range"] and self.classes and self.data):
            raise InputError(f"the config needs point_cloud_range, {self.classes_setting} and data")
        check_names("data", self.data, ("samples_per_gpu", "workers_per_gpu", *SPLITS))
        classes, box = list(shared["classes"]), list(shared["point_cloud_range"])
        parts = {"model": {**shared, **self.model}, "dataset": self.dataset_defaults()}
        parts.update({f"data.{split}": self.dataset_settings(split) for split in SPLITS})
        for place, settings in parts.items():
            own_classes, own_box = list(settings["classes"]), list(settings["point_cloud_range"])
            if own_classes != classes:
                raise InputError(
                    f"{place}.classes is {own_classes}, but {self.classes_setting} is {classes}, "
                    f"so the labels would be mixed up; set only {self.classes_setting}"
                )
            if own_box[:2] + own_box[3:5] != box[:2] + box[3:5]:
                raise InputError(
                    f"{place}.point_cloud_range is {own_box}, but point_cloud_range is {box}; set "
                    "only the one at the top of the config"
                )

    def inspector(self, split: str) -> Inspector:
        dataset, settings = self.build_dataset(split), self._voxel_settings(split)
        settings["point_cloud_range"] = settings["point_cloud_range"] or dataset.point_cloud_range
        settings["use_cameras"] = bool(dataset.view_reader)
        return Inspector(str(dataset.index.path), dataset.index, dataset.reader, **settings)

    def check_data(self) -> None:
        check_samples(self.inspector("train"), self._reads_lidar, self.ignore_mismatch)

    def check_save_best(self, where: str, names: str | Sequence[str] | None) -> None:
        """Now, and not after the first validation."""
        known = [*self.score_names(), "auto"]
        for name in [names] if isinstance(names, str) else names or ():
            if name not in known:
                raise InputError(f"{where}.save_best is {name!r}; use one of {', '.join(known)}")

"""The task of predicting a map's polylines.

Its config writes `point_cloud_range`, `map_classes`, `data_root` and `dataset` once. They are
copied to where they are used only as each part is built, so an override always reaches every part.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Mapping, Sequence

from torch import Tensor, nn

from ..checks import as_cap
from ..data.dataset import AUTO, MapDataset, automatic_scale, preparation_of
from ..data.index import Index
from ..data.polylines import MAPTR_CLASSES
from ..data.preparation import Preparation
from ..diagnostics.inspection import Inspector
from ..errors import InputError
from ..layers.building import names_own_class
from ..settings import check_names, settings_for, with_defaults
from ..task import SPLITS, Task, by_split
from . import maptr_checkpoints
from .cameras.branch import CameraBranch
from .data_checks import check_samples
from .head import MapHead, variant_of
from .lidar_model import MAP_MODELS
from .model import MapTRv2

DATASET_TYPE = "mmvoxel.MapDataset"


def _own_class(model: object) -> type[MapTRv2] | None:
    if not (isinstance(model, Mapping) and model.get("type")):
        return None
    return next((each for each in MAP_MODELS if names_own_class(model, each)), None)


def is_map(model: object, data: Mapping[str, Any]) -> bool:
    """By the model or, since a user's subclass may not be imported yet, by the dataset."""
    train = data.get("train")
    reads_index = isinstance(train, Mapping) and str(train.get("ann_file")).endswith(".jsonl")
    return bool(_own_class(model) or (reads_index and model is not None))


@dataclass(frozen=True)
class MapTask(Task):
    name = "maps"
    uses_mmdet3d = False

    map_classes: Sequence[str] | None
    dataset: Mapping[str, Any]  # the settings that all splits share
    data: Mapping[str, Any]  # each split's own, and the loaders' sizes
    registered_class: type | None  # what a registry has under the model's type
    open_scales: Mapping[str, float] = field(default_factory=dict)  # by split, from `completed`

    @property
    def model_class(self) -> type[MapTRv2]:
        found = _own_class(self.model) or self.registered_class
        if not (isinstance(found, type) and issubclass(found, MapTRv2)):
            known = ", ".join(f"'mmvoxel.{each.__name__}'" for each in MAP_MODELS)
            raise InputError(
                f"model.type is {self.model.get('type')!r}, which is not a map model. Use {known}, "
                "or a subclass that a module in custom_imports registers."
            )
        return found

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
        """A user's subclass may have no `lidar_encoder`."""
        return bool(self.model.get("lidar_encoder", not self.model.get("camera_encoder")))

    def _shared(self) -> dict[str, Any]:
        return {
            "point_cloud_range": self.point_cloud_range or self.model.get("point_cloud_range"),
            "classes": self.map_classes or self.model.get("classes") or MAPTR_CLASSES,
        }

    def model_settings(self) -> dict[str, Any]:
        return settings_for(self.model_class, {**self._shared(), **self.model})

    def dataset_defaults(self) -> dict[str, Any]:
        return {**self._shared(), "data_root": self.data_root, **self.dataset}

    def dataset_settings(self, split: str) -> dict[str, Any]:
        own = self.data.get(split) or {}
        is_like_val = split == "test" and "ann_file" not in own
        shared = self.dataset_settings("val") if is_like_val else self.dataset_defaults()
        settings = settings_for(MapDataset, {**shared, **own})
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
        return automatic_scale(index) if index and (given or index.preparation) else None

    def settings_in(self, weights: Mapping[str, Tensor]) -> dict[str, Any]:
        variant = variant_of(weights, "head.")
        return {"head.variant": variant} if variant else {}

    def completed(self, trained: Mapping[str, Any]) -> MapTask:
        model, head = self.model, self.model.get("head") or {}
        if trained.get("head.variant") == "light" and "variant" not in head:
            model = {**model, "head": {**head, "variant": "light"}}
        scale = trained.get("intensity_scale", AUTO)
        if scale == AUTO:
            scale = self._scale_by_data() if self._reads_lidar else 1.0
        if isinstance(scale, Mapping):  # the splits disagreed
            scales = {"val": scale["test"], **scale}
        else:
            scales = {} if scale is None else dict.fromkeys(SPLITS, scale)
        return dataclasses.replace(self, model=model, open_scales=scales)

    def preparation(self) -> Preparation:
        index = self._training_index()
        if index and self._reads_lidar:
            return preparation_of(index)
        levelling = index.preparation.levelling if index and index.preparation else None
        return Preparation(levelling=levelling)  # which turns the cameras too

    def build_model(self) -> MapTRv2:
        return self.model_class(**self.model_settings())

    def build_dataset(self, split: str) -> MapDataset:
        settings = self.dataset_settings(split)
        for name in ("data_root", "ann_file"):
            if not settings.get(name):
                raise InputError(f"the config has no {name} for data.{split}; see docs/data.md")
        return MapDataset(**settings)

    def _check_sensors(self, split: str) -> None:
        settings = self.dataset_settings(split)
        if (self.model.get("camera_encoder") is not None) != bool(settings.get("images")):
            raise InputError(
                f"model.camera_encoder and the images of data.{split} go together, but only one is "
                "set; set dataset.images=dict(size=(HEIGHT, WIDTH)) for cameras, or else None"
            )
        if self.model.get("lidar_encoder") is not None and not settings.get("use_lidar", True):
            raise InputError(f"the model has a lidar_encoder, so data.{split} needs use_lidar=True")

    def check_settings(self) -> None:
        """Refuses unknown ones, and parts that would disagree about the classes or the range."""
        shared = self._shared()
        if not (shared["point_cloud_range"] and self.data):
            raise InputError("a map config needs point_cloud_range and data; see docs/maps.md")
        check_names("data", self.data, ("samples_per_gpu", "workers_per_gpu", *SPLITS))
        if _own_class(self.model):
            for split in SPLITS:
                self._check_sensors(split)
        parts = {f"data.{split}": self.dataset_settings(split) for split in SPLITS}
        parts = {"model": self.model_settings(), "dataset": self.dataset_defaults(), **parts}
        classes, box = list(shared["classes"]), list(shared["point_cloud_range"])
        for place, settings in parts.items():
            own_classes, own_box = list(settings["classes"]), list(settings["point_cloud_range"])
            if own_classes != classes:
                raise InputError(
                    f"{place}.classes is {own_classes}, but map_classes is {classes}, so the "
                    "labels would be mixed up; set only map_classes"
                )
            if own_box[:2] + own_box[3:5] != box[:2] + box[3:5]:
                raise InputError(
                    f"{place}.point_cloud_range is {own_box}, but point_cloud_range is {box}; set "
                    "only the one at the top of the config"
                )

    def _weight_settings(self) -> dict[str, Any]:
        datasets = [with_defaults(MapDataset, self.dataset_settings(x)) for x in ("train", "test")]
        found = self.model_class.meaning(self.model_settings())
        if "lidar" in found.get("sensors", ["lidar"]):
            found["intensity_scale"] = by_split(*(each["intensity_scale"] for each in datasets))
        if all(each["images"] for each in datasets):
            for name in ("size", "scale", "canvas"):
                values = (each["images"].get(name) or "not set" for each in datasets)
                found[f"images.{name}"] = by_split(*values)
        return found

    def inspector(self, split: str) -> Inspector:
        dataset, settings = self.build_dataset(split), self._voxel_settings(split)
        settings["point_cloud_range"] = settings["point_cloud_range"] or dataset.point_cloud_range
        settings["classes"] = dataset.classes
        settings["use_cameras"] = bool(dataset.view_reader)
        settings["queries"] = with_defaults(MapHead, self.model.get("head"))["instances"]
        settings["reads_intensity"] = self.model.get("lidar_encoder") is not None
        if self.model.get("camera_encoder") is not None:
            camera = with_defaults(CameraBranch, self.model["camera_encoder"])
            settings["ground_z"] = camera["ground_z"]
            settings["trains_image_masks"] = split == "train" and bool(camera["mask_weight"])
        return Inspector(str(dataset.index.path), dataset.index, dataset.reader, **settings)

    def check_data(self) -> None:
        check_samples(self.inspector("train"), self._reads_lidar, self.ignore_mismatch)

    def other_origin(self, weights: Mapping[str, Tensor]) -> str | None:
        return "MapTR" if maptr_checkpoints.SIGN in weights else None

    convert = staticmethod(maptr_checkpoints.convert)

    def load_pretrained(self, model: nn.Module) -> str | None:
        return model.load_pretrained() if isinstance(model, MapTRv2) else None

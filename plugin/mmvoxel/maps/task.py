"""The task of predicting a map's polylines."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, Mapping, Sequence

import numpy as np
from torch import Tensor, nn

from ..data.dataset import MapDataset
from ..data.polylines import MAPTR_CLASSES, Polylines
from ..diagnostics.inspection import Inspector
from ..errors import InputError
from ..layers.building import names_own_class
from ..settings import settings_for, with_defaults
from ..task import SPLITS, by_split
from ..workflow.steps import SampleResult
from ..workflow.task import IndexTask, Scores
from . import maptr_checkpoints
from .cameras.branch import CameraBranch
from .head import MapHead, variant_of
from .lidar_model import MAP_MODELS
from .model import MapTRv2


def own_class(model: object) -> type[MapTRv2] | None:
    if not (isinstance(model, Mapping) and model.get("type")):
        return None
    return next((each for each in MAP_MODELS if names_own_class(model, each)), None)


def score_lines(results: Sequence[SampleResult], classes: Sequence[str], dims: int) -> Scores:
    from .metric import chamfer_ap  # here, as it needs the `maps` extra

    return chamfer_ap([x.predicted for x in results], [x.truth for x in results], classes, dims)


@dataclass(frozen=True)
class MapTask(IndexTask):
    kind, classes_setting, dataset_class = "a map model", "map_classes", MapDataset
    records_key, records_name, metric = "vectors", "polylines", "chamfer"

    registered_class: type | None = None  # what a registry has under the model's type

    @property
    def model_class(self) -> type[MapTRv2]:
        found = own_class(self.model) or self.registered_class
        if not (isinstance(found, type) and issubclass(found, MapTRv2)):
            known = ", ".join(f"'mmvoxel.{each.__name__}'" for each in MAP_MODELS)
            raise InputError(
                f"model.type is {self.model.get('type')!r}, which is not a map model. Use {known}, "
                "or a subclass that a module in custom_imports registers."
            )
        return found

    @property
    def classes(self) -> list[str]:
        return list(self.listed_classes or self.model.get("classes") or MAPTR_CLASSES)

    def model_settings(self) -> dict[str, Any]:
        return settings_for(self.model_class, {**self._shared(), **self.model})

    def settings_in(self, weights: Mapping[str, Tensor]) -> dict[str, Any]:
        variant = variant_of(weights, "head.")
        return {"head.variant": variant} if variant else {}

    def completed(self, trained: Mapping[str, Any]) -> MapTask:
        model, head = self.model, self.model.get("head") or {}
        if trained.get("head.variant") == "light" and "variant" not in head:
            model = {**model, "head": {**head, "variant": "light"}}
        return dataclasses.replace(super().completed(trained), model=model)

    def build_model(self) -> MapTRv2:
        return self.model_class(**self.model_settings())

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
        super().check_settings()
        self.model_settings()
        if own_class(self.model):
            for split in SPLITS:
                self._check_sensors(split)

    def _weight_settings(self) -> dict[str, Any]:
        datasets = [with_defaults(MapDataset, self.dataset_settings(x)) for x in ("train", "test")]
        found = self.model_class.meaning(self.model_settings())
        if "lidar" in found.get("sensors", ["lidar"]):
            found["intensity_scale"] = self._intensity_scale()
        if all(each["images"] for each in datasets):
            for name in ("size", "scale", "canvas"):
                values = (each["images"].get(name) or "not set" for each in datasets)
                found[f"images.{name}"] = by_split(*values)
        return found

    def inspector(self, split: str) -> Inspector:
        settings: dict[str, Any] = {"classes": self.classes}
        settings["queries"] = with_defaults(MapHead, self.model.get("head"))["instances"]
        settings["reads_intensity"] = self.model.get("lidar_encoder") is not None
        if self.model.get("camera_encoder") is not None:
            camera = with_defaults(CameraBranch, self.model["camera_encoder"])
            settings["ground_z"] = camera["ground_z"]
            settings["trains_image_masks"] = split == "train" and bool(camera["mask_weight"])
        return dataclasses.replace(super().inspector(split), **settings)

    def as_records(self, found: Polylines) -> list[dict[str, Any]]:
        from .results import as_vectors  # here, as it needs the `maps` extra

        return as_vectors(found, self.classes)

    def score(self, results: Sequence[SampleResult], model: MapTRv2) -> Scores:
        return score_lines(results, self.classes, model.dims)

    def score_names(self) -> list[str]:
        from .metric import THRESHOLDS, MapScores

        zeros = np.zeros((len(self.classes), len(THRESHOLDS)))
        return list(MapScores(self.classes, zeros, zeros[:, 0], zeros[:, 0]).as_dict())

    def other_origin(self, weights: Mapping[str, Tensor]) -> str | None:
        return "MapTR" if maptr_checkpoints.SIGN in weights else None

    convert = staticmethod(maptr_checkpoints.convert)

    def load_pretrained(self, model: nn.Module) -> str | None:
        return model.load_pretrained() if isinstance(model, MapTRv2) else None

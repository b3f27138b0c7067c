"""Builds the model and the datasets of a map config.

Such a config writes `point_cloud_range`, `map_classes`, `data_root` and `dataset` once. They are
copied to where they are used only as each part is built, so an override always reaches every part.
"""

from __future__ import annotations

from typing import Any, Callable, Mapping

from ..checks import as_cap
from ..data.dataset import MapDataset
from ..data.polylines import MAPTR_CLASSES
from ..errors import InputError
from ..layers.building import names_own_class
from ..settings import check_names, settings_for
from .base import MapModel
from .lidar_model import MapTRv2Lidar
from .model import MapTRv2

MAP_MODELS = (MapTRv2, MapTRv2Lidar)
SPLITS = ("train", "val", "test")
DATASET_TYPE = "mmvoxel.MapDataset"

# mmvoxel.registry adds one for each host. It gives the class that is registered under a name.
host_class_finders: list[Callable[[str], Any]] = []


def _own_model(config: Any) -> type[MapModel] | None:
    model = config.get("model")
    has_type = isinstance(model, Mapping) and model.get("type")
    return next((each for each in MAP_MODELS if has_type and names_own_class(model, each)), None)


def is_map_config(config: Any) -> bool:
    """By its model or, since a user's subclass may not be imported yet, by its dataset."""
    train = (config.get("data") or {}).get("train")
    reads_index = isinstance(train, Mapping) and str(train.get("ann_file")).endswith(".jsonl")
    return bool(_own_model(config) or (reads_index and "model" in config))


def model_class(config: Any) -> type[MapModel]:
    name = config["model"].get("type")
    classes = [find(name) for find in host_class_finders] if isinstance(name, str) else [name]
    found = _own_model(config) or next(filter(None, classes), None)
    if not (isinstance(found, type) and issubclass(found, MapModel)):
        known = ", ".join(f"'mmvoxel.{each.__name__}'" for each in MAP_MODELS)
        raise InputError(
            f"model.type is {name!r}, which is not a map model. Use {known}, or a subclass that a "
            "module in custom_imports registers."
        )
    return found


def _shared(config: Any) -> dict[str, Any]:
    model = config["model"]
    return {
        "point_cloud_range": config.get("point_cloud_range") or model.get("point_cloud_range"),
        "classes": config.get("map_classes") or model.get("classes") or MAPTR_CLASSES,
    }


def model_settings(config: Any) -> dict[str, Any]:
    return settings_for(model_class(config), {**_shared(config), **config["model"]})


def dataset_defaults(config: Any) -> dict[str, Any]:
    return {
        **_shared(config),
        "data_root": config.get("data_root"),
        **(config.get("dataset") or {}),
    }


def dataset_settings(config: Any, split: str) -> dict[str, Any]:
    own = config["data"].get(split) or {}
    if split == "test" and "ann_file" not in own:
        return {**dataset_settings(config, "val"), **settings_for(MapDataset, own)}
    return settings_for(MapDataset, {**dataset_defaults(config), **own})


def loader_sizes(config: Any) -> tuple[int, int]:
    """The samples in a training batch, and the worker processes, of one rank."""
    batch_size = config["data"].get("samples_per_gpu", 1)
    workers = config["data"].get("workers_per_gpu")
    return (
        as_cap("data.samples_per_gpu", batch_size, optional=False),
        as_cap("data.workers_per_gpu", workers, optional=False) if workers else 0,
    )


def build_model(config: Any) -> MapModel:
    return model_class(config)(**model_settings(config))


def build_dataset(config: Any, split: str) -> MapDataset:
    settings = dataset_settings(config, split)
    for name in (each for each in ("data_root", "ann_file") if not settings.get(each)):
        raise InputError(f"the config has no {name} for data.{split}; see docs/data.md")
    return MapDataset(**settings)


def _check_sensors(config: Any) -> None:
    has_lidar, has_cameras = (
        config["model"].get(name) is not None for name in ("lidar_encoder", "camera_encoder")
    )
    for split in SPLITS if _own_model(config) else ():
        settings = dataset_settings(config, split)
        if has_cameras != bool(settings.get("images")):
            raise InputError(
                f"model.camera_encoder and the images of data.{split} go together, but only one is "
                "set; set dataset.images=dict(size=(HEIGHT, WIDTH)) for cameras, or else None"
            )
        if has_lidar and not settings.get("use_lidar", True):
            raise InputError(f"the model has a lidar_encoder, so data.{split} needs use_lidar=True")


def check_map_config(config: Any) -> None:
    """Refuses unknown settings, and parts that would disagree about the classes or the range."""
    shared = _shared(config)
    if not (shared["point_cloud_range"] and config.get("data")):
        raise InputError("a map config needs point_cloud_range and data; see docs/maps.md")
    check_names("data", config["data"], ("samples_per_gpu", "workers_per_gpu", *SPLITS))
    _check_sensors(config)
    parts = {f"data.{split}": dataset_settings(config, split) for split in SPLITS}
    parts = {"model": model_settings(config), "dataset": dataset_defaults(config), **parts}
    classes, box = list(shared["classes"]), list(shared["point_cloud_range"])
    for place, settings in parts.items():
        own_classes, own_box = list(settings["classes"]), list(settings["point_cloud_range"])
        if own_classes != classes:
            raise InputError(
                f"{place}.classes is {own_classes}, but map_classes is {classes}, so the labels "
                "would be mixed up; set only map_classes"
            )
        if own_box[:2] + own_box[3:5] != box[:2] + box[3:5]:
            raise InputError(
                f"{place}.point_cloud_range is {own_box}, but point_cloud_range is {box}; set only "
                "the one at the top of the config"
            )

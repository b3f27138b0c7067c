"""What a model's weights mean: the settings that they hold for, though no shape shows it."""

from __future__ import annotations

import json
import math
from typing import Any, Mapping

from ..data.dataset import MapDataset
from ..settings import first_with, with_defaults
from .inspectors import pipeline_step
from .map_config import dataset_settings, is_map_config, model_class, model_settings


def _by_split(train: Any, test: Any) -> Any:
    if train is None or test is None or train == test:
        return test if train is None else train
    return {"train": train, "test": test}


def _map_meaning(config: Mapping[str, Any]) -> dict[str, Any]:
    datasets = [with_defaults(MapDataset, dataset_settings(config, x)) for x in ("train", "test")]
    found = model_class(config).meaning(model_settings(config))
    if "lidar" in found.get("sensors", ["lidar"]):
        found["intensity_scale"] = _by_split(*(each["intensity_scale"] for each in datasets))
    if all(each["images"] for each in datasets):
        for name in ("size", "scale", "canvas"):
            values = (each["images"].get(name) or "not set" for each in datasets)
            found[f"images.{name}"] = _by_split(*values)
    return found


def _detector_meaning(config: Mapping[str, Any]) -> dict[str, Any]:
    classes, normalizes = [], []
    for split in ("train", "test"):
        described = config.get(f"{split}_dataloader") or (config.get("data") or {}).get(split)
        classes.append(first_with(described, "classes").get("classes"))
        loading = pipeline_step(described, "LoadPointsFromFile")
        normalizes.append(loading.get("norm_intensity", False) if loading else None)
    layer = first_with(config.get("model"), "point_cloud_range", "max_num_points")
    return {
        "class_names": _by_split(*classes),
        "point_cloud_range": layer.get("point_cloud_range"),
        "voxel_size": layer.get("voxel_size"),
        "grid_shape": layer.get("grid_shape"),
        "coord_order": layer.get("coord_order", "zyx") if layer else None,
        "norm_intensity": _by_split(*normalizes),
    }


def _as_plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def meaning_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """By setting, as plain values. What the config does not tell is left out."""
    found = _map_meaning(config) if is_map_config(config) else _detector_meaning(config)
    known = {name: value for name, value in found.items() if value is not None}
    return json.loads(json.dumps(known, default=_as_plain))


def _agree(first: Any, second: Any) -> bool:
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_agree, first, second))
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=1e-6)  # 1 / 255, and the same written out
    return bool(first == second)


def differences(trained: Mapping[str, Any], wanted: Mapping[str, Any]) -> dict[str, str]:
    """By setting, a phrase with both values. One that only one side has cannot be compared."""
    found = {
        name: f"{name} was {value} and is now {wanted[name]}"
        for name, value in trained.items()
        if name in wanted and not _agree(value, wanted[name])
    }
    if "point_cloud_range" in found:  # which this follows
        found.pop("voxelize.point_cloud_range", None)
    return found

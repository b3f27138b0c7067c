"""What a model's weights mean: the settings that they hold for, though no shape shows it."""

from __future__ import annotations

import math
from typing import Any, Mapping, NamedTuple, Sequence

from ..data.dataset import MapDataset
from ..maps.task import dataset_settings, model_class, model_settings
from ..settings import with_defaults


class Meaning(NamedTuple):
    settings: dict[str, Any]  # as plain values. What the config does not tell is left out.
    ignored: Sequence[str] = ()  # those that may differ from a checkpoint's


def by_split(train: Any, test: Any) -> Any:
    if train is None or test is None or train == test:
        return test if train is None else train
    return {"train": train, "test": test}


def map_meaning(config: Mapping[str, Any]) -> dict[str, Any]:
    datasets = [with_defaults(MapDataset, dataset_settings(config, x)) for x in ("train", "test")]
    found = model_class(config).meaning(model_settings(config))
    if "lidar" in found.get("sensors", ["lidar"]):
        found["intensity_scale"] = by_split(*(each["intensity_scale"] for each in datasets))
    if all(each["images"] for each in datasets):
        for name in ("size", "scale", "canvas"):
            values = (each["images"].get(name) or "not set" for each in datasets)
            found[f"images.{name}"] = by_split(*values)
    return found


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

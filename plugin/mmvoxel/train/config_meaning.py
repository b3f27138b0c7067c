"""What the weights of a config's model mean, for either runner."""

from __future__ import annotations

import json
from typing import Any, Mapping

from ..maps.task import is_map_config
from ..other_packages import as_dict
from ..settings import first_with, pipeline_step
from .generations import dataset_in
from .meaning import Meaning, by_split, map_meaning


def _detector_meaning(config: Mapping[str, Any]) -> dict[str, Any]:
    classes, normalizes = [], []
    for split in ("train", "test"):
        described = dataset_in(config, split)
        classes.append(first_with(described, "classes").get("classes"))
        loading = pipeline_step(described, "LoadPointsFromFile")
        normalizes.append(loading.get("norm_intensity", False) if loading else None)
    layer = first_with(config.get("model"), "point_cloud_range", "max_num_points")
    return {
        "class_names": by_split(*classes),
        "point_cloud_range": layer.get("point_cloud_range"),
        "voxel_size": layer.get("voxel_size"),
        "grid_shape": layer.get("grid_shape"),
        "coord_order": layer.get("coord_order", "zyx") if layer else None,
        "norm_intensity": by_split(*normalizes),
    }


def _as_plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def meaning_of(config: Any) -> Meaning:
    config = config if isinstance(config, dict) else as_dict(config)
    found = map_meaning(config) if is_map_config(config) else _detector_meaning(config)
    known = {name: value for name, value in found.items() if value is not None}
    plain, ignored = json.dumps(known, default=_as_plain), config.get("ignore_mismatch") or []
    return Meaning(json.loads(plain), [ignored] if isinstance(ignored, str) else ignored)

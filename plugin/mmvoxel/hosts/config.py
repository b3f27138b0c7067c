"""Reads a config of either generation, and builds its map model and datasets."""

from __future__ import annotations

import ast
import importlib
import re
from pathlib import Path
from typing import Any, Mapping, Sequence

from ..data.dataset import MapDataset
from ..data.polylines import MAPTR_CLASSES
from ..layers.building import names_own_class
from ..maps.model import MapTRv2Lidar
from ..settings import settings_for
from . import has_mmcv1, is_installed

SPLITS = ("train", "val", "test")


def _parse_value(text: str) -> Any:
    """As mmdet3d's scripts read it: a literal, a list with or without brackets, or plain text."""
    words = {"true": True, "false": False, "none": None}
    if text.lower() in words:
        return words[text.lower()]
    quoted = re.sub(
        r"""(^|(?<=[\[(,]))\s*([^\s\d\[\](),'"+.-][^\[\](),]*)""",
        lambda word: repr(words.get(word[2].lower(), word[2])),
        text,
    )
    for candidate in (text, quoted):
        try:
            value = ast.literal_eval(candidate)
        except (ValueError, SyntaxError):
            continue
        return list(value) if isinstance(value, tuple) and text[0] != "(" else value
    return text


def parse_options(options: Sequence[str]) -> dict[str, Any]:
    for option in options:
        if "=" not in option:
            raise ValueError(f"--cfg-options has {option!r}, but each must be KEY=VALUE")
    return {key: _parse_value(text) for key, text in (each.split("=", 1) for each in options)}


def read_config(path: str, options: Sequence[str] = ()) -> Any:
    """Any OpenMMLab config, without its `custom_imports`."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no config file {path}")
    if has_mmcv1():
        from mmcv import Config
    elif is_installed("mmengine"):
        from mmengine import Config
    else:
        raise ImportError("reading a config needs mmengine or mmcv 1.x; run: pip install mmengine")
    config = Config.fromfile(path, import_custom_modules=False)
    config.merge_from_dict(parse_options(options))
    return config


def is_map_config(config: Any) -> bool:
    model = config.get("model")
    return isinstance(model, Mapping) and "type" in model and names_own_class(model, MapTRv2Lidar)


def load_map_config(path: str, options: Sequence[str] = (), data_root: str | None = None) -> Any:
    """A map config, with the settings that are written once copied to where they are used."""
    config = read_config(path, options)
    if not is_map_config(config):
        raise ValueError(
            f"the model of {path} is not 'mmvoxel.MapTRv2Lidar'; run any other model with its own "
            "project's scripts"
        )
    imports = config.get("custom_imports", {}).get("imports", [])
    for module in [imports] if isinstance(imports, str) else imports:
        importlib.import_module(module)
    shared = {
        "point_cloud_range": config.point_cloud_range,
        "classes": config.get("map_classes", MAPTR_CLASSES),
    }
    config.model = {**shared, **config.model}
    settings_for(MapTRv2Lidar, config.model)  # here, since mmengine builds the model itself
    config.data_root = data_root or config.data_root
    shared.update(config.get("dataset", {}), type="mmvoxel.MapDataset", data_root=config.data_root)
    config.data.setdefault("test", config.data.val)
    for split in SPLITS:
        config.data[split] = {**shared, **config.data[split]}
        if data_root:
            config.data[split]["data_root"] = data_root
    config.data = dict(config.data)
    return config


def build_model(config: Any, model_class: type = MapTRv2Lidar) -> Any:
    return model_class(**settings_for(model_class, config.model))


def build_dataset(config: Any, split: str) -> MapDataset:
    return MapDataset(**settings_for(MapDataset, config.data[split]))

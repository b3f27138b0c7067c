"""Reads a config of either generation."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any, Sequence

from ..data.polylines import MAPTR_CLASSES
from ..engine.config import SPLITS, is_map_config, parse_options
from ..errors import InputError, MissingFileError, MissingPackageError
from ..maps.model import MapTRv2Lidar
from ..settings import settings_for
from . import has_mmcv1, is_installed


def read_config(path: str, options: Sequence[str] = ()) -> Any:
    """Any OpenMMLab config, without its `custom_imports`."""
    if not Path(path).is_file():
        raise MissingFileError(f"there is no config file {path}")
    if has_mmcv1():
        from mmcv import Config
    elif is_installed("mmengine"):
        from mmengine import Config
    else:
        raise MissingPackageError(
            "reading a config needs mmengine or mmcv 1.x; run: pip install mmengine"
        )
    config = Config.fromfile(path, import_custom_modules=False)
    config.merge_from_dict(parse_options(options))
    return config


def load_map_config(path: str, options: Sequence[str] = (), data_root: str | None = None) -> Any:
    """A map config, with the settings that are written once copied to where they are used."""
    config = read_config(path, options)
    if not is_map_config(config):
        raise InputError(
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

"""Applies --cfg-options and --data-root to a config."""

from __future__ import annotations

import ast
import os
import re
from typing import Any, Mapping, Sequence

from ..errors import InputError
from ..settings import check_names, dicts_in
from ..task import SPLITS
from .generations import generation_of, optional_settings
from .run import RawConfig

DATASET_TYPE = "mmvoxel.MapDataset"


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
            raise InputError(f"--cfg-options has {option!r}, but each must be KEY=VALUE")
    return {key: _parse_value(text) for key, text in (each.split("=", 1) for each in options)}


def override(config: RawConfig, overrides: dict[str, Any]) -> None:
    known = [*config, *optional_settings(generation_of(list(config)))]
    check_names("--cfg-options", (key.partition(".")[0] for key in overrides), known)
    try:
        config.merge_from_dict(overrides)
    except (TypeError, KeyError) as error:
        raise InputError(f"--cfg-options does not fit the config: {error}") from error


def move_data_root(config: RawConfig, new: str) -> None:
    """Rewrites each path under `data_root`, which mmdet3d's configs copy into many settings."""
    start = os.path.join(os.path.normpath(config.get("data_root") or "."), "")
    if start == "./":
        raise InputError(
            f"{config.filename} has no data_root folder to replace; set its paths by --cfg-options"
        )

    def moved(value: object) -> object:
        if isinstance(value, list):
            return list(map(moved, value))
        if isinstance(value, str) and f"{os.path.normpath(value)}/".startswith(start):
            inside = os.path.relpath(value, start)
            return os.path.join(new, "" if inside == "." else inside)
        return value

    for settings in dicts_in(config._cfg_dict):
        for key, value in settings.items():
            if re.search("root|file|path|prefix|dir|idxs", str(key)):
                settings[key] = moved(value)


def set_data_root(config: RawConfig, data_root: str) -> None:
    """For every dataset, also one that names a root of its own."""
    config["data_root"] = data_root
    places = ("dataset", "data", *(f"{split}_dataloader" for split in SPLITS))
    for settings in dicts_in([config.get(place) for place in places]):
        if "data_root" in settings:
            settings["data_root"] = data_root


def _drop_copies(settings: dict[str, Any], originals: Mapping[str, Any]) -> None:
    for key in [key for key in originals if key in settings and settings[key] == originals[key]]:
        del settings[key]


def undo_copying(config: RawConfig, dataset_defaults: Mapping[str, Any]) -> None:
    """0.1.0 saved a run's config with the shared settings copied in, where they hid overrides."""
    data = config.get("data") or {}
    if not all((data.get(split) or {}).get("type") == DATASET_TYPE for split in SPLITS):
        return
    sizes = {"batch_size": data.get("samples_per_gpu"), "num_workers": data.get("workers_per_gpu")}
    _drop_copies(config.get("train_dataloader") or {}, {"dataset": data["train"], **sizes})
    _drop_copies(
        config.get("val_dataloader") or {}, {**sizes, "dataset": data["val"], "batch_size": 1}
    )
    _drop_copies(data, {"test": data["val"]})
    for split in set(SPLITS) & set(data):
        _drop_copies(data[split], {**dataset_defaults, "type": DATASET_TYPE})
    top_level = {
        "classes": config.get("map_classes"),
        "point_cloud_range": config.get("point_cloud_range"),
    }
    _drop_copies(config["model"], top_level)

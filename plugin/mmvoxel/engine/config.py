"""Reads a config of either generation, and builds its map model and datasets."""

from __future__ import annotations

import ast
import re
from typing import Any, Mapping, Sequence

from ..data.dataset import MapDataset
from ..errors import InputError
from ..layers.building import names_own_class
from ..maps.model import MapTRv2Lidar
from ..settings import settings_for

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
            raise InputError(f"--cfg-options has {option!r}, but each must be KEY=VALUE")
    return {key: _parse_value(text) for key, text in (each.split("=", 1) for each in options)}


def is_map_config(config: Any) -> bool:
    model = config.get("model")
    return isinstance(model, Mapping) and "type" in model and names_own_class(model, MapTRv2Lidar)


def build_model(config: Any, model_class: type = MapTRv2Lidar) -> Any:
    return model_class(**settings_for(model_class, config.model))


def build_dataset(config: Any, split: str) -> MapDataset:
    return MapDataset(**settings_for(MapDataset, config.data[split]))

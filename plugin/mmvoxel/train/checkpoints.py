"""Opens a checkpoint of either runner as one record, and runs none of its code."""

from __future__ import annotations

import os
from collections import OrderedDict
from typing import Any, Mapping, NamedTuple

from torch import Tensor

from ..data.preparation import Preparation
from ..errors import InputError, MissingFileError, blaming
from ..safe_pickle import read_torch_file
from ..settings import value_at
from ..standins.runner_checkpoints import read_url
from ..task import Task
from .config import task_of
from .generations import MMCV1, MMENGINE, optimizer_name
from .saved_config import parse_saved

RECORD, RECORD_VERSION = "mmvoxel", 2  # the key that training adds to a checkpoint's `meta`


class Checkpoint(NamedTuple):
    name: str
    weights: dict[str, Any]
    weight_settings: Mapping[str, Any]  # as `Task.weight_settings` gave them in training
    saved_config: Mapping[str, Any]  # the literals of the config that trained it, if it has that
    content: dict[str, Any]  # the whole file
    meta: dict[str, Any]
    runner: str
    optimizer: str  # its class's name, if the config tells
    notes: dict[str, Any]  # what the runner's hooks kept, such as the best score so far
    preparation: Preparation  # of the clouds that trained it

    @property
    def record_version(self) -> int:
        """0 if it has no record."""
        return value_at(self.meta, f"{RECORD}.version") or 0


def record_of(task: Task) -> dict[str, Any]:
    facts = {"meaning": task.weight_settings(), "preparation": task.preparation().as_json()}
    return {"version": RECORD_VERSION, **facts}


def _unwrapped(stored: dict[str, Any]) -> dict[str, Any]:
    """Without the prefix that a parallel wrapper adds."""
    if not all(key.startswith("module.") for key in stored):
        return stored
    weights: Any = OrderedDict((key[len("module.") :], each) for key, each in stored.items())
    versions = getattr(stored, "_metadata", {})
    weights._metadata = {key.partition(".")[2]: each for key, each in versions.items() if key}
    return weights


def _weight_settings(
    name: str, meta: Mapping[str, Any], config: Mapping[str, Any]
) -> Mapping[str, Any]:
    record = meta.get(RECORD)
    if record and record["version"] > RECORD_VERSION:
        raise InputError(f"{name} was saved by a later mmvoxel; upgrade to open it")
    if record:
        return record["meaning"]
    classes = meta.get("CLASSES") or value_at(meta, "dataset_meta.classes")
    named = {"class_names": list(classes)} if classes else {}
    try:
        return {**named, **task_of(config).weight_settings()}
    except (AttributeError, LookupError, TypeError, ValueError):  # a config of another kind
        return named


def as_checkpoint(name: str, content: Any) -> Checkpoint:
    """Of what a runner saved, or of a bare state dict."""
    weights: Any = content.get("state_dict", content) if isinstance(content, dict) else None
    is_table = isinstance(weights, dict) and all(isinstance(key, str) for key in weights)
    if not (is_table and any(isinstance(each, Tensor) for each in weights.values())):
        raise InputError(f"{name} holds no state_dict; pass a .pth file that training wrote")
    content = {"state_dict": weights} if weights is content else content
    meta = content["meta"] if isinstance(content.get("meta"), dict) else {}
    try:
        config = parse_saved(meta.get("cfg") or meta.get("config") or "")
    except (SyntaxError, ValueError, TypeError, RecursionError):
        config = {}
    generation = MMENGINE if "message_hub" in content else MMCV1
    weight_settings = _weight_settings(name, meta, config)
    with blaming(name):
        preparation = Preparation.from_json(value_at(meta, f"{RECORD}.preparation") or {})
    return Checkpoint(
        name,
        _unwrapped(weights),
        weight_settings,
        config,
        content,
        meta,
        runner=generation.name,
        optimizer=optimizer_name(value_at(config, generation.optimizer)),
        notes=dict(value_at(content, generation.notes) or {}),
        preparation=preparation,
    )


def read_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    """A file, or any URL that mmcv or mmengine can fetch."""
    name = str(path)
    if "://" in name:
        return as_checkpoint(name, read_url(name))
    if not os.path.isfile(os.path.expanduser(name)):
        raise MissingFileError(f"there is no checkpoint {name}")
    with open(os.path.expanduser(name), "rb") as file:
        return as_checkpoint(name, read_torch_file(file, name))

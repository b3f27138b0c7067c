"""Opens a checkpoint of either runner, and tells what it was trained with."""

from __future__ import annotations

import os
from collections import OrderedDict
from typing import Any, Mapping

from torch import Tensor

from ..errors import InputError, MissingFileError
from ..io.torch_files import read_torch_file
from ..layers.axis_order import order_of_weights
from .config import as_dict
from .meaning import meaning_of
from .saved_config import parse_saved

RECORD, RECORD_VERSION = "mmvoxel", 1


def record_of(config: Any) -> dict[str, Any]:
    """What training adds to each checkpoint's `meta`."""
    return {RECORD: {"version": RECORD_VERSION, "meaning": meaning_of(as_dict(config))}}


class Checkpoint:
    """What a runner saved, or a bare state dict."""

    def __init__(self, name: str, content: Any) -> None:
        weights = content.get("state_dict", content) if isinstance(content, dict) else None
        is_table = isinstance(weights, dict) and all(isinstance(key, str) for key in weights)
        if not (is_table and any(isinstance(each, Tensor) for each in weights.values())):  # type: ignore[union-attr]
            raise InputError(f"{name} holds no state_dict; pass a .pth file that training wrote")
        self.name = name
        self.content: dict[str, Any] = {"state_dict": weights} if weights is content else content
        meta = self.content.get("meta")
        self.meta: dict[str, Any] = meta if isinstance(meta, dict) else {}

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Checkpoint:
        if not os.path.isfile(os.path.expanduser(path)):
            raise MissingFileError(f"there is no checkpoint {path}")
        with open(os.path.expanduser(path), "rb") as file:
            return cls(str(path), read_torch_file(file, str(path)))

    @property
    def weights(self) -> dict[str, Any]:
        """Without the prefix that a parallel wrapper adds."""
        stored = self.content["state_dict"]
        if not all(key.startswith("module.") for key in stored):
            return stored
        weights: Any = OrderedDict((key[len("module.") :], each) for key, each in stored.items())
        versions = getattr(stored, "_metadata", {})
        weights._metadata = {key.partition(".")[2]: each for key, each in versions.items() if key}
        return weights

    @property
    def notes(self) -> dict[str, Any]:
        """What the runner's hooks kept, such as the best score so far."""
        hub = self.content.get("message_hub") or {}
        return dict(hub.get("runtime_info") or self.meta.get("hook_msgs") or {})

    def config(self) -> Mapping[str, Any]:
        """The settings that it was trained with, or none."""
        try:
            return parse_saved(self.meta.get("cfg") or self.meta.get("config") or "")
        except (SyntaxError, ValueError, TypeError, RecursionError):
            return {}

    def _recorded_meaning(self) -> Mapping[str, Any]:
        record = self.meta.get(RECORD)
        if record and record["version"] > RECORD_VERSION:
            raise InputError(f"{self.name} was saved by a later mmvoxel; upgrade to open it")
        if record:
            return record["meaning"]
        classes = self.meta.get("CLASSES") or (self.meta.get("dataset_meta") or {}).get("classes")
        named = {"class_names": list(classes)} if classes else {}
        try:
            return {**named, **meaning_of(self.config())}
        except (AttributeError, LookupError, TypeError, ValueError):  # a config of another kind
            return named

    def meaning(self) -> dict[str, Any]:
        """The weights' own axis order wins, since `swap_axis_order` leaves `meta` as it was."""
        order = order_of_weights(self.weights)
        return {**self._recorded_meaning(), **({"coord_order": order} if order else {})}

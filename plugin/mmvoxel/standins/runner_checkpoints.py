"""Lets the checkpoint loader of mmcv 1.x or mmengine open a file with our safe reader."""

from __future__ import annotations

import functools
import importlib
import os
from typing import IO, Any, Callable

import torch

from ..other_packages import has_mmcv1, patched
from ..safe_pickle import read_torch_file
from ..settings import dicts_in


def loader_class() -> Any:
    package = "mmcv" if has_mmcv1() else "mmengine"
    return importlib.import_module(f"{package}.runner.checkpoint").CheckpointLoader


def read_for_runner(file: str | os.PathLike[str] | IO[bytes]) -> Any:
    """The file's content, without the parts that a runner would execute or could not restore."""
    if isinstance(file, (str, os.PathLike)):
        with open(file, "rb") as opened:
            return read_for_runner(opened)
    file.seek(0)
    content = read_torch_file(file, str(getattr(file, "name", "the checkpoint")))
    if not isinstance(content, dict):
        return content
    meta, hub = content.get("meta"), content.get("message_hub")
    if isinstance(meta, dict) and "config" in meta:  # which a runner's `resume` would execute
        meta["cfg"] = meta.pop("config")
    if isinstance(hub, dict):
        hub["log_scalars"] = {}  # our reader does not rebuild them
    for state in list(dicts_in([content.get("param_schedulers")])):
        state.pop("anneal_func", None)  # nor OneCycleLR's, which the new scheduler has
    return content


def loading_with(loader: Any, load: Callable[..., Any]) -> staticmethod:
    """The loader's `load_checkpoint`, with `load(torch.load, ...)` in the place of torch.load."""
    own = loader.load_checkpoint

    def load_checkpoint(*args: Any, **options: Any) -> Any:
        with patched(torch, "load", functools.partial(load, torch.load)):
            return own(*args, **options)

    return staticmethod(load_checkpoint)

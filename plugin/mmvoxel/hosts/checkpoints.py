"""Has the hosts open every checkpoint with our reader, which runs none of a file's code."""

from __future__ import annotations

import contextlib
import importlib
import os
from typing import Any, Iterator

import torch

from ..engine.checkpoints import Checkpoint
from ..io.torch_files import read_torch_file
from . import has_mmcv1, patched


def _loader_class() -> Any:
    package = "mmcv" if has_mmcv1() else "mmengine"
    return importlib.import_module(f"{package}.runner.checkpoint").CheckpointLoader


def _safe_torch_load(file: Any, *unused: Any, **options: Any) -> Any:
    if not isinstance(file, (str, os.PathLike)):
        return read_torch_file(file, "the checkpoint")
    with open(file, "rb") as opened:
        return read_torch_file(opened, str(file))


@contextlib.contextmanager
def safe_host_loading() -> Iterator[None]:
    """Covers what a model loads by itself, such as a `Pretrained` backbone."""
    loader_class = _loader_class()
    load = loader_class.load_checkpoint

    def load_safely(*args: Any, **options: Any) -> Any:
        with patched(torch, "load", _safe_torch_load):
            content = load(*args, **options)
        meta = content.get("meta") if isinstance(content, dict) else None
        if isinstance(meta, dict) and "config" in meta:  # which a host's `resume` would execute
            meta["cfg"] = meta.pop("config")
        return content

    with patched(loader_class, "load_checkpoint", staticmethod(load_safely)):
        yield


def read_checkpoint(name: str) -> Checkpoint:
    """A file, or any URL that the host can fetch."""
    if "://" not in name:
        return Checkpoint.read(name)
    with safe_host_loading():
        return Checkpoint(name, _loader_class().load_checkpoint(name))

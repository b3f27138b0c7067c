"""Has the hosts open every checkpoint with our reader, which runs none of a file's code."""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
from typing import Any, ContextManager, Iterator

import torch

from ..engine.checkpoints import Checkpoint
from ..io.torch_files import read_torch_file
from . import has_mmcv1, is_installed, patched


def _loader_class() -> Any:
    package = "mmcv" if has_mmcv1() else "mmengine"
    return importlib.import_module(f"{package}.runner.checkpoint").CheckpointLoader


def _load_safely(file: Any, *unused: Any, **options: Any) -> Any:
    with (
        open(file, "rb") if isinstance(file, (str, os.PathLike)) else contextlib.nullcontext(file)
    ) as opened:
        opened.seek(0)
        content = read_torch_file(opened, str(getattr(opened, "name", "the checkpoint")))
    meta, hub = (
        content.get(key) if isinstance(content, dict) else None for key in ("meta", "message_hub")
    )
    if isinstance(meta, dict) and "config" in meta:  # which a host's `resume` would execute
        meta["cfg"] = meta.pop("config")
    if isinstance(hub, dict):
        hub["log_scalars"] = {}  # our reader does not rebuild them
    return content


@contextlib.contextmanager
def _host_loading_with(torch_load: Any) -> Iterator[None]:
    loader_class = _loader_class()
    load = loader_class.load_checkpoint

    def load_checkpoint(*args: Any, **options: Any) -> Any:
        with patched(torch, "load", torch_load):
            return load(*args, **options)

    with patched(loader_class, "load_checkpoint", staticmethod(load_checkpoint)):
        yield


def safe_host_loading() -> ContextManager[None]:
    """Covers what a model loads by itself, such as a `Pretrained` backbone."""
    return _host_loading_with(_load_safely)


def host_loading_on_new_torch() -> ContextManager[None]:
    """From 2.6, torch refuses the log and numpy values in a host's checkpoint. We read it then."""
    if not (
        tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 6)
        and (has_mmcv1() or is_installed("mmengine"))
    ):
        return contextlib.nullcontext()
    own_load = torch.load

    def load(file: Any, *args: Any, **options: Any) -> Any:
        try:
            return own_load(file, *args, **options)
        except pickle.UnpicklingError:
            return _load_safely(file)

    return _host_loading_with(load)


def read_checkpoint(name: str) -> Checkpoint:
    """A file, or any URL that the host can fetch."""
    if "://" not in name:
        return Checkpoint.read(name)
    with safe_host_loading():
        return Checkpoint(name, _loader_class().load_checkpoint(name))

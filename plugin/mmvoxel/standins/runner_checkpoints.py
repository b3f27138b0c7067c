"""Lets a project's scripts and runners open their files with our safe reader."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib
import os
import pickle
import re
from types import ModuleType
from typing import IO, Any, Callable, ContextManager, Union

import torch

from ..other_packages import has_mmcv1, patched
from ..safe_pickle import read_torch_file, refuse_damaged
from ..settings import dicts_in

File = Union[str, "os.PathLike[str]", IO[bytes]]
_LITERAL_NODES = (ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.UnaryOp, ast.USub, ast.Load)
_LITERAL_CALLS = "dict", "range", "float"


def _opened(file: File) -> ContextManager[IO[bytes]]:
    if isinstance(file, (str, os.PathLike)):
        return open(file, "rb")
    return contextlib.nullcontext(file)


def _name_of(file: IO[bytes]) -> str:
    return str(getattr(file, "name", "the checkpoint"))


def _read(file: File, map_location: object, **options: Any) -> Any:
    """The file's content, without the parts of a runner's state that our reader cannot rebuild."""
    options.pop("mmap", None)  # the checksums need all of it read
    with _opened(file) as opened:
        content = read_torch_file(opened, _name_of(opened), map_location, **options)
    if isinstance(content, dict):
        if isinstance(content.get("message_hub"), dict):
            content["message_hub"]["log_scalars"] = {}
        for state in list(dicts_in([content.get("param_schedulers")])):
            state.pop("anneal_func", None)  # OneCycleLR's, which the new scheduler has
    return content


def _is_literal_setting(statement: ast.stmt, text: str) -> bool:
    if not (isinstance(statement, ast.Assign) and re.match(r"\w+ *=", text)):
        return False
    # Two keys import code. A runner's {{ }}, or a comment that names an encoding, changes the text.
    if len(statement.targets) > 1 or re.search(r"^(_base_|custom_imports)\b|{{|[\r\n]\s*#", text):
        return False
    return text.partition("=")[0].isascii() and all(
        isinstance(node, (*_LITERAL_NODES, ast.keyword))
        or getattr(getattr(node, "func", node), "id", "") in _LITERAL_CALLS
        for node in ast.walk(statement.value)
    )


def _literal_settings(config: str) -> str:
    """Of a config's text, the statements that run no code."""
    try:
        statements = ast.parse(config).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ""
    texts = ((each, ast.get_source_segment(config, each) or "") for each in statements)
    return "".join(f"{text}\n" for each, text in texts if _is_literal_setting(each, text))


def read_for_runner(file: File, map_location: object = None, **options: Any) -> Any:
    """torch.load for a checkpoint. No argument makes it run the file's code."""
    options = {k: x for k, x in options.items() if k not in ("weights_only", "pickle_module")}
    has_place = map_location and torch.cuda.is_available()  # a runner takes a GPU for granted
    content = _read(file, map_location if has_place else "cpu", **options)
    meta = content.get("meta") if isinstance(content, dict) else None
    if isinstance(meta, dict) and isinstance(meta.get("config"), str):
        meta["config"] = _literal_settings(meta["config"])  # `resume` executes it, for `gpu_ids`
    return content


def read_for_script(
    f: File,
    map_location: Any = None,
    pickle_module: ModuleType | None = None,
    *,
    weights_only: bool | None = None,
    **options: Any,
) -> Any:
    """torch.load, which runs the file's code only if the caller or torch's variable asks for it."""
    switch = os.environ.get("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "").lower()
    is_trusted = switch in ("1", "y", "yes", "true") if weights_only is None else not weights_only
    load: Callable[..., Any] = functools.partial(torch.serialization.load, f, map_location)
    with _opened(f) as opened:
        start = opened.tell()
        is_torchs_safe = hasattr(torch.serialization, "get_unsafe_globals_in_checkpoint")  # 2.6
        if pickle_module or is_trusted or is_torchs_safe:
            refuse_damaged(opened, _name_of(opened))
        if pickle_module or is_trusted:
            return load(pickle_module or pickle, **options)
        if is_torchs_safe:  # and it knows what the script passed to `add_safe_globals`
            with contextlib.suppress(pickle.UnpicklingError, RuntimeError):
                return load(weights_only=True, **options)
            opened.seek(start)
        return _read(opened, map_location, is_data=True, **options)


def with_safe_reader(load: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Calls a function that finds a checkpoint and passes it to torch.load."""
    with patched(torch, "load", read_for_runner):
        return load(*args, **options)


def loader_in(module: ModuleType) -> tuple[Any, str]:
    """The owner and name of the function through which a runner loads every checkpoint."""
    if hasattr(module, "CheckpointLoader"):
        return module.CheckpointLoader, "load_checkpoint"
    return module, "_load_checkpoint"  # in mmcv 1.2.4


def _runners_loader() -> tuple[Any, str]:
    package = "mmcv" if has_mmcv1() else "mmengine"
    return loader_in(importlib.import_module(f"{package}.runner.checkpoint"))


def safe_loading() -> ContextManager[None]:
    """Has our reader open what a runner loads by itself, such as a `Pretrained` backbone."""
    loader = _runners_loader()
    return patched(*loader, functools.partial(with_safe_reader, getattr(*loader)))


def read_url(url: str) -> Any:
    """Any that mmcv or mmengine can fetch."""
    return with_safe_reader(getattr(*_runners_loader()), url)

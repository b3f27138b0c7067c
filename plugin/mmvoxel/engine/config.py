"""What holds for any config: where it is, its overrides and its imports."""

from __future__ import annotations

import ast
import difflib
import importlib
import importlib.util
import inspect
import os
import re
import sys
import warnings
from pathlib import Path
from typing import Any, Iterable, Sequence

from ..errors import InputError, MissingFileError, MissingPackageError
from ..settings import dicts_in


def _config_folder(package: str) -> Path | None:
    if package == "mmvoxel":
        here = Path(__file__).resolve().parents[1]
        in_wheel, in_checkout = here / "configs", here.parents[1] / "configs"
        return in_wheel if in_wheel.is_dir() else in_checkout
    spec = importlib.util.find_spec(package) if package == "mmdet3d" else None
    return Path(spec.origin).parent / ".mim/configs" if spec and spec.origin else None


def locate(name: str) -> str:
    """The file behind `mmvoxel::PATH` or `mmdet3d::PATH`. Any other name stays as it is."""
    package, is_packaged, inside = name.partition("::")
    package = os.path.basename(package)  # mmcv 1.x puts the folder in front of a `_base_`
    folder = _config_folder(package) if is_packaged else None
    if folder is None:
        return name
    if not (folder / inside).is_file():
        present = [each.relative_to(folder).as_posix() for each in folder.rglob("*.py")]
        nearest = difflib.get_close_matches(inside, present, cutoff=0)
        raise MissingFileError(
            f"there is no config {package}::{inside}; the nearest are {', '.join(nearest)}"
        )
    return str(folder / inside)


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


def check_names(where: str, names: Iterable[str], known: Iterable[str]) -> None:
    """Refuses a setting that nothing would read."""
    known = sorted(set(known))
    for name in (each for each in names if each not in known):
        close = difflib.get_close_matches(name, known, 1, cutoff=0.8)
        remedy = f"did you mean {close[0]!r}?" if close else f"it takes {', '.join(known)}"
        raise InputError(f"{where} has the unknown setting {name!r}; {remedy}")


def check_arguments(where: str, settings: Any, *readers: Any) -> None:
    """`check_names`, for settings that a host passes on to these functions much later."""
    parameters = (x for each in readers for x in inspect.signature(each).parameters.values())
    known = {x.name for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)}
    check_names(where, settings, known - {"self"} | {"type", "priority", "_scope_"})


def custom_modules(config: Any) -> list[str]:
    """Those of `custom_imports`. They may lie in the current folder, as under `python -m`."""
    named = (config.get("custom_imports") or {}).get("imports") or []
    modules = [named] if isinstance(named, str) else list(named)
    if not all(importlib.util.find_spec(each.partition(".")[0]) for each in modules):
        sys.path.append(os.getcwd())
    return modules


def import_custom_modules(config: Any) -> None:
    for module in custom_modules(config):
        try:
            importlib.import_module(module)
        except ImportError as error:
            if config.custom_imports.get("allow_failed_imports"):
                warnings.warn(f"custom_imports: {module} is left out: {error}", stacklevel=2)
            elif isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(
                f"{error.name}."
            ):
                raise MissingPackageError(
                    f"custom_imports has {module!r}, which Python cannot find; install it, or put "
                    "its folder on PYTHONPATH"
                ) from None
            else:
                raise


def move_data_root(config: Any, new: str) -> None:
    """Rewrites each path under `data_root`, which mmdet3d's configs copy into many settings."""
    start = os.path.join(os.path.normpath(config.get("data_root") or "."), "")
    if start == "./":
        raise InputError(
            f"{config.filename} has no data_root folder to replace; set its paths by --cfg-options"
        )

    def moved(value: Any) -> Any:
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


def as_dict(config: Any) -> dict[str, Any]:
    """A host's `Config` as plain dicts."""
    return config._cfg_dict.to_dict()

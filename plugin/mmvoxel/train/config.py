"""Reads a config of either generation, with the `Config` of the host that is installed."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
import traceback
import warnings
from pathlib import Path
from typing import Any, Sequence

from ..errors import InputError, MissingFileError, MissingPackageError, UserError
from ..maps import task as map_config
from ..other_packages import has_mmcv1, is_installed, patched
from ..settings import dicts_in
from ..standins.compiled import MMCV, Extension
from ..standins.replacement import replace_and_repair, replace_ops
from ..standins.targets import TARGETS
from .generations import MMCV1, MMENGINE, generation_of, require_mmdet3d
from .overrides import move_data_root, override, parse_options, set_data_root, undo_copying
from .packaged_configs import locate, packaged_bases


def _config_class() -> Any:
    if has_mmcv1():
        return importlib.import_module("mmcv").Config
    if is_installed("mmengine"):
        return importlib.import_module("mmengine").Config
    raise MissingPackageError(
        "reading a config needs mmengine or mmcv 1.x; run: pip install mmengine"
    )


def _require_inherited_host(file: str) -> None:
    """A config that inherits from mmdet3d's can be read only with that mmdet3d."""
    text = Path(file).read_bytes() if os.path.isfile(file) else b""
    if re.search(rb"mmdet3d::|from mmdet3d\.|read_base\(", text):
        require_mmdet3d(MMENGINE)
    elif b"mmdet3d.__path__" in text:
        require_mmdet3d(MMCV1)


def read_config(path: str) -> Any:
    """Any OpenMMLab config as it is written. Its `custom_imports` are not imported."""
    path = os.fspath(path)
    if path.startswith("mmdet3d::") and not is_installed("mmdet3d"):
        require_mmdet3d(MMCV1 if has_mmcv1() else MMENGINE)
    files_read = [locate(path)]
    if not os.path.isfile(files_read[0]):
        raise MissingFileError(f"there is no config file {path}")
    config_class = _config_class()
    try:
        with packaged_bases(config_class, files_read):
            return config_class.fromfile(files_read[0], import_custom_modules=False)
    except Exception as error:  # a config is a program, and can raise anything
        # mmcv 1.x leaves a temporary file in those frames, which complains when it is freed.
        with patched(sys, "unraisablehook", lambda unraisable: None):
            traceback.clear_frames(error.__traceback__)
        for file in files_read:
            _require_inherited_host(file)
        if isinstance(error, UserError):
            raise
        cause = " ".join(str(error).split())
        raise InputError(f"{path} cannot be read: {type(error).__name__}: {cause}") from error


def _custom_modules(config: Any) -> list[str]:
    """Those of `custom_imports`. They may lie in the current folder, as under `python -m`."""
    named = (config.get("custom_imports") or {}).get("imports") or []
    modules = [named] if isinstance(named, str) else list(named)
    if not all(importlib.util.find_spec(each.partition(".")[0]) for each in modules):
        sys.path.append(os.getcwd())
    return modules


def import_custom_modules(config: Any) -> None:
    for module in _custom_modules(config):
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


def _supply_ops(config: Any, is_map: bool) -> None:
    """Before anything imports mmdet, which fails without mmcv's ops."""
    if is_map:
        mmcv = Extension.find(MMCV) if is_installed("mmdet") else None
        if mmcv and not mmcv.load():
            replace_ops("mmcv")
        return
    replace_and_repair("mmcv")
    imports = ({"imports": each} for each in _custom_modules(config))
    settings = [*dicts_in([config.get("model")]), *imports]
    unets = (x for x in settings if str(x.get("type")).startswith(("MinkUNetBackbone", "SPVCNN")))
    settings += [{"sparseconv_backend": "torchsparse", **each} for each in unets]  # its default
    for name, target in TARGETS.items():
        signs = target.config_signs
        is_asked_for = any(
            str(x.get(key)).startswith(text) for x in settings for key, text in signs
        )
        if is_asked_for and not any(each.imports() for each in target.packages):
            replace_and_repair(name)


def apply_flags(config: Any, options: Sequence[str] = (), data_root: str | None = None) -> Any:
    """Applies --cfg-options and --data-root, and imports what the config names."""
    overrides, is_map = parse_options(options), map_config.is_map_config(config)
    if is_map:
        undo_copying(config)
    else:
        require_mmdet3d(generation_of(config), config)
        root_option = overrides.pop("data_root", None)
        if data_root or root_option:  # first, so that a path among the overrides stays as given
            move_data_root(config, str(data_root or root_option))
    override(config, overrides)
    _supply_ops(config, is_map)
    importlib.import_module("..registry", __package__)
    import_custom_modules(config)
    if is_map:
        if data_root:
            set_data_root(config, str(data_root))
        map_config.check_map_config(config)
    return config


def load_map_config(path: str, options: Sequence[str] = (), data_root: str | None = None) -> Any:
    config = read_config(path)
    if not map_config.is_map_config(config):
        raise InputError(f"{path} is not a map config; for a detector, use `mmvoxel test`")
    return apply_flags(config, options, data_root)

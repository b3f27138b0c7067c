"""Reads a config of either generation, with the `Config` of the host that is installed."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import sys
import traceback
from pathlib import Path
from typing import Any, Iterator, Sequence

from ..engine import map_config
from ..engine.config import (
    check_names,
    custom_modules,
    import_custom_modules,
    locate,
    move_data_root,
    parse_options,
)
from ..errors import InputError, MissingFileError, MissingPackageError, UserError
from ..settings import first_with
from . import has_mmcv1, is_installed, patched
from .generations import OPTIONAL_SETTINGS, generation_of, require_mmdet3d
from .repairs import replace_kitti_overlaps, restore_numpy_aliases
from .swap.extensions import MMCV, Extension
from .swap.replacement import replace_ops


def _config_class() -> Any:
    if has_mmcv1():
        return importlib.import_module("mmcv").Config
    if is_installed("mmengine"):
        return importlib.import_module("mmengine").Config
    raise MissingPackageError(
        "reading a config needs mmengine or mmcv 1.x; run: pip install mmengine"
    )


@contextlib.contextmanager
def _finding_packaged_bases(config_class: Any, files_read: list[str]) -> Iterator[None]:
    """mmcv 1.x knows no `PACKAGE::`, and mmengine knows only a fixed list of packages."""
    read_file, find_base = config_class._file2dict, getattr(config_class, "_get_cfg_path", None)

    def read_located(filename: str, *args: Any, **options: Any) -> Any:
        files_read.append(locate(filename))
        return read_file(files_read[-1], *args, **options)

    def find_located(base: str, filename: str) -> Any:
        if locate(base) == base:
            return find_base(base, filename)  # type: ignore[misc]
        return locate(base), "mmdet3d" if base.startswith("mmdet3d::") else None

    with contextlib.ExitStack() as patches:
        patches.enter_context(patched(config_class, "_file2dict", staticmethod(read_located)))
        if find_base:
            patches.enter_context(
                patched(config_class, "_get_cfg_path", staticmethod(find_located))
            )
        yield


def _require_inherited_host(file: str) -> None:
    """A config that inherits from mmdet3d's can be read only with that mmdet3d."""
    text = Path(file).read_bytes() if os.path.isfile(file) else b""
    if re.search(rb"mmdet3d::|from mmdet3d\.|read_base\(", text):
        require_mmdet3d("mmengine")
    elif b"mmdet3d.__path__" in text:
        require_mmdet3d("mmcv1")


def read_config(path: str) -> Any:
    """Any OpenMMLab config as it is written. Its `custom_imports` are not imported."""
    path = os.fspath(path)
    if path.startswith("mmdet3d::") and not is_installed("mmdet3d"):
        require_mmdet3d("mmcv1" if has_mmcv1() else "mmengine")
    files_read = [locate(path)]
    if not os.path.isfile(files_read[0]):
        raise MissingFileError(f"there is no config file {path}")
    config_class = _config_class()
    try:
        with _finding_packaged_bases(config_class, files_read):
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


def override(config: Any, overrides: dict[str, Any]) -> None:
    of_host = OPTIONAL_SETTINGS.get(generation_of(config) or "", ())
    known = [*config, *OPTIONAL_SETTINGS["any"], *of_host]
    check_names("--cfg-options", (key.partition(".")[0] for key in overrides), known)
    try:
        config.merge_from_dict(overrides)
    except (TypeError, KeyError) as error:
        raise InputError(f"--cfg-options does not fit the config: {error}") from error


def _supply_ops(config: Any, is_map: bool) -> None:
    """Before anything imports mmdet, which fails without mmcv's ops."""
    if is_map:
        mmcv = Extension.find(MMCV) if is_installed("mmdet") else None
        if mmcv and not mmcv.load():
            replace_ops("mmcv")
        return
    replace_ops("mmcv")
    restore_numpy_aliases()
    replace_kitti_overlaps()
    if any(name.startswith("projects.BEVFusion") for name in custom_modules(config)):
        replace_ops("bevfusion")
    # MinkUNet's config asks for it by name.
    asks_for_spconv = (
        first_with(config.get("model"), "sparseconv_backend").get("sparseconv_backend") == "spconv"
    )
    if asks_for_spconv and not is_installed("spconv"):
        replace_ops("spconv")


def apply_flags(config: Any, options: Sequence[str] = (), data_root: str | None = None) -> Any:
    """Applies --cfg-options and --data-root, and imports what the config names."""
    overrides, is_map = parse_options(options), map_config.is_map_config(config)
    if is_map:
        map_config.undo_copying(config)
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
            map_config.set_data_root(config, str(data_root))
        map_config.check_map_config(config)
    return config


def load_map_config(path: str, options: Sequence[str] = (), data_root: str | None = None) -> Any:
    config = read_config(path)
    if not map_config.is_map_config(config):
        raise InputError(f"{path} is not a map config; for a detector, use `mmvoxel test`")
    return apply_flags(config, options, data_root)

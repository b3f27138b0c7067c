"""Finds the configs that mmvoxel and mmdet3d install."""

from __future__ import annotations

import contextlib
import difflib
import importlib.util
import os
from pathlib import Path
from typing import Any, Iterator

from ..errors import MissingFileError
from ..other_packages import patched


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


@contextlib.contextmanager
def packaged_bases(config_class: Any, files_read: list[str]) -> Iterator[None]:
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
        for name, new in [("_file2dict", read_located), ("_get_cfg_path", find_located)]:
            if hasattr(config_class, name):
                patches.enter_context(patched(config_class, name, staticmethod(new)))  # type: ignore[arg-type]
        yield

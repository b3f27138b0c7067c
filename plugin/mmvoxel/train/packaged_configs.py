"""Finds the configs that mmvoxel and mmdet3d install."""

from __future__ import annotations

import difflib
import importlib.util
import os
from pathlib import Path

from ..errors import MissingFileError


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

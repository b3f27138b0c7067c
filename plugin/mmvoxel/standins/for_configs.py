"""Starts the stand-ins that a config needs, for the commands that are given no target."""

from __future__ import annotations

from typing import Sequence

from ..other_packages import is_installed
from ..settings import dicts_in
from .compiled import MMCV, Extension
from .projects import PROJECTS
from .replacement import replace_and_repair, replace_ops


def supply_ops(model: object, imports: Sequence[str], uses_mmdet3d: bool) -> None:
    """Call it before anything imports mmdet, which fails without mmcv's ops.

    Args:
        model: the config's settings of its model.
        imports: the modules of its `custom_imports`.
        uses_mmdet3d: whether the model is mmdet3d's. One of ours needs only that mmdet imports.
    """
    if not uses_mmdet3d:
        mmcv = Extension.find(MMCV) if is_installed("mmdet") else None
        if mmcv and not mmcv.load():
            replace_ops("mmcv")
        return
    replace_and_repair("mmcv")
    settings = [*dicts_in([model]), *({"imports": each} for each in imports)]
    for target, project in PROJECTS.items():
        is_asked_for = any(map(project.is_asked_for, settings))
        if is_asked_for and not any(each.imports() for each in project.packages):
            replace_and_repair(target)

"""Learns from the installed mmcv's source which compiled functions each of its ops calls."""

from __future__ import annotations

import ast

from ...other_packages import package_folder
from ..compiled import MMCV
from .uses import Source


def functions_by_op() -> dict[str, set[str]]:
    """By the name of a class or function of `mmcv.ops`. It is empty if there is no mmcv."""
    folder = package_folder("mmcv.ops")
    mentions: dict[str, set[str]] = {}
    for file in sorted(folder.glob("*.py")) if folder else ():
        source = Source(file, "mmcv.ops")
        compiled = {alias for alias, names in source.aliases.items() if MMCV in names}
        for top in (each.node for each in source.statements if each.node.col_offset == 0):
            defined = top.targets[0] if isinstance(top, ast.Assign) else top
            name = getattr(defined, "name", None) or getattr(defined, "id", None)
            if not name or name in compiled:
                continue
            for node in ast.walk(top):
                if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in compiled:
                    mentions.setdefault(name, set()).add(f"{MMCV}.{node.attr}")
                elif isinstance(node, ast.Name):
                    mentions.setdefault(name, set()).add(node.id)

    def reached_from(op: str) -> set[str]:
        reached = [op]
        for name in reached:
            reached += mentions.get(name, set()).difference(reached)
        return {each for each in reached if each.startswith(MMCV)}

    return {op: reached_from(op) for op in mentions}

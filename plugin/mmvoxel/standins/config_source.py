"""Reads the settings of an OpenMMLab config from its source, without running it."""

from __future__ import annotations

import ast
import os
from pathlib import Path
from typing import Iterable, Iterator

from .import_statements import statements_in
from .project import Settings


def _literal(node: ast.AST | None) -> object:
    try:
        return ast.literal_eval(node) if node else None
    except (ValueError, TypeError):
        return None


def _texts(value: object) -> list[str]:
    values = value if isinstance(value, (list, tuple)) else [value]
    return [each for each in values if isinstance(each, str)]


def _dicts(node: ast.AST) -> Iterator[Settings]:
    for each in ast.walk(node):
        if isinstance(each, ast.Call) and getattr(each.func, "id", None) == "dict":
            yield {str(keyword.arg): _literal(keyword.value) for keyword in each.keywords}
        elif isinstance(each, ast.Dict):
            yield {str(_literal(k)): _literal(value) for k, value in zip(each.keys, each.values)}


def settings_in(configs: Iterable[Path]) -> list[Settings]:
    """Each dict of these files and their bases, and {"imports": MODULE} for what they import.

    A value that must be computed is None.
    """
    files = [each.resolve() for each in configs]
    found: list[Settings] = []
    for file in files:
        values = {
            target.id: each.node.value
            for each in statements_in(file)
            if isinstance(each.node, ast.Assign) and each.node.col_offset == 0
            for target in each.node.targets
            if isinstance(target, ast.Name)
        }
        bases = ((file.parent / x).resolve() for x in _texts(_literal(values.get("_base_"))))
        files += [each for each in bases if each not in files]
        # The projects' scripts import the folder of `plugin_dir`.
        folders = map(os.path.dirname, _texts(_literal(values.get("plugin_dir"))))
        modules = [each.replace("/", ".") for each in folders]
        for each in _dicts(values.pop("custom_imports", ast.Pass())):
            modules += _texts(each.get("imports"))
        found += [each for value in values.values() for each in _dicts(value)]
        found += [{"imports": each} for each in modules]
    return found


def plugins_in(settings: Iterable[Settings]) -> list[str]:
    return [module for each in settings for module in _texts(each.get("imports"))]

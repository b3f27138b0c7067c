"""A run's config as text: the file in its folder, and the copy in its checkpoints."""

from __future__ import annotations

import ast
import math
import os
import pprint
import re
import textwrap
from types import ModuleType
from typing import Any

from ..other_packages import as_dict
from .run import RawConfig
from .work_dir import CONFIG_HEADER

# These belong to one start of a run. Saved, they would send a later start to the wrong checkpoint.
_NOT_SAVED = ("work_dir", "resume", "resume_from", "auto_resume")


class _NotFinite(float):
    def __repr__(self) -> str:
        return f"float('{float(self)}')"


def _as_literal(value: object) -> object:
    """A value whose `repr` can be read without an import."""
    if isinstance(value, dict):
        return {key: _as_literal(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(_as_literal, value))
    if hasattr(value, "__qualname__"):  # mmengine's registries import such a name
        return f"{value.__module__}.{value.__qualname__}"
    if hasattr(value, "tolist"):
        return _as_literal(value.tolist())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return _NotFinite(value) if isinstance(value, float) and not math.isfinite(value) else value


def as_text(config: RawConfig, **changed: object) -> str:
    """A config file that needs no `_base_`. mmcv 1.x's own writer does not escape quotes."""
    lines = []
    for key, value in {**as_dict(config), **changed}.items():
        if key in _NOT_SAVED or isinstance(value, ModuleType):
            continue
        text = pprint.pformat(_as_literal(value), width=96, compact=True, sort_dicts=False)
        # The runners fill in {{ ... }}, even in a string.
        text = re.sub(r"(?<=\{)\{", r"\\x7b", text)
        if "\n" in text:
            text = f"(\n{textwrap.indent(text, '    ')}\n)"
        lines.append(f"{key} = {text}")
    return CONFIG_HEADER + "\n".join(lines) + "\n"


def _value_of(node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "dict":
        unnamed = dict(*map(_value_of, node.args))
        return {**unnamed, **{each.arg: _value_of(each.value) for each in node.keywords}}
    if isinstance(node, ast.Dict):
        return {_value_of(k): _value_of(v) for k, v in zip(node.keys, node.values) if k}
    if isinstance(node, (ast.List, ast.Tuple)):
        return [_value_of(each) for each in node.elts]
    try:
        return ast.literal_eval(node)
    except ValueError:
        return None


def parse_saved(text: str) -> dict[str, Any]:
    """The literal settings in a config that a checkpoint holds. The text is never executed."""
    return {
        getattr(node.targets[0], "id", ""): _value_of(node.value)
        for node in ast.parse(text).body
        if isinstance(node, ast.Assign)
    }

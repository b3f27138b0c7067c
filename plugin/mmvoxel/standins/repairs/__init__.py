"""The repairs of each library, in a file with its name. Every `Repair` in these files is found."""

from __future__ import annotations

import contextlib
from typing import Iterable

from ..import_hooks import modules_in
from ..repair import Repair
from ..workers import repeat_in_workers

REPAIRS = [
    each
    for module in modules_in(__name__).values()
    for each in vars(module).values()
    if isinstance(each, Repair)
]
_started: list[Repair] = []


def repairs_for(*targets: str) -> list[Repair]:
    return [each for each in REPAIRS if not each.target or each.target in targets]


def _start(repairs: Iterable[Repair]) -> contextlib.ExitStack:
    hooks = contextlib.ExitStack()
    for each in repairs:
        hooks.enter_context(each.start())
    return hooks


def repaired_imports(*targets: str) -> contextlib.ExitStack:
    """For a block, the repairs that `replace_ops` applies for these targets."""
    return _start(each for each in repairs_for(*targets) if each.with_ops)


def repair_for_good(target: str) -> None:
    """Applies all the other repairs, for as long as this process and its workers last."""
    new = [each for each in repairs_for(target) if not (each.with_ops or each in _started)]
    _started.extend(new)
    _start(new)
    repeat_in_workers(repair_for_good, target)

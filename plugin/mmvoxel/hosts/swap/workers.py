"""Repeats calls in the processes that multiprocessing spawns, which start from nothing."""

from __future__ import annotations

from multiprocessing import spawn
from typing import Any, Callable

_prepare_plainly = spawn.get_preparation_data
_calls: list[Call] = []


class Call:
    """Unpickling it makes the call. A child does that before it imports the parent's script."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def _prepare(name: str) -> dict[str, Any]:
    data = _prepare_plainly(name)
    finding_modules = Call(spawn.prepare, {"sys_path": data["sys_path"]})
    return {**data, "mmvoxel": [finding_modules, *_calls]}


def repeat_in_workers(call: Call) -> None:
    _calls.append(call)
    spawn.get_preparation_data = _prepare


def stop_repeating(call: Call) -> None:
    _calls.remove(call)
    if not _calls:
        spawn.get_preparation_data = _prepare_plainly

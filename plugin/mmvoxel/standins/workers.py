"""Repeats in spawned processes, which start from nothing, what this one has set up."""

from __future__ import annotations

import contextlib
from multiprocessing import spawn
from typing import Any, Callable, Iterator

_prepare_worker = spawn.get_preparation_data
_calls: list[_Call] = []


class _Call:
    """Unpickling it makes the call. A child does that before it imports the parent's script."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def _prepare_with_calls(name: str) -> dict[str, Any]:
    data = _prepare_worker(name)
    finding_modules = _Call(spawn.prepare, {"sys_path": data["sys_path"]})
    return {**data, "mmvoxel": [finding_modules, *_calls]}


def repeat_in_workers(function: Callable[..., object], *arguments: object) -> Callable[[], None]:
    """Has every process that is spawned from now on make this call. Returns what ends that."""
    call = _Call(function, *arguments)
    _calls.append(call)
    spawn.get_preparation_data = _prepare_with_calls

    def stop() -> None:
        _calls.remove(call)
        if not _calls:
            spawn.get_preparation_data = _prepare_worker

    return stop


@contextlib.contextmanager
def repeated_as_one(function: Callable[..., object], *arguments: object) -> Iterator[None]:
    """Workers make this call in place of those that the block asks them to repeat."""
    before = len(_calls)
    yield
    del _calls[before:]
    repeat_in_workers(function, *arguments)

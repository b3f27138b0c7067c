"""The names of the contenders, and finding those that are installed."""

from __future__ import annotations

import functools
import importlib
from typing import Any, Callable, Dict

OURS, TORCH = "mmvoxel", "torch"
ALONE = "1 thread"  # ours

# By name, a function that does the set-up and returns the call to time.
Contenders = Dict[str, Callable[[], Callable[[], Any]]]


@functools.lru_cache(maxsize=None)
def find(name: str, *modules: str) -> Any:
    for module in modules:
        try:
            return getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError, AssertionError):  # mmdet asserts mmcv's version
            continue
    return None

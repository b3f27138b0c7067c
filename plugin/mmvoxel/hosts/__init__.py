"""Adapters: the only code that imports mmcv, mmengine, mmdet, mmdet3d or MapTR."""

from __future__ import annotations

import importlib.util
import sys


def is_installed(package: str) -> bool:
    """Whether a top-level package can be imported, without importing it."""
    return sys.modules.get(package) is not None or importlib.util.find_spec(package) is not None


def has_mmcv1() -> bool:
    """mmcv 2 left its runner and its registries to mmengine."""
    if not is_installed("mmcv"):
        return False
    import mmcv

    return hasattr(mmcv, "Config")

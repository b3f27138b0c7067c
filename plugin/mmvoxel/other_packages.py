"""Adapters: the only code that imports mmcv, mmengine, mmdet, mmdet3d or MapTR."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from typing import Any, Iterator


def is_installed(package: str) -> bool:
    """Whether a top-level package can be imported, without importing it."""
    if sys.modules.get(package) is not None:
        return True
    spec = importlib.util.find_spec(package)
    return spec is not None and spec.has_location  # a bare folder of that name has none


def has_mmcv1() -> bool:
    """mmcv 2 left its runner and its registries to mmengine."""
    if not is_installed("mmcv"):
        return False
    import mmcv

    return hasattr(mmcv, "Config")


@contextlib.contextmanager
def patched(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    """Replaces an attribute of a class or a module, for the block alone."""
    original = vars(owner)[name]
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)


def as_dict(config: Any) -> dict[str, Any]:
    """A host's `Config` as plain dicts."""
    return config._cfg_dict.to_dict()

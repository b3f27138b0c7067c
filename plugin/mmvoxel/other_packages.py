"""Tells which other packages are here, and in which versions, and patches them for a block."""

from __future__ import annotations

import contextlib
import importlib.util
import re
import sys
from importlib import metadata
from pathlib import Path
from typing import Any, Iterator

_VERSION = re.compile(r"""\b__version__(?:: str)? *= *(?:version *= *)?["']([^"']+)["']""")


def is_installed(package: str) -> bool:
    """Whether a top-level package can be imported, without importing it."""
    if sys.modules.get(package) is not None:
        return True
    spec = importlib.util.find_spec(package)
    return spec is not None and spec.has_location  # a bare folder of that name has none


def package_folder(package: str) -> Path | None:
    top, *rest = package.split(".")
    roots = getattr(sys.modules.get(top), "__path__", None)
    if roots is None:
        spec = importlib.util.find_spec(top)
        roots = spec and spec.submodule_search_locations
    folders = (Path(root, *rest) for root in roots or ())
    return next((folder for folder in folders if folder.is_dir()), None)


def version_of(package: str) -> str | None:
    """From the files of the copy that Python finds, without running any of them."""
    folder = package_folder(package)
    for file in folder.glob("*version*.py") if folder else ():
        found = file.stem.strip("_") == "version" and _VERSION.search(file.read_text("latin-1"))
        if found:
            return found[1]
    return None


def installed_version(package: str) -> str | None:
    """pip's record comes last, as another distribution may have replaced the files."""
    version = getattr(sys.modules.get(package), "__version__", None) or version_of(package)
    try:
        return version or metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def has_mmcv1() -> bool:
    """mmcv 2 left its runner and its registries to mmengine."""
    if not is_installed("mmcv"):
        return False
    import mmcv

    return hasattr(mmcv, "Config")


@contextlib.contextmanager
def patched(owner: object, name: str, replacement: object) -> Iterator[None]:
    """Replaces an attribute of a class or a module, for the block alone."""
    original = vars(owner)[name]
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)


def as_dict(config: Any) -> dict[str, Any]:
    """A `Config` of mmcv or mmengine as plain dicts."""
    return config._cfg_dict.to_dict()

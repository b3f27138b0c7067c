"""Tells which other packages are here, and in which versions, and patches them for a block."""

from __future__ import annotations

import contextlib
import importlib.util
import operator
import re
import sys
from importlib import metadata
from pathlib import Path
from typing import Any, Iterator

_COMPARISONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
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


def pips_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def installed_version(package: str) -> str | None:
    """pip's record comes last, as another distribution may have replaced the files."""
    version = getattr(sys.modules.get(package), "__version__", None) or version_of(package)
    return version or pips_version(package)


def is_pips_folder(folder: str | Path) -> bool:
    return Path(folder).name in ("site-packages", "dist-packages")


def distributions_of(package: str) -> dict[str, str]:
    """The version of each that installs it, such as mmcv-lite or spconv-cu126."""
    pattern = rf"(onedl[-_])?{package}(ection|mentation|[-_](full|lite|cu\d+))?"
    installed = {each.metadata["Name"] or "": each.version for each in metadata.distributions()}
    return {name: at for name, at in sorted(installed.items()) if re.fullmatch(pattern, name)}


def _release(version: str) -> list[float]:
    """A release candidate comes before its release."""
    numbers, candidate = [*re.findall(r"(\d[\d.]*)(?:rc(\d+))?", version), ("", "")][0]
    padded = [*map(float, re.findall(r"\d+", numbers)), 0, 0, 0][:3]
    return [*padded, float(candidate or "inf")]


def is_within(version: str, bounds: str) -> bool:
    """The bounds are written as for pip, as in "mmcv>=1.3.8,<=1.4"."""
    return all(
        _COMPARISONS[sign](_release(version), _release(bound))
        for sign, bound in re.findall(r"([<>]=?)([\w.]+)", bounds)
    )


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

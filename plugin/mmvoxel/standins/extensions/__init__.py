"""A list of `SHIMS` in each file, for one family of ops."""

from __future__ import annotations

from ..compiled import Extension
from ..import_hooks import modules_in
from ..shims import Shim

SHIMS: list[Shim] = [shim for module in modules_in(__name__).values() for shim in module.SHIMS]
_COMMON_NAMES = {"forward", "backward"}  # which tell nothing of an extension


def _known_name(extension: Extension) -> str:
    """Of the one known extension that has all the functions that its project calls, or its own.

    A project may rename its copy. A build is not matched in this way, lest one that works be
    displaced, nor is a voxel op, whose order only a target tells.
    """
    called = extension.functions_called()
    if extension.is_built or called <= _COMMON_NAMES:
        return extension.leaf
    known: dict[str, set[str]] = {}
    for shim in SHIMS:
        if shim.fits(extension):
            known.setdefault(shim.extension, set()).update(shim.functions)
    if called & known.get(extension.leaf, set()):
        return extension.leaf
    with_order = {shim.extension for shim in SHIMS if shim.order}
    matches = [name for name in known.keys() - with_order if called <= known[name]]
    return matches[0] if len(matches) == 1 else extension.leaf


def shims_for(extension: Extension, order: str = "zyx") -> list[Shim]:
    """There are none for an extension that mmvoxel can only let be imported."""
    name = _known_name(extension)
    return [
        x for x in SHIMS if x.extension == name and x.order in ("", order) and x.fits(extension)
    ]

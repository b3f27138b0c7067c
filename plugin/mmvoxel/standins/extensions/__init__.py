"""A list of `SHIMS` in each file, for one family of ops."""

from __future__ import annotations

from ..compiled import MMCV, Extension
from ..import_hooks import modules_in
from ..shims import Functions, Shim

SHIMS: list[Shim] = [shim for module in modules_in(__name__).values() for shim in module.SHIMS]
_COMMON_NAMES = {"forward", "backward"}  # which tell nothing of an extension
_OF_MMCV = "_ext"  # which many other packages also call theirs


def _known_name(extension: Extension) -> str | None:
    """Of the known extension whose functions its project calls.

    Projects rename their copies, and give one name to different extensions. A build under another
    name is not matched, lest one that works be displaced, nor is a voxel op, whose order varies.
    """
    known: dict[str, Functions] = {}
    for shim in SHIMS:
        if shim.fits(extension):
            known.setdefault(shim.extension, {}).update(shim.functions)
    called = extension.functions_called()
    name = (
        extension.name if extension.leaf == _OF_MMCV and extension.name != MMCV else extension.leaf
    )
    if name in known and (not called or called & known[name].keys()):
        return name
    if extension.is_built or called <= _COMMON_NAMES:
        return None
    with_order = {shim.extension for shim in SHIMS if shim.order}
    matches = [name for name in known if name not in with_order and called <= known[name].keys()]
    agree = all(known[name][x] is known[matches[0]][x] for name in matches for x in called)
    return matches[0] if matches and agree else None


def shims_for(extension: Extension, order: str = "zyx") -> list[Shim]:
    """There are none for an extension that mmvoxel can only let be imported."""
    name = _known_name(extension)
    return [
        x for x in SHIMS if x.extension == name and x.order in ("", order) and x.fits(extension)
    ]

"""`replace_ops`, and undoing it."""

from __future__ import annotations

import logging
from typing import Any

from ..._native.loader import library
from ...errors import InputError
from .extension_swap import ExtensionSwap, logger
from .extensions import MMCV, Extension
from .spconv_swap import SpconvSwap
from .targets import TARGETS, offer_for, other_extensions, voxel_extensions
from .workers import Call, repeat_in_workers, stop_repeating

_swaps: dict[str, Any] = {}  # by module, each that was ever started
_started_by: dict[str, str] = {}  # by module, the target
_in_workers: dict[tuple[str, bool], Call] = {}  # by replace_ops' arguments


class Replacement:
    """What `replace_ops` did. It is also a context manager, which undoes it on exit."""

    def __init__(self, target: str, swaps: list[Any]) -> None:
        self._target, self._swaps = target, swaps

    def undo(self) -> None:
        """Gives the host its own ops back."""
        for swap in self._swaps:
            if swap.is_active:
                swap.undo()
        for key in [key for key in _in_workers if key[0] == self._target]:
            stop_repeating(_in_workers.pop(key))
        self._target, self._swaps = "", []

    def __enter__(self) -> Replacement:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


def _check_order(extension: Extension, target: str) -> str:
    """Returns what the order was confirmed by."""
    wanted, swap = TARGETS[target][0], _swaps.get(extension.name)
    if swap is not None and swap.is_active and extension.name != MMCV:
        found: Any = TARGETS[_started_by[extension.name]][0], "an earlier replace_ops"
    else:
        found = extension.read_order()
    order, evidence = found or (wanted, "the target's name alone")
    if order != wanted:
        fitting = [
            name
            for name, (own, names) in TARGETS.items()
            if own == order and extension.name in names
        ]
        raise InputError(
            f"The target {target!r} has {wanted} order, but {extension.name} has {order}, going by "
            f"{evidence}. Replacing it would flip the axes; use "
            + (" or ".join(map(repr, fitting)) or f"mmvoxel.Voxelization(coord_order={order!r})")
        )
    return evidence


def _replace_quietly(target: str, everything: bool) -> None:
    """The parent process has already said what was replaced."""
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        replace_ops(target, everything)
    finally:
        logger.setLevel(level)


def _start(extension: Extension, target: str) -> ExtensionSwap | None:
    """The swap, if this call started it."""
    if extension.name not in _swaps:
        _swaps[extension.name] = ExtensionSwap(extension)
    swap = _swaps[extension.name]
    if swap.is_active:
        return None
    swap.start(offer_for(extension, TARGETS[target][0]))
    _started_by[extension.name] = target
    return swap


def _start_spconv() -> bool:
    """Whether this call started it."""
    if "spconv" not in _swaps:
        _swaps["spconv"] = SpconvSwap()
    if _swaps["spconv"].is_active:
        return False
    _swaps["spconv"].start()
    return True


def _report(
    started: list[ExtensionSwap], evidence: dict[Extension, str], order: str, missing: list[str]
) -> None:
    said = [
        f"replaced the voxel ops of {each.name}, in {order} order (going by {evidence[each]})"
        for each in (swap.extension for swap in started)
        if each in evidence
    ]
    missing = [*missing, *(swap.extension.short_name for swap in started if not swap.compiled)]
    if missing:
        said.append(f"stands in for {', '.join(missing)}")
    if said:  # as a warning, so that it shows before a host has set logging up
        logger.warning("mmvoxel %s", "; it ".join(said))


def replace_ops(target: str, everything: bool = False) -> Replacement:
    """Makes a project's compiled ops run on mmvoxel, in that project's own axis order.

    Voxel ops are always replaced. Any other op that mmvoxel has is replaced where the project has
    none that runs: it is unbuilt, or has no kernel for the device. An unbuilt op that mmvoxel lacks
    can be imported, and raises `NotImplementedError` when it is called.

    It works before or after the project is imported, for models that are already built, and in
    worker processes. Only "spconv" must come before the project's import.

    Args:
        target: "mmcv" (also for mmdet3d from 1.0.0rc1), "mmdet3d0", "maptr", "bevfusion", or
            "spconv" (also for OpenPCDet).
        everything: use mmvoxel's ops even where the project's own would run.

    Returns:
        A handle whose `undo()` gives the project its own ops back. It is also a context manager.

    Example:
        >>> with replace_ops("mmcv"):  # doctest: +SKIP
        ...     voxels, coors, num_points = mmcv_voxelization(points)
    """
    if not isinstance(target, str) or target not in TARGETS:
        raise InputError(f"target is {target!r}, but it must be one of {', '.join(TARGETS)}")
    library()  # a missing build should fail now, and not in the first step
    order, voxel_ops = TARGETS[target][0], voxel_extensions(target)
    evidence = {each: _check_order(each, target) for each in voxel_ops}
    spconv = ["spconv"] if target == "spconv" and _start_spconv() else []
    extensions = [*voxel_ops, *other_extensions(target, voxel_ops)]
    started = [swap for swap in (_start(each, target) for each in extensions) if swap]
    _report(started, evidence, order, spconv)
    # A fork's call leaves mmcv's swap to the target that started it.
    names = [x.name for x in extensions if x.name != MMCV or target in ("mmcv", _started_by[MMCV])]
    swaps = [_swaps[name] for name in names + ["spconv"] * (target == "spconv")]
    for swap in swaps:
        swap.everything = swap.everything or bool(everything)
    if (target, everything) not in _in_workers:
        _in_workers[target, everything] = Call(_replace_quietly, target, everything)
        repeat_in_workers(_in_workers[target, everything])
    return Replacement(target, swaps)

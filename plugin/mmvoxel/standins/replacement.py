"""`replace_ops`, and undoing it."""

from __future__ import annotations

import contextlib
import functools
import logging
import sys
from typing import Any, Callable, Iterator

from .._native.loader import library
from ..errors import InputError, MissingPackageError
from .compiled import MMCV, Extension
from .extension_swap import ExtensionSwap, logger
from .package_swap import Package, PackageSwap
from .repairs import newer_mmcv, repeated_in_workers
from .serving import ImportHook
from .targets import TARGETS

_swaps: dict[str, Any] = {}  # by module, each that was ever started
_started_by: dict[str, str] = {}  # by module, the target
_in_force: list[Replacement] = []
_repaired: set[Callable[[], None]] = set()


class Replacement:
    """What `replace_ops` did. It is also a context manager, which undoes it on exit."""

    def __init__(self, target: str, everything: bool) -> None:
        self._target, self._everything = target, everything
        self._swaps: list[Any] = []
        self._hooks = contextlib.ExitStack()

    def _hold(self, parts: list[Any], order: str) -> list[Any]:
        """Keeps these extensions and packages replaced. Returns those that were not yet."""
        started = []
        for part in parts:
            started += [part] * _start(part, self._target, order)
            self._swaps.append(_swaps[part.name])
            self._swaps[-1].everything |= self._everything
        return started

    @contextlib.contextmanager
    def _holding_the_parts_of(self, package: str) -> Iterator[None]:
        record = TARGETS[self._target]
        _report(self._hold(record.find_own_parts(package), record.order), {}, record.order)
        yield

    def undo(self) -> None:
        """Gives the project its own ops back, but for those that another call still replaces."""
        self._hooks.close()
        _in_force[:] = [each for each in _in_force if each is not self]
        for swap in self._swaps:
            holders = [each for each in _in_force if swap in each._swaps]
            swap.everything = any(each._everything for each in holders)
            if swap.is_active and not holders:
                swap.undo()
        self._swaps = []

    def __enter__(self) -> Replacement:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


def _check_order(extension: Extension, target: str) -> str:
    """Returns what the order was confirmed by."""
    wanted = TARGETS[target].order
    if _is_replaced(extension) and extension.name != MMCV:
        found: Any = TARGETS[_started_by[extension.name]].order, "an earlier replace_ops"
    else:
        found = extension.read_order()
    order, evidence = found or (wanted, "the target's name alone")
    if order != wanted:
        fitting = [
            k for k, x in TARGETS.items() if x.order == order and extension.name in x.voxel_ops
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


def _is_replaced(part: Extension | Package) -> bool:
    return part.name in _swaps and _swaps[part.name].is_active


def _start(part: Extension | Package, target: str, order: str) -> bool:
    """Whether this call started it."""
    if part.name not in _swaps:
        is_package = isinstance(part, Package)
        _swaps[part.name] = PackageSwap(part, target) if is_package else ExtensionSwap(part)  # type: ignore[arg-type]
    if _swaps[part.name].is_active:
        return False
    _swaps[part.name].start(order)
    _started_by[part.name] = target
    return True


def _report(started: list[Extension | Package], evidence: dict[str, str], order: str) -> None:
    said = [
        f"replaced the voxel ops of {x.name}, in {order} order (going by {evidence[x.name]})"
        for x in started
        if x.name in evidence
    ]
    missing = [each.short_name for each in started if not _swaps[each.name].compiled]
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
    worker processes. A stand-in for a whole package, such as "spconv", must come before the
    project's import.

    Args:
        target: "mmcv" (also for mmdet3d from 1.0.0rc1), "mmdet3d0", "maptr", "bevfusion",
            "spconv" (also for OpenPCDet), "torchsparse", "minkowski" or "torch_scatter".
        everything: use mmvoxel's ops even where the project's own would run.

    Returns:
        A handle whose `undo()` gives the project its own ops back, once no other handle holds
        them. It is also a context manager.

    Example:
        >>> with replace_ops("mmcv"):  # doctest: +SKIP
        ...     voxels, coors, num_points = mmcv_voxelization(points)
    """
    if not isinstance(target, str) or target not in TARGETS:
        raise InputError(f"target is {target!r}, but it must be one of {', '.join(TARGETS)}")
    library()  # a missing build should fail now, and not in the first step
    record = TARGETS[target]
    voxel_ops = record.find_voxel_ops()
    if record.voxel_ops and not voxel_ops:
        packages = " or ".join(name.rpartition(".")[0] for name in record.voxel_ops)
        raise MissingPackageError(
            f"The target {target!r} is not here: Python cannot find {packages}. Install that "
            f"project, or put its folder on PYTHONPATH. {record.if_absent}"
        )
    evidence = {each.name: _check_order(each, target) for each in voxel_ops}
    replacement = Replacement(target, bool(everything))
    parts = [*record.packages, *voxel_ops, *record.find_other_extensions(voxel_ops)]
    for package in filter(sys.modules.__contains__, record.own_packages):
        parts += record.find_own_parts(package)
    spares = (each for each in record.spare_packages if each not in parts)
    parts += [each for each in spares if _is_replaced(each) or not each.imports()]
    started = replacement._hold(parts, record.order)
    mmcv = Extension.find(MMCV) if record.needs_mmcv else None
    if mmcv and not mmcv.load():
        started += replacement._hold([mmcv], "zyx")
    _report(started, evidence, record.order)
    hooks = replacement._hooks
    for package in record.own_packages:
        holding = functools.partial(replacement._holding_the_parts_of, package)
        hooks.enter_context(ImportHook([package], holding))
    hooks.enter_context(ImportHook(["mmdet", "mmdet3d"] * (MMCV in evidence), newer_mmcv))
    hooks.callback(repeated_in_workers(_replace_quietly, target, everything))
    _in_force.append(replacement)
    return replacement


def replace_and_repair(target: str, everything: bool = False) -> None:
    """What the commands do for a target. It lasts as long as the process."""
    replace_ops(target, everything)
    for repair in (each for each in TARGETS[target].repairs if each not in _repaired):
        repair()
        repeated_in_workers(repair)
        _repaired.add(repair)

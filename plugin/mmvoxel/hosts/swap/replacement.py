"""Puts mmvoxel's functions in the place of a host's native voxel ops."""

from __future__ import annotations

import functools
import importlib
import logging
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable, Dict

from ... import voxel_layer
from ..._native.loader import library
from ...errors import InputError, MissingPackageError
from .extensions import MMCV, TARGETS, Extension
from .mmcv_ext import MMCV_FUNCTIONS

Functions = Dict[str, Callable[..., Any]]

_logger = logging.getLogger("mmvoxel")
_swaps: dict[str, _Swap] = {}


def _rebind(old: Functions, new: Functions) -> None:
    """In every module, since `from .voxel_layer import hard_voxelize` copies the name."""
    successors = {id(old[name]): new[name] for name in old.keys() & new.keys()}
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # without waking a lazy module
            for name, value in list(names.items()):
                if id(value) in successors:
                    names[name] = successors[id(value)]


class _Swap(MetaPathFinder, Loader):
    """One extension's replacement. Until the host imports it, this is also its importer."""

    def __init__(self, extension: Extension, order: str) -> None:
        self.extension, self.order = extension, order
        classic = {name: getattr(voxel_layer, name) for name in voxel_layer.__all__}
        functions = MMCV_FUNCTIONS if extension.name == MMCV else classic
        self.ours: Functions = {
            name: functools.partial(function, coord_order=order)
            for name, function in functions.items()
        }
        self.theirs = self._functions_of(sys.modules.get(extension.name))
        _rebind(self.theirs, self.ours)
        if not self.theirs:
            sys.meta_path.insert(0, self)

    def _functions_of(self, module: ModuleType | None) -> Functions:
        return {name: getattr(module, name) for name in self.ours if hasattr(module, name)}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == self.extension.name else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(self.ours)

    def undo(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
            stand_in = sys.modules.pop(self.extension.name, None)
            if stand_in:  # some module must stay, or a later swap could not find what to rebind
                compiled = self.extension.load()
                self.theirs = self._functions_of(compiled)
                sys.modules[self.extension.name] = compiled or stand_in
        absent = {name: functools.partial(self._refuse) for name in self.ours}
        _rebind(self.ours, {**absent, **self.theirs})

    def _refuse(self, *args: Any, **kwargs: Any) -> None:
        raise MissingPackageError(
            f"{self.extension.name} is not compiled, and its replacement was undone; call "
            "mmvoxel.replace_ops again"
        )


class Replacement:
    """What `replace_ops` did. It is also a context manager, which undoes it on exit."""

    def __init__(self, swaps: dict[str, _Swap]) -> None:
        self._swaps = swaps

    def undo(self) -> None:
        """Gives the host its own ops back."""
        for name, swap in self._swaps.items():
            if _swaps.get(name) is swap:
                _swaps.pop(name).undo()

    def __enter__(self) -> Replacement:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


def _find_extensions(target: str) -> list[Extension]:
    names = TARGETS[target][1]
    found = [each for each in map(Extension.find, names) if each]
    if not found:
        packages = " or ".join(name.rpartition(".")[0] for name in names)
        hint = "" if target == "mmcv" else " For mmdet3d 1.0.0rc1 or later, the target is 'mmcv'."
        raise MissingPackageError(
            f"The target {target!r} is not here: Python cannot find {packages}. Install that "
            f"project, or put its folder on PYTHONPATH.{hint}"
        )
    if target == "mmcv":
        # Its one extension holds all of its ops, so it has to be the real one.
        module = importlib.import_module(MMCV) if found[0].is_built else None
        if not all(hasattr(module, name) for name in MMCV_FUNCTIONS):
            raise MissingPackageError(
                f"The mmcv in {found[0].folder} has no compiled voxel ops to replace. Install it "
                "with its ops, or use mmvoxel.Voxelization, which needs none."
            )
    return found


def _check_order(extension: Extension, target: str) -> str:
    """Returns what the order was confirmed by."""
    wanted, swap = TARGETS[target][0], _swaps.get(extension.name)
    found = (swap.order, "an earlier replace_ops") if swap else extension.read_order()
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


def replace_ops(target: str) -> Replacement:
    """Makes a project's voxel ops run on mmvoxel, in that project's own axis order.

    It works before or after the project is imported, and for models that are already built.

    Args:
        target: "mmcv" (also for mmdet3d from 1.0.0rc1), "mmdet3d0", "maptr" or "bevfusion".

    Returns:
        A handle whose `undo()` gives the project its own ops back. It is also a context manager.

    Example:
        >>> with replace_ops("mmcv"):  # doctest: +SKIP
        ...     voxels, coors, num_points = mmcv_voxelization(points)
    """
    if not isinstance(target, str) or target not in TARGETS:
        raise InputError(f"target is {target!r}, but it must be one of {', '.join(TARGETS)}")
    library()  # a missing build should fail now, and not in the first step
    order = TARGETS[target][0]
    evidence = {each: _check_order(each, target) for each in _find_extensions(target)}
    for extension in evidence:
        if extension.name not in _swaps:
            swap = _swaps[extension.name] = _Swap(extension, order)
            # As a warning, so that it shows before a host has set logging up.
            _logger.warning(
                "mmvoxel replaced %s of %s, in %s order (going by %s)",
                ", ".join(swap.ours),
                extension.name,
                order,
                evidence[extension],
            )
    return Replacement({each.name: _swaps[each.name] for each in evidence})

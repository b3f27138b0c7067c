"""`replace_ops`, and undoing it."""

from __future__ import annotations

import contextlib
import logging
import sys
from typing import Iterable, Iterator, Mapping

from .._native.loader import library
from ..errors import InputError, MissingPackageError
from . import TARGETS, without_version
from .compiled import Extension
from .extension_finder import finding_extensions
from .extension_swap import ExtensionSwap, logger
from .import_hooks import ImportHook
from .package_swap import Package, PackageSwap
from .project import Part, Project
from .projects import PROJECTS
from .repairs import repair_for_good, repaired_imports
from .versions import versions_of, with_the_programs_version
from .workers import repeat_in_workers

_swaps: dict[str, ExtensionSwap | PackageSwap] = {}  # by module, each that was ever started
_in_force: list[Replacement] = []


class Replacement:
    """What `replace_ops` did. It is also a context manager, which undoes it on exit."""

    def __init__(self, target: str, everything: bool, voxel_ops: list[Extension]) -> None:
        project = PROJECTS[target]
        self._target, self._project, self._everything = target, project, everything
        self._swaps: list[ExtensionSwap | PackageSwap] = []
        evidence = {each.name: _check_order(each, target) for each in voxel_ops}
        started = self._hold(_parts_to_replace(project, voxel_ops), project.order)
        for base in project.builds_on:
            started += self._hold([x for x in base.find_voxel_ops() if not x.load()], base.order)
        _report(started, evidence, project.order)
        self._hooks = contextlib.ExitStack()
        self._hooks.enter_context(ImportHook(project.own_packages, self._holding_the_parts_of))
        self._hooks.enter_context(finding_extensions(self._add_found))
        self._hooks.enter_context(repaired_imports(target))
        self._hooks.callback(repeat_in_workers(_replace_quietly, target, everything))
        _in_force.append(self)

    def _hold(self, parts: Iterable[Part], order: str) -> list[Part]:
        """Keeps these extensions and packages replaced. Returns those that were not yet."""
        started = []
        for part in parts:
            known = _swaps.get(part.name)
            is_other_version = isinstance(known, PackageSwap) and known.package != part
            if known is None or (is_other_version and not known.is_active):
                _swaps[part.name] = (
                    PackageSwap(part, self._target)
                    if isinstance(part, Package)
                    else ExtensionSwap(part)
                )
            swap = _swaps[part.name]
            if not swap.is_active:
                swap.start(order)
                started.append(part)
            swap.everything |= self._everything
            self._swaps.append(swap)
        return started

    def _add(self, parts: Iterable[Part]) -> None:
        _report(self._hold(parts, self._project.order), {}, self._project.order)

    def _add_found(self, extension: Extension, order: str) -> None:
        _report(self._hold([extension], order), {}, order)

    @contextlib.contextmanager
    def _holding_the_parts_of(self, package: str) -> Iterator[None]:
        self._add(self._project.find_own_parts(package))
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
    wanted, swap = PROJECTS[target].order, _swaps.get(extension.name)
    if isinstance(swap, ExtensionSwap) and swap.is_active:
        order, evidence = swap.order, "an earlier replace_ops"
    else:
        order, evidence = extension.read_order() or (wanted, "the target's name alone")
    if order != wanted:
        fitting = [
            k for k, x in PROJECTS.items() if x.order == order and extension.name in x.voxel_ops
        ]
        raise InputError(
            f"The target {target!r} has {wanted} order, but {extension.name} has {order}, going by "
            f"{evidence}. Replacing it would flip the axes; use "
            + (" or ".join(map(repr, fitting)) or f"mmvoxel.Voxelization(coord_order={order!r})")
        )
    return evidence


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """For a process whose parent has already said what was replaced."""
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _replace_quietly(target: str, everything: bool) -> None:
    with quietly():
        replace_ops(target, everything)


def _parts_to_replace(project: Project, voxel_ops: list[Extension]) -> list[Part]:
    """At once. The parts of a package that is not imported yet wait for its import."""
    packages = [each for each in project.packages if not each.is_vendored()]
    parts: list[Part] = [*packages, *voxel_ops, *project.find_other_extensions(voxel_ops)]
    for package in project.own_packages:
        if package in sys.modules:
            parts += project.find_own_parts(package)
    for spare in project.spare_packages:
        is_replaced = spare.name in _swaps and _swaps[spare.name].is_active
        if spare not in parts and (is_replaced or not spare.imports()):
            parts.append(spare)
    return parts


def _report(started: list[Part], evidence: Mapping[str, str], order: str) -> None:
    said = [
        f"replaced the voxel ops of {x.name}, in {order} order (going by {evidence[x.name]})"
        for x in started
        if x.name in evidence
    ]
    missing = [each.short_name for each in started if not _swaps[each.name].compiled]
    if missing:
        said.append(f"stands in for {', '.join(missing)}")
    if said:  # as a warning, so that it shows before the project has set logging up
        logger.warning("mmvoxel %s", "; it ".join(said))


def _with_version(target: str) -> str:
    """A process has one version of a library at a time."""
    versions = versions_of(without_version(target))
    in_force = next((each._target for each in _in_force if each._target in versions), None)
    if target not in PROJECTS:
        return in_force or with_the_programs_version(target)
    if in_force not in (None, target):
        raise InputError(f"{in_force} is already replaced; undo that before replacing {target}")
    return target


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
            "spconv" (also for OpenPCDet), "minkowski", "torch_scatter", "torch_cluster",
            "pointops", "pointnet2_ops", "flash_attn", or "torchsparse==1.4", "==2.0" or "==2.1".
            "torchsparse" alone reads the version from the project, and raises if it cannot.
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
    target = _with_version(target)
    project = PROJECTS[target]
    voxel_ops = project.find_voxel_ops()
    if project.voxel_ops and not voxel_ops:
        packages = " or ".join(name.rpartition(".")[0] for name in project.voxel_ops)
        raise MissingPackageError(
            f"The target {target!r} is not here: Python cannot find {packages}. Install that "
            f"project, or put its folder on PYTHONPATH. {project.if_absent}"
        )
    return Replacement(target, bool(everything), voxel_ops)


def replace_and_repair(target: str, everything: bool = False) -> None:
    """What the commands do for a target. It lasts as long as the process."""
    replace_ops(target, everything)
    repair_for_good(target)

"""Compares what a checkout uses with what the stand-ins have."""

from __future__ import annotations

import functools
import inspect
from pathlib import Path
from typing import Callable, Collection, Iterator, NamedTuple, Sequence

from ...other_packages import package_folder
from ..checkout import Checkout
from ..compiled import MMCV, Extension
from ..extension_finder import built_by_setup, has_telling_name
from ..extensions import shims_for
from ..package_swap import Package
from ..projects import PROJECTS
from .members import missing_members
from .mmcv_ops import functions_by_op
from .uses import Source, Use


class Missing(NamedTuple):
    name: str
    file: Path
    line: int


def _unknown_keywords(function: object, keywords: Sequence[str]) -> list[str]:
    if not (keywords and callable(function)):
        return []
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # one of torch's compiled functions
        return []
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return []
    return [each for each in keywords if each not in parameters]


def _only_refuses(found: object) -> bool:
    """Some names are there so that they can be imported, and raise an error when called."""
    function = vars(found).get("__init__") if isinstance(found, type) else found
    return getattr(function, "__name__", "") == "refuse"


def _missing_from(package: Package, name: str, use: Use) -> set[str]:
    module, *rest = name.split(".")
    while rest and f"{module}.{rest[0]}" in package.modules:
        module = f"{module}.{rest.pop(0)}"
    if rest in ([], ["*"]) or rest[0] in ("__file__", "__name__", "__path__"):
        return set()
    name, *members = f"{module}.{rest[0]}", *rest[1:]
    if rest[0] not in package.modules[module]:
        return {name}
    found = package.modules[module][rest[0]]
    if members:  # of anything but a class, a local variable may have taken the name
        is_missing = isinstance(found, type) and not hasattr(found, members[0])
        return {f"{name}.{members[0]}"} if is_missing else set()
    if use.keywords is not None and _only_refuses(found):
        return {name}
    return {f"{name}({each}=)" for each in _unknown_keywords(found, use.keywords or ())}


class _StandIns:
    def __init__(self, packages: Sequence[Package], extensions: Sequence[Extension]) -> None:
        self._packages = packages
        self._functions = {
            each.name: {name for shim in shims_for(each) for name in shim.functions}
            for each in extensions
        }

    @functools.cached_property
    def _ops_of_mmcv(self) -> dict[str, set[str]]:
        return functions_by_op() if MMCV in self._functions else {}

    def missing(self, name: str, use: Use) -> set[str]:
        """Of a package with several versions, only what each of them lacks."""
        versions = [each for each in self._packages if each.name == name.partition(".")[0]]
        if versions:
            found = [_missing_from(each, name, use) for each in versions]
            return found[-1] if all(found) else set()
        if use.is_import:  # an extension's stand-in lets any name be imported
            return set()
        module, _, leaf = name.rpartition(".")
        if f"{module}.".startswith("mmcv.ops."):
            return {x for each in self._ops_of_mmcv.get(leaf, ()) for x in self.missing(each, use)}
        is_missing = module in self._functions and leaf not in self._functions[module]
        return {name} if is_missing and not leaf.startswith("__") else set()

    def missing_members(self, imported: Collection[str]) -> dict[str, str]:
        found = {}
        for name in imported:
            versions = [missing_members(each) for each in self._packages if each.name == name]
            for member, full_name in versions[0].items() if versions else ():
                if all(member in each for each in versions):
                    found[member] = full_name
        return found


def _sources(checkout: Checkout, stood_in_for: Collection[str]) -> Iterator[Source]:
    """Without its tests, and its copies of these packages, which the stand-ins displace."""
    setups = [each for each in checkout.python_files if each.name == "setup.py"]
    copies = {each.parent for each in setups if each.parent.name in stood_in_for} - {checkout.root}
    for file in checkout.python_files:
        if (
            file not in setups
            and not file.name.startswith("test_")
            and copies.isdisjoint(file.parents)
        ):
            root = next(x for x in map(Path, reversed(checkout.folders)) if x in file.parents)
            yield Source(file, ".".join(file.parent.relative_to(root).parts))


def _extensions(checkout: Checkout, sources: Sequence[Source]) -> Iterator[Extension]:
    """What it imports that has no Python source, and is named or declared as an extension."""
    declared = built_by_setup(checkout.root)
    in_python = {each.module_name for each in sources}
    functions: dict[str, set[str]] = {}
    for name in (name for each in sources for use in each.uses for name in use.names):
        module, _, leaf = name.rpartition(".")
        functions.setdefault(module, set()).add(leaf)
    for source in sources:
        for name in sorted(source.imported & functions.keys()):
            *parents, leaf = name.split(".")
            is_compiled = leaf not in in_python and (leaf in declared or has_telling_name(name))
            is_compiled |= parents == ["_ext"]  # where torch.utils.ffi wrote a loader for it
            library = package_folder(parents[0]) if is_compiled and parents else None
            if is_compiled and (library is None or checkout.root in library.parents):
                folders = (Path(each, *parents) for each in checkout.folders)
                folder = next((x for x in folders if parents and x.is_dir()), None)
                extension = Extension(name, folder, frozenset(functions[name]))
                if shims_for(extension) or not source.can_do_without(name):
                    yield extension


def _missing_in(source: Source, stand_ins: _StandIns) -> Iterator[Missing]:
    for use in source.uses:
        found = [stand_ins.missing(name, use) for name in sorted(use.names)]
        if all(found) and not any(map(source.is_beside, found[0])):
            yield from (Missing(x, use.file, use.line) for x in sorted(found[0]))


def all_packages() -> list[Package]:
    return [x for each in PROJECTS.values() for x in (*each.packages, *each.spare_packages)]


def missing_names(
    checkout: Checkout,
    packages: Sequence[Package],
    is_replaced: Callable[[Extension], object] = lambda extension: True,
) -> list[Missing]:
    """Each use of what the stand-ins lack, of these packages and of the checkout's extensions.

    Call it with the checkout on Python's path.
    """
    names = {each.name for each in packages}
    sources = list(_sources(checkout, names))
    exports = {
        f"{source.module_name}.{alias}": meant
        for source in sources
        for alias, meant in source.aliases.items()
        if source.module_name not in names and any(x.partition(".")[0] in names for x in meant)
    }
    for source in sources:
        source.follow_exports(exports)
    extensions = [*_extensions(checkout, sources), Extension.find(MMCV) or Extension(MMCV, None)]
    stand_ins = _StandIns(packages, list(filter(is_replaced, extensions)))
    imported = {name.partition(".")[0] for source in sources for name in source.imported}
    members = stand_ins.missing_members(imported)
    for name in (name for source in sources for name in source.own_members()):
        members.pop(name, None)
    found: set[Missing] = set()
    for source in sources:
        found.update(_missing_in(source, stand_ins))
        used = (each for each in source.attributes() if each.attr in members)
        found.update(Missing(members[each.attr], source.file, each.lineno) for each in used)
    return sorted(found)

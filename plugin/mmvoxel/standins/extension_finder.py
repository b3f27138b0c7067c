"""Finds a project's extensions as it imports them, wherever it keeps them.

One that mmvoxel has no function for is supplied too, unless the project would manage without it.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import re
import sys
import sysconfig
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from pathlib import Path
from typing import Callable, Iterator, Sequence

from .compiled import SUFFIXES, Extension, functions_used
from .extensions import SHIMS, shims_for
from .import_hooks import Finder
from .import_statements import caller_has_fallback, callers, running_in, statements_in

Supply = Callable[[Extension, str], None]  # makes it importable, in this axis order

_KNOWN_NAMES = {shim.extension for shim in SHIMS}
_KNOWN_FUNCTIONS = {name for shim in SHIMS for name in shim.functions}
_LIBRARY_FOLDERS = tuple(sysconfig.get_path(each) for each in ("stdlib", "purelib", "platlib"))
_DEEPEST_SETUP = 5  # as in projects/plugin/models/modules/ops/setup.py


def has_telling_name(name: str) -> bool:
    return name.endswith(SUFFIXES) or name.rpartition(".")[2] in _KNOWN_NAMES


def _setup_scripts(folder: Path, depth: int = _DEEPEST_SETUP) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        if "setup.py" in files:
            yield Path(parent, "setup.py")
        is_deepest = len(Path(parent).relative_to(folder).parts) == depth
        folders[:] = [x for x in folders if not is_deepest and x.isidentifier() and x != "data"]


def built_by_setup(root: Path) -> set[str]:
    """The last part of each name that a setup.py gives to an extension."""
    text = "".join(each.read_text(errors="replace") for each in _setup_scripts(root))
    pattern = r"""(?:[Ee]xtension|_ext)\(\s*(?:name\s*=\s*)?["'](?:[\w.]*\.)?(\w+)["']"""
    return set(re.findall(pattern, text))


def _as_imported(name: str, folder: Path | None, importer: Path) -> Extension:
    return Extension(name, folder, frozenset(functions_used(name.rpartition(".")[2], importer)))


def _is_named_as_compiled(extension: Extension, is_module: bool) -> bool:
    """`from package import has_cuda` is no extension, and a stand-in would pass for True."""
    return extension.name.endswith(SUFFIXES) and (is_module or bool(extension.functions_called()))


def _order_of(extension: Extension) -> str | None:
    """None for a voxel op whose order only a target can tell."""
    if not any(shim.order for shim in shims_for(extension)):
        return "zyx"
    return (extension.read_order() or (None,))[0]


def _checkout_of(file: Path) -> Path:
    """The outermost folder on Python's path that holds the file."""
    on_path = {Path(each).resolve() for each in sys.path} | {Path.cwd()}
    return next((x for x in reversed(file.resolve().parents) if x in on_path), file.parent)


class _ExtensionFinder(Finder):
    def __init__(self, supply: Supply) -> None:
        self._supply = supply

    def _supplied(self, extension: Extension) -> ModuleSpec | None:
        order = _order_of(extension)
        if order is None or (not shims_for(extension) and caller_has_fallback()):
            return None
        self._supply(extension, order)
        return importlib.util.find_spec(extension.name)


class _UnbuiltFinder(_ExtensionFinder):
    is_last = True

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        frame = next(callers())
        importer = Path(frame.f_code.co_filename)
        is_in_library = str(importer).startswith(_LIBRARY_FOLDERS)
        if is_in_library and not has_telling_name(name):
            return None
        statement = running_in(frame)
        imported = statement.modules(frame.f_globals.get("__package__") or "") if statement else {}
        inside = (x for x in imported if imported[x] and x.rpartition(".")[0] == name)
        if name not in imported and any(shims_for(_as_imported(x, None, importer)) for x in inside):
            return ModuleSpec(name, None, is_package=True)  # which only its build would make
        extension = _as_imported(name, next(map(Path, path or ()), None), importer)
        if name not in imported:  # the program may only be asking whether it is installed
            return self._supplied(extension) if path and shims_for(extension) else None
        if shims_for(extension) or _is_named_as_compiled(extension, imported[name]):
            return self._supplied(extension)
        if is_in_library or caller_has_fallback():  # which spares the search
            return None
        is_declared = extension.leaf in built_by_setup(_checkout_of(importer))
        return self._supplied(extension) if is_declared else None


class _BuiltFinder(_ExtensionFinder):
    """A build may be for another torch or another GPU. Its swap keeps what is known to run."""

    def start(self) -> None:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)  # after any swap's server

    __enter__ = start

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if has_telling_name(name) else None
        if not (spec and isinstance(spec.loader, ExtensionFileLoader)):
            return None
        folder = Path(spec.loader.path).parent if path else None
        extension = _as_imported(name, folder, Path(next(callers()).f_code.co_filename))
        shims = shims_for(extension)
        if not shims and spec.loader.path.startswith(_LIBRARY_FOLDERS):
            return None
        # Only a target displaces a voxel op that works, and a bare name tells too little.
        is_kept = any(shim.order for shim in shims) or not name.endswith(SUFFIXES)
        return None if is_kept and extension.load() else self._supplied(extension)


def finding_extensions(supply: Supply) -> contextlib.ExitStack:
    """Until the returned block ends, `supply` is given each extension just before its import."""
    finders = contextlib.ExitStack()
    for finder in (_BuiltFinder(supply), _UnbuiltFinder(supply)):
        finders.enter_context(finder)
    return finders


def _calls_ours(leaf: str, importer: Path) -> bool:
    return bool(functions_used(leaf, importer) & _KNOWN_FUNCTIONS)


def _is_missing(leaf: str, folder: Path, importer: Path) -> bool:
    """Whether it has no Python source, there or beside a script that imports it."""
    paths = (each / name for each in (folder, importer.parent) for name in (leaf, f"{leaf}.py"))
    return leaf.isidentifier() and not any(each.exists() for each in paths)


def extensions_imported_by(files: Sequence[Path], root: Path) -> list[Extension]:
    """Those that these files of the checkout `root` will be supplied with. Nothing is imported."""
    declared = built_by_setup(root)
    found: dict[str, Extension] = {}
    for file in files:
        package = ".".join(file.parent.relative_to(root).parts)
        for statement in statements_in(file):
            for name, is_module in statement.modules(package).items():
                *parents, leaf = name.split(".")
                folder = root.joinpath(*parents)
                if not folder.is_dir() or not _is_missing(leaf, folder, file):
                    continue
                if not (has_telling_name(name) or leaf in declared or _calls_ours(leaf, file)):
                    continue
                extension = _as_imported(name, folder if parents else None, file)
                is_compiled = leaf in declared or _is_named_as_compiled(extension, is_module)
                if shims_for(extension) or (is_compiled and not statement.has_fallback):
                    found.setdefault(name, extension)
    return list(found.values())

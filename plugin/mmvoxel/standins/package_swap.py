"""Stands in for a whole package, whether or not it is installed."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import ContextManager, Mapping, NamedTuple

from ..errors import InputError
from ..other_packages import is_pips_folder, package_folder
from .import_hooks import ModuleServer


class Package(NamedTuple):
    name: str
    modules: Mapping[str, Mapping[str, object]]  # what each holds, a package before its modules
    choosers: tuple[str, ...] = ()  # modules that choose their library once, as they are imported
    hints: Mapping[str, str] = {}  # for some names that it lacks, what to do
    patch: ContextManager[None] = contextlib.nullcontext()  # of torch, while it is replaced
    may_be_vendored: bool = False  # a project's own copy of its Python is kept, on our extension

    @property
    def short_name(self) -> str:
        return self.name

    def is_vendored(self) -> bool:
        folder = package_folder(self.name) if self.may_be_vendored else None
        return folder is not None and not is_pips_folder(str(folder.parent))

    def imports(self) -> bool:
        if self.is_vendored():  # importing it might compile
            return True
        try:
            importlib.import_module(self.name)
        except (ImportError, OSError, RuntimeError):  # as one built for another torch raises
            return False
        return True


class _PackageServer(ModuleServer):
    """A name that the package lacks gets an error that says so, however it is asked for."""

    def __init__(self, package: Package) -> None:
        self._package = package
        modules = {name: ModuleType(name) for name in package.modules}
        for name, module in modules.items():
            lacking = functools.partial(self._refuse, AttributeError, name)
            # With a path, `from ... import` looks for a module too, which `find_spec` then refuses.
            vars(module).update(package.modules[name], __getattr__=lacking, __path__=[])
            parent, _, leaf = name.rpartition(".")
            if parent in modules:
                setattr(modules[parent], leaf, module)
        super().__init__(modules)

    def _refuse(self, error: type[Exception], module: str, name: str) -> None:
        if name in self._package.hints:
            raise error(f"there is no {module}.{name}: {self._package.hints[name]}")
        raise error(
            f"{module}.{name} is not among the names of mmvoxel's stand-in; do without it, or "
            f"install {self._package.name} and leave its target out"
        )

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        parent, _, leaf = name.rpartition(".")
        if parent in self._modules and name not in self._modules:
            self._refuse(ModuleNotFoundError, parent, leaf)
        return super().find_spec(name)


class PackageSwap:
    """A layer cannot change its class by device, so it is all of the package or none."""

    compiled = None

    def __init__(self, package: Package, target: str) -> None:
        chosen = [name for name in package.choosers if name in sys.modules]
        if chosen:
            raise InputError(
                f"{chosen[0]} has already chosen its sparse library; call "
                f"replace_ops({target!r}) before that is imported, or use: "
                f"mmvoxel run --replace {target} SCRIPT"
            )
        self.package, self.is_active, self.everything = package, False, False
        self._server = _PackageServer(package)
        self._undoing = contextlib.ExitStack()

    def start(self, order: str) -> None:
        names = [name for name in sys.modules if f"{name}.".startswith(f"{self.package.name}.")]
        self._theirs = {name: sys.modules.pop(name) for name in names}
        self._undoing.enter_context(self._server)
        self._undoing.enter_context(self.package.patch)
        self.is_active = True

    def undo(self) -> None:
        self._undoing.close()
        self._server.withdraw()
        sys.modules.update(self._theirs)
        self.is_active = False

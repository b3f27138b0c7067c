"""Stands in for a whole package, whether or not it is installed."""

from __future__ import annotations

import functools
import importlib
import sys
from types import ModuleType
from typing import Any, Mapping, NamedTuple

from ...errors import InputError
from .serving import ModuleServer


class Package(NamedTuple):
    name: str
    modules: Mapping[str, Mapping[str, Any]]  # what each holds, a package before its modules
    choosers: tuple[str, ...] = ()  # modules that choose their library once, as they are imported

    @property
    def short_name(self) -> str:
        return self.name

    def imports(self) -> bool:
        try:
            importlib.import_module(self.name)
        except (ImportError, OSError, RuntimeError):  # as one built for another torch raises
            return False
        return True


def _lacking(module: str, name: str) -> Any:
    raise AttributeError(
        f"{module}.{name} is not among the names of mmvoxel's stand-in; do without it, or install "
        "that package and leave its target out"
    )


class PackageSwap:
    """A layer cannot change its class by device, so it is all of the package or none."""

    compiled = None

    def __init__(self, package: Package, target: str) -> None:
        for name in filter(sys.modules.__contains__, package.choosers):
            raise InputError(
                f"{name} has already chosen its sparse library; call replace_ops({target!r}) "
                f"before that is imported, or use: mmvoxel run --replace {target} SCRIPT"
            )
        self._name, self.is_active, self.everything = package.name, False, False
        modules = {name: ModuleType(name) for name in package.modules}
        for name, module in modules.items():
            # `from ... import` gives a message of its own, which names only the file.
            vars(module).update(__getattr__=functools.partial(_lacking, name), __file__=__file__)
            vars(module).update(package.modules[name])
            parent, _, leaf = name.rpartition(".")
            if parent in modules:
                vars(modules[parent]).update({"__path__": [], leaf: module})
        self._server = ModuleServer(modules)

    def start(self, order: str) -> None:
        names = [name for name in sys.modules if f"{name}.".startswith(f"{self._name}.")]
        self._theirs = {name: sys.modules.pop(name) for name in names}
        self._server.start()
        self.is_active = True

    def undo(self) -> None:
        self._server.stop()
        self._server.withdraw()
        sys.modules.update(self._theirs)
        self.is_active = False

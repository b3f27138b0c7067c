"""Answers or watches imports. No file is installed under another's name."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable, Collection, ContextManager, Mapping, Sequence


def modules_in(package: str) -> dict[str, ModuleType]:
    """Imports each file of a package. The keys are the files' names."""
    names = (each.name for each in pkgutil.iter_modules(sys.modules[package].__path__))
    return {name: importlib.import_module(f"{package}.{name}") for name in names}


def rebind(old: Mapping[str, object], new: Mapping[str, object], source: ModuleType) -> None:
    """In every module, since `from .voxel_layer import hard_voxelize` copies the name."""
    successors = {id(old[name]): new[name] for name in old.keys() & new.keys()}
    for module in [source, *sys.modules.values()]:
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # without waking a lazy module
            for name, value in list(names.items()):
                if id(value) in successors:
                    names[name] = successors[id(value)]


class Finder(MetaPathFinder):
    """Python asks it for modules from `start` to `stop`, or inside its block."""

    is_last = False  # whether it is asked only for what nothing else finds

    def start(self) -> None:
        sys.meta_path.insert(len(sys.meta_path) if self.is_last else 0, self)

    def stop(self, *exception: object) -> None:
        sys.meta_path.remove(self)

    __enter__, __exit__ = start, stop


class ModuleServer(Finder, Loader):
    """Importing one of these names gives its module."""

    def __init__(self, modules: Mapping[str, ModuleType]) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        return ModuleSpec(name, self, is_package=hasattr(self._modules[name], "__path__"))

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._modules[spec.name]

    def exec_module(self, module: ModuleType) -> None:
        pass

    def withdraw(self) -> None:
        """Makes the next import look for the modules afresh."""
        for name, module in self._modules.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]


class ImportHook(Finder):
    """Importing one of these modules runs it within `around(name)`.

    Only then is it certain which copy is meant, since a script may extend `sys.path` first.
    """

    def __init__(
        self, names: Collection[str], around: Callable[[str], ContextManager[None]]
    ) -> None:
        self._names, self._around = names, around

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._names:
            return None
        later = (
            x for x in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(x, "find_spec")
        )
        spec = next(filter(None, (each.find_spec(name, path, target) for each in later)), None)
        if spec and spec.has_location:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_within(module: ModuleType) -> None:
                loader.exec_module = execute
                with self._around(name):
                    execute(module)

            loader.exec_module = execute_within
        return spec

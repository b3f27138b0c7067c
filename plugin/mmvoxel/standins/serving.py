"""Answers or watches imports. No file is installed under another's name."""

from __future__ import annotations

import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable, Collection, ContextManager, Mapping


class ModuleServer(MetaPathFinder, Loader):
    """From `start` to `stop`, importing one of these names gives its module."""

    def __init__(self, modules: Mapping[str, ModuleType]) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        return ModuleSpec(name, self, is_package=hasattr(self._modules[name], "__path__"))

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._modules[spec.name]

    def exec_module(self, module: ModuleType) -> None:
        pass

    def start(self) -> None:
        sys.meta_path.insert(0, self)

    def stop(self) -> None:
        sys.meta_path.remove(self)

    def withdraw(self) -> None:
        """Makes the next import look for the modules afresh."""
        for name, module in self._modules.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]


class ImportHook(MetaPathFinder):
    """Inside its block, importing one of these packages runs its `__init__` within `around()`.

    Only then is it certain which copy is meant, since a script may extend `sys.path` first.
    """

    def __init__(self, names: Collection[str], around: Callable[[], ContextManager[None]]) -> None:
        self._names, self._around = names, around

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._names:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in later)), None)
        if spec and spec.has_location:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_within(module: ModuleType) -> None:
                loader.exec_module = execute
                with self._around():
                    execute(module)

            loader.exec_module = execute_within
        return spec

    def __enter__(self) -> None:
        sys.meta_path.insert(0, self)

    def __exit__(self, *exception: object) -> None:
        sys.meta_path.remove(self)

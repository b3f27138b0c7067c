"""Answers imports with modules of our choosing. No file is installed under another's name."""

from __future__ import annotations

import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Mapping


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

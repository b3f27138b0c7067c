"""Finds a project's compiled extensions, and learns its axis order, without importing it."""

from __future__ import annotations

import ast
import importlib.util
import pkgutil
import re
import sys
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, Callable

import torch

from ..other_packages import package_folder
from .import_statements import statements_in

MMCV = "mmcv._ext"
SUFFIXES = "_ext", "_cuda"  # by which projects name their extensions

# The CUDA source comes first, because it is what trained the user's checkpoints.
_ORDER_IN_SOURCE = (
    ("src/voxelization_cuda.cu", "xyz", r"coors_offset\[0\]=c_x;"),
    ("src/voxelization_cuda.cu", "zyx", r"coors_offset\[0\]=c_z;"),
    ("src/voxelization_cpu.cpp", "xyz", r"coor\[j\]=c;"),
    ("src/voxelization_cpu.cpp", "zyx", r"coor\[ndim_minus_1-j\]=c;"),
)


class StandIn(ModuleType):
    """An extension that did not load. It has every name, since mmcv asserts that on import."""

    def __init__(self, extension: Extension, entry: Callable[[str], Any]) -> None:
        super().__init__(extension.name)
        self._entry, self._called = entry, extension.functions_called()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name not in self._called:
            raise AttributeError(name)
        return self._entry(name)


def functions_used(module: str, file: Path) -> set[str]:
    """Those that a Python file calls by the module's name or its alias, or imports from it."""
    text = re.sub(r"#.*", "", file.read_text(errors="replace") if file.is_file() else "")
    imported = re.findall(rf"from (?:[\w.]*\.)?{module} import (\([^)]*|[^;\n]*)", text)
    names = re.findall(r"\w+", re.sub(r"\bas\s+\w+", "", "\n".join(imported)))
    aliases = "|".join([module, *re.findall(rf"\b{module} as (\w+)", text)])
    return {*names, *re.findall(rf"\b(?:{aliases})\.(\w+)\(", text)}


@dataclass(frozen=True)
class Extension:
    """A native module, which need not have been compiled."""

    name: str
    folder: Path | None  # None for a top-level module
    functions: frozenset[str] = field(default=frozenset(), compare=False)  # known from elsewhere

    @staticmethod
    def find(name: str) -> Extension | None:
        folder = package_folder(name.rpartition(".")[0])
        return Extension(name, folder) if folder and any(folder.glob("*.py*")) else None

    @property
    def leaf(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def short_name(self) -> str:
        return self.name if self.leaf.startswith("_") else self.leaf

    def _spec(self) -> ModuleSpec | None:
        if self.folder:  # PathFinder would need the parent to be imported
            finder = pkgutil.get_importer(str(self.folder))
            spec = finder.find_spec(self.name) if finder else None
        else:  # and it would take a top-level `data` for the `data` of a package that is absent
            spec = None if "." in self.name else PathFinder.find_spec(self.name)
        return spec if spec and spec.has_location else None  # a folder of its sources has none

    @property
    def is_built(self) -> bool:
        return self._spec() is not None

    def load(self) -> ModuleType | None:
        """The compiled module, if it loads. Its package is not imported."""
        imported = sys.modules.get(self.name)
        if imported is not None:
            return None if isinstance(imported, StandIn) else imported
        spec = self._spec()
        if spec is None or spec.loader is None:
            return None
        try:
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        except (ImportError, OSError):
            return None
        finally:
            sys.modules.pop(self.name, None)  # where a compiled module puts itself
        return module

    def source(self, file: str) -> str:
        """C++ without comments and spaces. A fork often keeps the other order commented out."""
        path = self.folder and self.folder / file
        text = path.read_text(errors="replace") if path and path.is_file() else ""
        return re.sub(r"//[^\n]*|/\*.*?\*/|\s", "", text, flags=re.DOTALL)

    def functions_called(self) -> set[str]:
        """Its `functions`, and those that the Python files beside it use."""
        files = self.folder.glob("*.py") if self.folder else ()
        return {*self.functions}.union(*(functions_used(self.leaf, each) for each in files))

    def read_order(self) -> tuple[str, str] | None:
        """The axis order and what showed it, or None if nothing does."""
        for file, order, pattern in _ORDER_IN_SOURCE:
            if self.folder and re.search(pattern, self.source(file)):
                return order, str(self.folder / file)
        probed = self._probe_order()
        return (probed, "its compiled op") if probed else None

    def _probe_order(self) -> str | None:
        """By the dynamic op, since the forks' hard one writes out of bounds on the CPU."""
        module = self.load()
        point = torch.tensor([[0.5, 1.5, 2.5]], dtype=torch.float32, device="cpu")
        coors = point.new_zeros(1, 3, dtype=torch.int32)
        size, box = [1.0] * 3, [0.0] * 3 + [4.0] * 3
        try:
            if module and self.name == MMCV:
                tensors = map(point.new_tensor, (size, box))
                module.dynamic_voxelize_forward(point, *tensors, coors, NDim=3)
            elif module:
                module.dynamic_voxelize(point, coors, size, box, 3)
        except (AttributeError, ImportError, RuntimeError, TypeError):  # some have no CPU path
            return None
        return {(0, 1, 2): "xyz", (2, 1, 0): "zyx"}.get(tuple(coors[0].tolist()))


def extensions_under(package: str) -> list[Extension]:
    """Those that the Python files of a project's `ops` package import, voxel_layer aside."""
    root, found = package_folder(package), {}
    for path in sorted(root.rglob("*.py")) if root else ():
        owner = ".".join([package, *path.parent.relative_to(root or "").parts])
        for node in (each.node for each in statements_in(path)):
            if isinstance(node, ast.ImportFrom) and node.level == 1:
                names = [node.module] if node.module else [each.name for each in node.names]
                for name in (each for each in names if each.endswith(SUFFIXES)):
                    found[f"{owner}.{name}"] = path.parent
    return [Extension(*each) for each in found.items()]

"""Stands in for the whole `spconv` package, whether or not it is installed."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from ...errors import InputError
from ...sparse import SparseConvTensor
from ...sparse.conv import SparseConvolution
from ...sparse.pool import SparseMaxPool
from . import spconv_layers as layers
from .serving import ModuleServer

# Each of these chooses its sparse library once, when it is imported.
_CHOOSERS = (
    "mmdet3d.models.layers.spconv",
    "mmdet3d.ops.spconv.overwrite_spconv",
    "pcdet.utils.spconv_utils",
)


def _modules() -> dict[str, ModuleType]:
    def named(*classes: type) -> dict[str, Any]:
        return {each.__name__: each for each in classes}

    core = named(SparseConvTensor, layers.ConvAlgo)
    containers = named(layers.SparseModule, layers.SparseSequential, layers.ToDense)
    contents = {
        "spconv": {"__version__": "2.3.8", "__path__": [], **named(layers.ConvAlgo)},
        "spconv.constants": {},
        "spconv.core": named(layers.ConvAlgo),
        "spconv.utils": named(layers.VoxelGenerator, layers.VoxelGeneratorV2),
        "spconv.pytorch": {"__path__": [], **core, **containers, **layers.LAYERS},
        "spconv.pytorch.conv": {**named(SparseConvolution), **layers.LAYERS},
        "spconv.pytorch.core": core,
        "spconv.pytorch.modules": containers,
        "spconv.pytorch.pool": {**named(SparseMaxPool), **layers.LAYERS},
        "spconv.pytorch.utils": named(layers.PointToVoxel),
    }
    modules = {name: ModuleType(name) for name in contents}
    for name, module in modules.items():
        vars(module).update(contents[name])
        package, _, leaf = name.rpartition(".")
        if package:
            setattr(modules[package], leaf, module)
    return modules


class SpconvSwap:
    """A layer cannot change its class by device, so it is all of spconv or none."""

    def __init__(self) -> None:
        for name in filter(sys.modules.__contains__, _CHOOSERS):
            raise InputError(
                f"{name} has already chosen its sparse library; call replace_ops('spconv') before "
                "that is imported, or use: mmvoxel run --replace spconv SCRIPT"
            )
        self.is_active = self.everything = False
        self._server = ModuleServer(_modules())
        self._theirs: dict[str, ModuleType] = {}

    def start(self) -> None:
        names = [name for name in sys.modules if name.partition(".")[0] == "spconv"]
        self._theirs = {name: sys.modules.pop(name) for name in names}
        self._server.start()
        self.is_active = True

    def undo(self) -> None:
        self._server.stop()
        self._server.withdraw()
        sys.modules.update(self._theirs)
        self.is_active = False

"""What both generations of registries share."""

from __future__ import annotations

import importlib
from typing import Any

from .. import layers, sparse
from ..layers.building import SCOPE, host_builders
from . import is_installed


def deferred(module: str, name: str) -> type:
    """A stand-in that imports the class when it is built.

    Registering then needs neither the `maps` extra nor the host's own models, which may be in the
    middle of their import. It is a class because mmcv 1.4 registers nothing else.
    """

    def build(cls: type, *args: Any, **kwargs: Any) -> Any:
        return getattr(importlib.import_module(module, SCOPE), name)(*args, **kwargs)

    return type(name, (), {"__new__": build})


def sparse_layers() -> list[type]:
    return [getattr(sparse, name) for name in sparse.__all__ if name[-2:] in ("2d", "3d")]


def child_of(parent: Any, *classes: type, registry_class: type | None = None) -> Any:
    """Our registry under a host's, made if need be, with these classes in it."""
    registry = parent.children.get(SCOPE)
    if registry is None:
        registry = (registry_class or type(parent))(parent.name, parent=parent, scope=SCOPE)
    for each in classes:
        if each.__name__ not in registry.module_dict:
            registry.register_module(module=each)
    return registry


def register_layers(models: Any, registry_class: type | None = None) -> None:
    """Puts the layers under a root registry, and lets `LidarBranch` build that host's modules."""
    classes = [*(getattr(layers, name) for name in layers.__all__), *sparse_layers()]
    child_of(models, *classes, registry_class=registry_class)

    def build_from_host(config: dict[str, Any]) -> Any:
        if not isinstance(config["type"], str):
            return models.build(config)
        scope, dot, name = config["type"].rpartition(".")
        scope = scope.rpartition(".")[2] if dot else "mmdet3d"
        if scope == "mmdet3d" and is_installed(scope):
            importlib.import_module("mmdet3d.models")
        found = models.children[scope].get(name) if scope in models.children else None
        return None if found is None else models.build({**config, "type": found})

    host_builders.append(build_from_host)

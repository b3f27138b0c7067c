"""What both generations of registries share."""

from __future__ import annotations

import importlib
from typing import Any

from .. import layers, sparse
from ..layers.building import SCOPE, registry_builders
from ..maps.task import MAP_MODELS, host_class_finders
from ..other_packages import is_installed


class _Deferred(type):
    """The class of a stand-in. Building, subclassing or testing against one uses the real class."""

    def __new__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> Any:
        if not bases:
            return super().__new__(cls, name, bases, members)
        real = tuple(each.resolve() if isinstance(each, cls) else each for each in bases)
        return type(name, real, members)

    def resolve(cls) -> type:
        return getattr(importlib.import_module(cls.__module__), cls.__name__)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.resolve()(*args, **kwargs)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.resolve())

    def __subclasscheck__(cls, subclass: type) -> bool:
        return subclass is cls or issubclass(subclass, cls.resolve())


def deferred(module: str, name: str) -> type:
    """A stand-in for a class whose module is imported only when the class is first used.

    Such a module needs the `maps` extra or the host's own models, which may be in the middle of
    their import. The stand-in is a class because mmcv 1.4 registers nothing else.
    """
    return _Deferred(name, (), {"__module__": SCOPE + module})


def sparse_layers() -> list[type]:
    return [getattr(sparse, name) for name in sparse.__all__ if name[-2:] in ("2d", "3d")]


def child_of(parent: Any, *classes: Any, registry_class: type | None = None) -> Any:
    """Our registry under a host's, made if need be, with these classes in it."""
    registry = parent.children.get(SCOPE)
    if registry is None:
        registry = (registry_class or type(parent))(parent.name, parent=parent, scope=SCOPE)
    for each in classes:
        if each.__name__ not in registry.module_dict:
            registry.register_module(module=each)
    return registry


def register_models(models: Any, registry_class: type | None = None) -> None:
    """Puts our modules under a root registry, and lets our own builders find the host's."""
    classes = [getattr(layers, name) for name in layers.__all__]
    child_of(models, *classes, *sparse_layers(), *MAP_MODELS, registry_class=registry_class)

    def build_from_host(config: dict[str, Any]) -> Any:
        if not isinstance(config["type"], str):
            return models.build(config)
        scope, dot, name = config["type"].rpartition(".")
        scope = scope.rpartition(".")[2] if dot else "mmdet3d"
        if scope == "mmdet3d" and is_installed(scope):
            importlib.import_module("mmdet3d.models")
        found = models.children[scope].get(name) if scope in models.children else None
        return None if found is None else models.build({**config, "type": found})

    def find_class(name: str) -> Any:
        registries = (models, *models.children.values())
        scope, _, bare = name.rpartition(".")
        classes = (each.module_dict.get(bare) for each in registries if scope in ("", each.scope))
        return next(filter(None, classes), None)

    registry_builders.append(build_from_host)
    host_class_finders.append(find_class)

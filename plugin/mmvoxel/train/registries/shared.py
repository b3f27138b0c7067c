"""What both generations of registries share."""

from __future__ import annotations

import importlib
from typing import Any, Callable

from ... import layers, sparse
from ...layers.building import SCOPE, registry_builders
from ...maps.lidar_model import MAP_MODELS
from ...other_packages import is_installed

_model_registries: list[Any] = []  # the root one of mmcv 1.x, of mmengine, or both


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

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.resolve())

    def __subclasscheck__(cls, subclass: type) -> bool:
        return subclass is cls or issubclass(subclass, cls.resolve())


def deferred(module: str, name: str) -> type:
    """A stand-in for a class whose module is imported only when the class is first used.

    Such a module needs the `maps` extra or mmdet3d's own models, which may be in the middle of
    their import. The stand-in is a class because mmcv 1.4 registers nothing else.
    """
    return _Deferred(name, (), {"__module__": SCOPE + module})


def sparse_layers() -> list[type]:
    return [getattr(sparse, name) for name in sparse.__all__ if name[-2:] in ("2d", "3d")]


def child_of(parent: Any, *classes: Callable[..., Any], registry_class: type | None = None) -> Any:
    """Our registry under mmcv's or mmengine's, made if need be, with these classes in it."""
    registry = parent.children.get(SCOPE)
    if registry is None:
        registry = (registry_class or type(parent))(parent.name, parent=parent, scope=SCOPE)
    for each in classes:
        if each.__name__ not in registry.module_dict:
            registry.register_module(module=each)
    return registry


def register_models(models: Any, registry_class: type | None = None) -> None:
    """Puts our modules under a root registry, and lets our own builders find mmdet3d's."""
    classes = [getattr(layers, name) for name in layers.__all__]
    child_of(models, *classes, *sparse_layers(), *MAP_MODELS, registry_class=registry_class)

    def build_registered(config: dict[str, Any]) -> Any:
        if not isinstance(config["type"], str):
            return models.build(config)
        scope, dot, name = config["type"].rpartition(".")
        scope = scope.rpartition(".")[2] if dot else "mmdet3d"
        if scope == "mmdet3d" and is_installed(scope):
            importlib.import_module("mmdet3d.models")
        found = models.children[scope].get(name) if scope in models.children else None
        return None if found is None else models.build({**config, "type": found})

    registry_builders.append(build_registered)
    _model_registries.append(models)


def registered_class(name: str | type | None) -> type | None:
    """The class that a model's `type` stands for."""
    if not isinstance(name, str):
        return name
    scope, _, bare = name.rpartition(".")
    for root in _model_registries:
        for registry in (root, *root.children.values()):
            if scope in ("", registry.scope) and bare in registry.module_dict:
                return registry.module_dict[bare]
    return None

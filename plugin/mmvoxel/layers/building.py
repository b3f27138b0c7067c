"""Builds modules from config dicts without importing a registry."""

from __future__ import annotations

from typing import Any, Callable, Mapping

from torch import nn

from ..errors import InputError
from ..settings import settings_for

SCOPE = "mmvoxel"

# mmvoxel.registry adds a builder for each installed registry. It returns None for an unknown type.
registry_builders: list[Callable[[dict[str, Any]], nn.Module | None]] = []


def names_own_class(config: Mapping[str, Any], own: type) -> bool:
    """Whether the config asks for `own`. A missing or unscoped type means mmvoxel's class."""
    return config.get("type") in (None, own, own.__name__, f"{SCOPE}.{own.__name__}")


def build(config: Mapping[str, Any] | nn.Module, own: type, **defaults: Any) -> Any:
    """Builds `own`, or the registered class that the config names. A module is left as it is."""
    if isinstance(config, nn.Module):
        return config
    options = {**defaults, **config}
    if names_own_class(config, own):
        return own(**settings_for(own, options))
    for registry_builder in registry_builders:
        module = registry_builder(options)
        if module is not None:
            return module
    raise InputError(
        f"type is {config['type']!r}, which is neither {own.__name__} nor in a registry. "
        "For another project's class, import mmvoxel.registry and add its scope, as in "
        "'mmdet3d.SparseEncoder'."
    )

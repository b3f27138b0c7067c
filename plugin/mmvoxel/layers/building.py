"""Builds modules from config dicts without importing a host."""

from __future__ import annotations

from typing import Any, Callable, Mapping

from torch import nn

from ..errors import InputError
from ..settings import settings_for

SCOPE = "mmvoxel"

# mmvoxel.registry adds a builder for each host that it finds. One returns None for a foreign type.
host_builders: list[Callable[[dict[str, Any]], nn.Module | None]] = []


def names_own_class(config: Mapping[str, Any], own: type) -> bool:
    """A missing or bare type means ours; a host's class needs its scope."""
    return config.get("type") in (None, own, own.__name__, f"{SCOPE}.{own.__name__}")


def build(config: Mapping[str, Any] | nn.Module, own: type, **defaults: Any) -> Any:
    """`own`, or whatever else the config names in a host's registry. A module passes through."""
    if isinstance(config, nn.Module):
        return config
    options = {**defaults, **config}
    if names_own_class(config, own):
        return own(**settings_for(own, options))
    for host_builder in host_builders:
        module = host_builder(options)
        if module is not None:
            return module
    raise InputError(
        f"type is {config['type']!r}, which is neither {own.__name__} nor in a host's registry. "
        "For a host's class, import mmvoxel.registry and add its scope, as in "
        "'mmdet3d.SparseEncoder'."
    )

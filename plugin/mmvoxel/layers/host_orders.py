"""Infers the axis order that a host's encoder expects. Hosts neither declare nor check it."""

from __future__ import annotations

from torch import nn

# Matched by module path, because MIT's BEVFusion has xyz classes with the same names elsewhere.
_ZYX_MODULES = ("mmdet3d.models.voxel_encoders.", "mmdet3d.models.middle_encoders.pillar_scatter")
_OF_EITHER_ORDER = ("HardSimpleVFE", "DynamicSimpleVFE")
ORDER_BY_LAST_KERNEL: dict[tuple[int, ...], str] = {(3, 1, 1): "zyx", (1, 1, 3): "xyz"}


def order_read_by(part: nn.Module) -> str | None:
    """Returns "zyx" or "xyz", or None if the module takes either order or its order is unknown."""
    for cls in type(part).__mro__:
        if cls.__module__.startswith(_ZYX_MODULES) and cls.__name__ not in _OF_EITHER_ORDER:
            return "zyx"
    # Forks changed SparseEncoder's order without renaming it. Its last kernel always runs along z.
    last = getattr(part, "conv_out", None)
    first_child = next(last.children(), None) if isinstance(last, nn.Module) else None
    return ORDER_BY_LAST_KERNEL.get(tuple(getattr(first_child, "kernel_size", ())))

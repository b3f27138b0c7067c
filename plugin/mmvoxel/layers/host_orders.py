"""The axis order that a host's encoder reads, which it does not say and never checks."""

from __future__ import annotations

from torch import nn

# By where they are defined, since MIT's BEVFusion has xyz classes of the same names elsewhere.
_ZYX_MODULES = ("mmdet3d.models.voxel_encoders.", "mmdet3d.models.middle_encoders.pillar_scatter")
_OF_EITHER_ORDER = ("HardSimpleVFE", "DynamicSimpleVFE")
ORDER_BY_LAST_KERNEL: dict[tuple[int, ...], str] = {(3, 1, 1): "zyx", (1, 1, 3): "xyz"}


def order_read_by(part: nn.Module) -> str | None:
    """None if it takes either order, or if that cannot be told."""
    for cls in type(part).__mro__:
        if cls.__module__.startswith(_ZYX_MODULES) and cls.__name__ not in _OF_EITHER_ORDER:
            return "zyx"
    # The forks changed SparseEncoder's order in place. Its last convolution runs along z.
    last = getattr(part, "conv_out", None)
    first_child = next(last.children(), None) if isinstance(last, nn.Module) else None
    return ORDER_BY_LAST_KERNEL.get(tuple(getattr(first_child, "kernel_size", ())))

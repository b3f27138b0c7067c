"""Tells an encoder's axis order, which other projects do not declare, and converts its weights."""

from __future__ import annotations

import copy
import re
from typing import Any, Mapping

from torch import nn

from ..errors import InputError

_ENCODER_WEIGHT = re.compile(r"(^|\.)(conv_input|encoder_layers|conv_out)\..*weight$")
_LARGEST_KERNEL = 3
# Forks changed SparseEncoder's order without renaming it, but its last kernel always runs along z.
_ORDER_BY_LAST_KERNEL: dict[tuple[int, ...], str] = {(3, 1, 1): "zyx", (1, 1, 3): "xyz"}
# Matched by module path, because MIT's BEVFusion has xyz classes with the same names elsewhere.
_ZYX_MODULES = ("mmdet3d.models.voxel_encoders.", "mmdet3d.models.middle_encoders.pillar_scatter")
_OF_EITHER_ORDER = ("HardSimpleVFE", "DynamicSimpleVFE")


def swap_axis_order(state_dict: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Converts a `SparseEncoder`'s weights from "zyx" to "xyz" order, or back.

    It swaps the first and last spatial axes of each kernel. In the config, also reverse
    `sparse_shape` and each padding that is a triple.

    Args:
        state_dict: the state dict of an encoder, or of a model that contains one. Its kernels may
            be (k, k, k, in, out) or (out, k, k, k, in), and they keep that layout.
        prefix: only keys that start with this are converted. Use it to choose among encoders.

    Returns:
        A shallow copy of `state_dict` in which only the encoder's kernels are replaced.

    Example:
        >>> from mmvoxel import SparseEncoder, swap_axis_order
        >>> zyx = SparseEncoder(4, [41, 32, 16]).state_dict()
        >>> xyz = swap_axis_order(zyx)
        >>> tuple(zyx["conv_out.0.weight"].shape), tuple(xyz["conv_out.0.weight"].shape)
        ((3, 1, 1, 64, 128), (1, 1, 3, 64, 128))
    """
    kernels = {
        key: value
        for key, value in state_dict.items()
        if key.startswith(prefix) and _ENCODER_WEIGHT.search(key) and value.dim() == 5
    }
    if not kernels:
        raise InputError(
            f"the state dict has no SparseEncoder weights under the prefix {prefix!r}; for a "
            "checkpoint, pass checkpoint['state_dict']"
        )
    # (k, k, k, in, out) has its kernel from axis 0, and (out, k, k, k, in) from axis 1.
    starts = [
        start
        for start in (0, 1)
        if all(max(each.shape[start : start + 3]) <= _LARGEST_KERNEL for each in kernels.values())
    ]
    if len(starts) != 1:
        shapes = sorted({tuple(each.shape) for each in kernels.values()})
        raise InputError(
            f"the kernels have shapes {shapes}, which are not plainly all (k, k, k, in, out) or "
            "all (out, k, k, k, in); choose one encoder with `prefix`"
        )
    swapped = copy.copy(state_dict)  # with its _metadata
    for key, kernel in kernels.items():
        swapped[key] = kernel.transpose(starts[0], starts[0] + 2).contiguous()
    return swapped


def order_of_weights(state_dict: Mapping[str, Any]) -> str | None:
    """The axis order of a sparse encoder's weights, or None if there are none."""
    for key, weight in state_dict.items():
        if key.endswith("conv_out.0.weight") and weight.dim() == 5:
            shape = tuple(weight.shape)
            return _ORDER_BY_LAST_KERNEL.get(shape[:3]) or _ORDER_BY_LAST_KERNEL.get(shape[1:4])
    return None


def order_read_by(part: nn.Module) -> str | None:
    """Returns "zyx" or "xyz", or None if the module takes either order or its order is unknown."""
    for cls in type(part).__mro__:
        if cls.__module__.startswith(_ZYX_MODULES) and cls.__name__ not in _OF_EITHER_ORDER:
            return "zyx"
    last = getattr(part, "conv_out", None)
    first_child = next(last.children(), None) if isinstance(last, nn.Module) else None
    return _ORDER_BY_LAST_KERNEL.get(tuple(getattr(first_child, "kernel_size", ())))

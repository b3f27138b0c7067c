"""Convolves and pools rows through a kernel map, with the one rule for rows that share a cell.

Such inputs are merged into the cell's first row, and such outputs each get that row's result. But
at a submanifold kernel's centre each row reads only itself, so that an identity kernel is one.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ..checks import has_shape
from ..ops.convolution import FrozenNorm, convolve
from ..ops.kernel_map import KernelMap, identity_map
from ..ops.pooling import max_pool, pool
from ..ops.rows import gather_rows, scatter_rows
from ..ops.scatter import dynamic_scatter


def merge_repeats(features: Tensor, first_rows: Tensor | None, reduce: str = "sum") -> Tensor:
    """Puts each cell's "sum" or "max" in its first row."""
    if first_rows is None:
        return features
    values, rows = features, first_rows[:, None]
    if reduce == "max":
        values, rows = dynamic_scatter(values, rows, "max")
    return scatter_rows(values, rows, None, None, features.shape[0])


def _without_centre(kernel_map: KernelMap, centre: int) -> KernelMap:
    """A mirrored table has an odd kernel, so its centre is the same column."""
    table, inverse = kernel_map.table, kernel_map.inverse
    is_centre = torch.arange(table.shape[1], device=table.device) == centre
    table, inverse = table.masked_fill(is_centre, -1), inverse.masked_fill(is_centre, -1)
    return KernelMap(table, kernel_map.order, inverse, *kernel_map[3:8])


def convolve_rows(
    features: Tensor,
    weights: Tensor,
    kernel_map: KernelMap,
    bias: Tensor | None = None,
    norm: FrozenNorm | None = None,
    residual: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    """`convolve`, for cells that may repeat and a residual that may broadcast or promote."""
    centre = kernel_map.centre
    if centre is not None:
        around = convolve_rows(features, weights, _without_centre(kernel_map, centre), bias, norm)
        if norm is not None:  # `around` has its shift, so only its scale is left to apply
            zeros = torch.zeros_like(norm.mean)
            norm = FrozenNorm(zeros, norm.variance, norm.gamma, zeros, norm.eps)
        own_tap = weights[centre : centre + 1]
        rest = around if residual is None else around + residual
        return convolve_rows(features, own_tap, identity_map(features), None, norm, rest, relu)
    features = merge_repeats(features, kernel_map.first_inputs)
    first_outputs = kernel_map.first_outputs
    adds_later = residual is not None and not (
        first_outputs is None
        and (residual.dtype, residual.device) == (features.dtype, features.device)
        and has_shape(residual, (kernel_map.table.shape[0], weights.shape[2]))
    )
    fused = (None, False) if adds_later else (residual, relu)
    outputs = convolve(features, weights, kernel_map, bias, norm, *fused)
    if first_outputs is not None:
        outputs = gather_rows(outputs, first_outputs[:, None], None, None)
    if residual is None or not adds_later:
        return outputs
    return (outputs + residual).relu() if relu else outputs + residual


def max_pool_rows(features: Tensor, kernel_map: KernelMap, as_spconv: bool) -> Tensor:
    """spconv's is never below 0, and gives its whole gradient to each input that ties."""
    features = merge_repeats(features, kernel_map.first_inputs, "max")
    if as_spconv:
        return max_pool(features, kernel_map.table, kernel_map.inverse)
    return pool(features, kernel_map.table, "max")

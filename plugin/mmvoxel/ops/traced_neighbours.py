"""`find_neighbours` as an op, for graphs in which the rows are not known until they run."""

from __future__ import annotations

import math
from typing import Any, Sequence

import torch
from torch import Tensor

from .._native.operator import SymInt, data_dependent_size, define
from .._native.tracing import sees_only_ops
from .neighbours import SUBMANIFOLD, LayerMap, Window, checked_output_shape, find_neighbours
from .onnx_forms import tables as in_onnx


def refuse_repeats(found: LayerMap) -> None:
    if found.kernel_map.first_inputs is not None:
        repeated = found.indices[found.kernel_map.first_inputs.bincount().argmax()]
        raise ValueError(
            f"coors holds {tuple(repeated.tolist())} more than once, but a voxel needs one row; "
            "reduce its points first, for example with dynamic_scatter"
        )


def _as_window(kind: int, sizes: Sequence[int]) -> Window:
    axes = len(sizes) // 4
    return Window(kind, *(tuple(sizes[at : at + axes]) for at in range(0, 4 * axes, axes)))


def _fake_find(indices: Tensor, *options: Any) -> tuple[Tensor, ...]:
    _, _, kind, sizes, distinct, _ = options
    window, (inputs, columns) = _as_window(kind, sizes), indices.shape
    outputs = inputs if kind == SUBMANIFOLD else data_dependent_size()
    taps = math.prod(window.kernel_size)
    shapes = [
        (outputs, taps),
        (outputs,),
        (0,) if window.is_symmetric else (inputs, taps),
        (0 if window.is_symmetric else inputs,),
        (0,) if kind == SUBMANIFOLD else (outputs, columns),
        (0 if distinct else inputs,),
    ]
    return tuple(indices.new_empty(shape) for shape in shapes)


def _find_in_onnx(indices: Tensor, *options: Any) -> tuple[Any, ...]:
    batch_size, shape, kind, sizes, distinct, _ = options
    window = _as_window(kind, sizes)
    table, inverse, *rest = in_onnx.find_tables(indices, batch_size, shape, window, distinct)
    return (table, None, inverse, None, *rest)


@define(_fake_find, onnx_form=_find_in_onnx, waits=True)
def _neighbours(
    indices: Tensor,
    batch_size: SymInt,
    shape: Sequence[int],
    kind: int,
    window: Sequence[int],
    distinct: bool,
    hint: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The kernel map's first four tensors, `out_indices` and `first_inputs`, or empty ones."""
    geometry = _as_window(kind, window)
    (found,) = find_neighbours(indices, batch_size, shape, (geometry,), hint)
    parts: list[Any] = [*found.kernel_map[:4], found.out_indices, found.kernel_map.first_inputs]
    if distinct:
        refuse_repeats(found)
    elif parts[5] is None:
        parts[5] = torch.arange(len(indices), dtype=torch.int32, device=indices.device)
    if geometry.is_symmetric:
        parts[2:4] = None, None
    else:  # an op's outputs must not share memory
        parts[0], parts[2] = parts[0].clone(), parts[2].clone()
    if kind == SUBMANIFOLD:
        parts[4] = None
    return tuple(indices.new_empty(0) if part is None else part for part in parts)  # type: ignore[return-value]


def layer_maps(
    indices: Tensor,
    batch_size: int,
    spatial_shape: Sequence[int],
    windows: tuple[Window, ...],
    distinct: bool,
    hint: str = "",
) -> list[LayerMap]:
    """`find_neighbours`, in a graph or outside one.

    With `distinct`, a graph fails if a cell repeats, and has no steps to add such rows.
    """
    if not sees_only_ops():
        return find_neighbours(indices, batch_size, spatial_shape, windows, hint)
    shape, found = list(spatial_shape), []
    for window in windows:
        out_shape = checked_output_shape(window, shape)
        sizes = [size for setting in window[1:] for size in setting]
        *tables, new_indices, first_rows = _neighbours(
            indices, batch_size, shape, window.kind, sizes, distinct, hint
        )
        out_indices = indices if window.kind == SUBMANIFOLD else new_indices
        kernel_map = window.kernel_map(tables, None if distinct else first_rows)
        stamps = indices.clone(), out_indices.clone()
        found.append(LayerMap(window, indices, shape, out_indices, out_shape, kernel_map, stamps))
        indices, shape = out_indices, out_shape
    return found

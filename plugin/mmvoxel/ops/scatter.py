"""Reduces the features of points that share a cell."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._native import abi, operator
from .._native.launch import Launcher
from .._native.threads import contiguous
from ..checks import as_coors, check_features
from .onnx_forms import rows as in_onnx
from .rows import gather_rows, scatter_rows

MAX_COOR_COLUMNS = 8


class ScatteredVoxels(NamedTuple):
    """The result of `dynamic_scatter`, for M distinct cells.

    Attributes:
        feats: (M, C): each cell's reduced features.
        coors: (M, D): the cells in lexicographic order, in the dtype of the input `coors`.
    """

    feats: Tensor
    coors: Tensor


def _scatter(feats: Tensor, coors: Tensor, reduce: str, with_map: bool) -> tuple[Tensor, ...]:
    feats, coors = contiguous(feats), contiguous(coors)
    launcher = Launcher(feats.device)
    point_rows = launcher.empty(len(feats) if with_map else 0)
    args = abi.ScatterArgs(
        feats.data_ptr(),
        coors.data_ptr(),
        *feats.shape,
        coors.shape[1],
        abi.DTYPES[feats.dtype],
        abi.REDUCTIONS[reduce],
        point_rows.data_ptr() if with_map else 0,
    )
    launcher.run("mmv_scatter_plan", args)
    reduced = launcher.empty(args.rows, feats.shape[1], dtype=feats.dtype)
    row_coors, counts = launcher.empty(args.rows, coors.shape[1]), launcher.empty(args.rows)
    args.reduced, args.row_coors, args.counts = map(Tensor.data_ptr, (reduced, row_coors, counts))
    launcher.run("mmv_scatter_write", args)
    return reduced, row_coors, point_rows, counts


def _fake_scatter(feats: Tensor, coors: Tensor, reduce: str, with_map: bool) -> tuple[Tensor, ...]:
    rows = operator.data_dependent_size()
    return (
        feats.new_empty(rows, feats.shape[1]),
        coors.new_empty(rows, coors.shape[1]),
        coors.new_empty(feats.shape[0] if with_map else 0),
        coors.new_empty(rows),
    )


def _max_backward(gradient: Tensor, feats: Tensor, maxima: Tensor, point_rows: Tensor) -> Tensor:
    launcher = Launcher(feats.device)
    by_point = launcher.empty(*feats.shape, dtype=feats.dtype)
    inputs = [contiguous(tensor) for tensor in (feats, maxima, gradient, point_rows)]
    args = abi.MaxBackwardArgs(
        *map(Tensor.data_ptr, inputs),
        len(feats),
        *maxima.shape,
        abi.DTYPES[feats.dtype],
        by_point.data_ptr(),
    )
    launcher.run("mmv_max_backward", args)
    return by_point


def _max_backward_backward(ctx: Any, by_point: Tensor) -> tuple[Tensor | None, ...]:
    feats, maxima, point_rows = ctx.saved_tensors
    won = _max_backward_op(torch.ones_like(maxima), feats.detach(), maxima.detach(), point_rows)
    of_winners = by_point.masked_fill(won == 0, 0)  # (N, C), nonzero only at each maximum's point
    return scatter_rows(of_winners, point_rows[:, None], None, None, len(maxima)), None, None, None


_max_backward_op: Any = operator.define(
    "max_backward(Tensor gradient, Tensor feats, Tensor maxima, Tensor point_rows) -> Tensor",
    _max_backward,
    lambda gradient, feats, maxima, point_rows: feats.new_empty(feats.shape),
    lambda ctx, inputs, output: ctx.save_for_backward(*inputs[1:]),
    _max_backward_backward,
)


def scatter_gradient(
    gradient: Tensor, feats: Any, reduced: Any, point_rows: Tensor, counts: Tensor, reduce: str
) -> Tensor:
    """The (N, C) gradient of `feats`. Only "max" reads `feats` and `reduced`."""
    if reduce == "max":
        return _max_backward_op(gradient, feats, reduced, point_rows)
    return gather_rows(gradient, point_rows[:, None], None, counts if reduce == "mean" else None)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    feats, _, ctx.reduce, _ = inputs
    reduced, _, point_rows, counts = output
    extremes = (feats, reduced) if ctx.reduce == "max" else (None, None)
    ctx.save_for_backward(*extremes, point_rows, counts)


def _backward(ctx: Any, gradient: Tensor, *unused: Tensor) -> tuple[Tensor | None, ...]:
    feats, reduced, point_rows, counts = ctx.saved_tensors
    by_point = scatter_gradient(gradient, feats, reduced, point_rows, counts, ctx.reduce)
    return by_point, None, None, None


_scatter_op = operator.define(
    "dynamic_scatter(Tensor feats, Tensor coors, str reduce, bool with_map)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    _scatter,
    _fake_scatter,
    _setup_context,
    _backward,
    in_onnx.dynamic_scatter,
)


def check_reduce(reduce: str) -> None:
    if reduce not in abi.REDUCTIONS:
        raise ValueError(f"reduce is {reduce!r}, but it must be 'sum', 'mean' or 'max'")


def scatter(feats: Tensor, coors: Tensor, reduce: str, with_map: bool) -> tuple[Tensor, ...]:
    """The reduced features, their coors, each point's row if `with_map`, and each row's count."""
    check_reduce(reduce)
    check_features("feats", feats)
    cells = as_coors(coors, (feats.shape[0], None), feats)
    if not 1 <= cells.shape[1] <= MAX_COOR_COLUMNS:
        raise ValueError(
            f"coors has shape {tuple(cells.shape)}, but it needs 1 to {MAX_COOR_COLUMNS} columns"
        )
    reduced, row_coors, point_rows, counts = _scatter_op(feats, cells, reduce, with_map)
    return reduced, row_coors.to(coors.dtype), point_rows, counts


def dynamic_scatter(feats: Tensor, coors: Tensor, reduce: str = "max") -> ScatteredVoxels:
    """Reduces the features of the points that share a cell, as mmcv's op does.

        out.feats[m] = reduce(feats[i] for every i with coors[i] == out.coors[m])

    Gradients flow to `feats`. If several points tie for a maximum, the first of them gets its
    gradient. "max" ignores NaN, and gives -inf if a voxel has only NaN in a channel.

    Args:
        feats: (N, C) floats.
        coors: (N, D) integers with 1 to 8 columns, such as the result of `dynamic_voxelize`. For a
            batch, put the sample index first. Points with a negative coordinate are dropped.
        reduce: "max", "mean" or "sum".

    Returns:
        `ScatteredVoxels`: `feats` (M, C) and `coors` (M, D), sorted by `coors`.

    Example:
        >>> from mmvoxel import ops
        >>> feats = torch.tensor([[1.0], [2.0], [4.0], [8.0]])
        >>> coors = torch.tensor([[0, 0, 2], [0, 0, 1], [0, 0, 2], [-1, -1, -1]])
        >>> voxels = ops.dynamic_scatter(feats, coors, "sum")
        >>> voxels.feats.tolist(), voxels.coors.tolist()
        ([[2.0], [5.0]], [[0, 0, 1], [0, 0, 2]])
    """
    return ScatteredVoxels(*scatter(feats, coors, reduce, operator.needs_gradient(feats))[:2])

"""Reduces the features of points that share a cell."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._native import abi
from .._native.launch import Call
from .._native.operator import ByName, Named, data_dependent_size, define, needs_gradient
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


def _max_backward_backward(saved: Named, by_point: Tensor) -> ByName:
    maxima, point_rows = saved.maxima.detach(), saved.point_rows
    won = _max_backward(torch.ones_like(maxima), saved.feats.detach(), maxima, point_rows)
    of_winners = by_point.masked_fill(won == 0, 0)  # (N, C), nonzero only at each maximum's point
    return {"gradient": scatter_rows(of_winners, point_rows[:, None], None, None, maxima.shape[0])}


@define(
    lambda gradient, feats, *unused: feats.new_empty(feats.shape),
    _max_backward_backward,
    lambda given, output: {**vars(given), "gradient": None},
)
def _max_backward(gradient: Tensor, feats: Tensor, maxima: Tensor, point_rows: Tensor) -> Tensor:
    given = dict(values=feats, maxima=maxima, row_gradients=gradient, point_rows=point_rows)
    return Call("max_backward", feats.device, **given).result("gradients")


def scatter_gradient(
    gradient: Tensor, feats: Any, reduced: Any, point_rows: Tensor, counts: Tensor, reduce: str
) -> Tensor:
    """The (N, C) gradient of `feats`. Only "max" reads `feats` and `reduced`."""
    if reduce == "max":
        return _max_backward(gradient, feats, reduced, point_rows)
    return gather_rows(gradient, point_rows[:, None], None, counts if reduce == "mean" else None)


def _save(given: Named, output: tuple[Tensor, ...]) -> ByName:
    reduced, _, rows, counts = output
    feats, reduced = (given.feats, reduced) if given.reduce == "max" else (None, None)  # type: ignore[assignment]
    return dict(feats=feats, reduced=reduced, rows=rows, counts=counts, reduce=given.reduce)


def _backward(saved: Named, gradient: Tensor) -> ByName:
    groups = saved.rows, saved.counts, saved.reduce
    return {"feats": scatter_gradient(gradient, saved.feats, saved.reduced, *groups)}


def _fake(feats: Tensor, coors: Tensor, reduce: str, with_map: bool) -> tuple[Tensor, ...]:
    rows = data_dependent_size()
    return (
        feats.new_empty(rows, feats.shape[1]),
        coors.new_empty(rows, coors.shape[1]),
        coors.new_empty(feats.shape[0] if with_map else 0),
        coors.new_empty(rows),
    )


@define(_fake, _backward, _save, in_onnx.dynamic_scatter, waits=True)
def _dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce: str, with_map: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    call = Call("scatter_plan", feats.device, values=feats, coors=coors)
    call.set(reduce=abi.REDUCTIONS[reduce])
    point_rows = call.output("point_rows") if with_map else coors.new_empty(0)
    call.run()
    reduced, row_coors, counts = map(call.output, ("reduced", "row_coors", "counts"))
    call.run("scatter_write")
    return reduced, row_coors, point_rows, counts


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
    reduced, row_coors, point_rows, counts = _dynamic_scatter(feats, cells, reduce, with_map)
    return reduced, row_coors.to(coors.dtype), point_rows, counts


def count_groups(groups: Tensor, size: int) -> Tensor:
    """(size,) int32, skipping groups out of range. Old torch's bincount is not deterministic."""
    ones = torch.ones(len(groups), 1, dtype=torch.float64, device=groups.device)
    return scatter_rows(ones, groups.int()[:, None], None, None, size)[:, 0].int()


def reduce_groups(values: Tensor, groups: Tensor, size: int, reduce: str) -> Tensor:
    """(N, C) to (size, C), by (N,) groups that are in range. An empty group gives 0."""
    if reduce == "max":
        found, present, _, _ = scatter(values, groups.long()[:, None], "max", with_map=True)
        return found.new_zeros(size, values.shape[1]).index_copy(0, present[:, 0], found)
    counts = count_groups(groups, size) if reduce == "mean" else None
    return scatter_rows(values, groups.int()[:, None], None, counts, size)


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
    return ScatteredVoxels(*scatter(feats, coors, reduce, needs_gradient(feats))[:2])

"""Gathers the features of the points that a search has found."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from .._native import tracing
from .._native.arguments import is_negated, is_stored, wide_dtype
from ..checks import as_indices, check_features, check_shape, check_tensor
from .rows import gather_rows

_UNSIGNED = {torch.int32: np.uint32, torch.int64: np.uint64}


def _are_plainly_below(rows: Tensor, count: int) -> bool:
    """One quick pass on a CPU. Read as unsigned, a negative row is above all others."""
    if rows.is_cuda or type(rows) is not Tensor or rows.dtype not in _UNSIGNED:
        return False
    if not tracing.is_plain(rows) or is_negated(rows) or not is_stored(rows):
        return False
    return int(rows.numpy().view(_UNSIGNED[rows.dtype]).max()) < min(count, 2**31)


def check_rows(name: str, rows: Tensor, count: int, lowest: int = 0, of: str = "points") -> None:
    """The kernels skip a bad row, which would go unnoticed. On a GPU, this waits for it."""
    if tracing.is_compiling():
        tracing.check_in_graph((rows >= lowest) & (rows < count), f"{name} must be in range")
    elif rows.numel() and not _are_plainly_below(rows, count):
        for extreme in torch.stack([rows.min(), rows.max()]).tolist():
            if not lowest <= extreme < count:
                raise IndexError(
                    f"{name} holds {extreme:,}, but there are {count:,} {of}, so it must be from "
                    f"{lowest} to {count - 1:,}; check that it was made for these {of}"
                )


def _as_rows(rows: Tensor, feats: Tensor, axes: int | None = None) -> Tensor:
    check_features("feats", feats)
    check_tensor("rows", rows)
    converted = as_indices("rows", rows, [None] * (axes or rows.dim()), feats)
    check_rows("rows", rows, feats.shape[0], lowest=-1)
    return converted


def group_points(feats: Tensor, rows: Tensor) -> Tensor:
    """Gives `feats[rows]`, with zeros for -1. Its gradient is summed in a fixed order.

    Args:
        feats: (N, C), for the points of all the clouds that were searched.
        rows: integers of any shape, as `furthest_point_sample`, `ball_query` or `knn` gives them.

    Returns:
        The shape of `rows`, and then C.

    Example:
        >>> from mmvoxel import ops
        >>> feats = torch.tensor([[1.0], [2], [3]])
        >>> ops.group_points(feats, torch.tensor([[2, 0], [1, -1]])).tolist()
        [[[3.0], [1.0]], [[2.0], [0.0]]]
    """
    gathered = gather_rows(feats, _as_rows(rows, feats).reshape(-1, 1), None, None)
    return gathered.view(*rows.shape, feats.shape[1])


def three_interpolate(feats: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """Gives the sum over k of `weights[:, k] * feats[rows[:, k]]`, skipping -1.

    The gradient goes to `feats` and `weights`.

    Args:
        feats: (N, C), for the points of all the clouds that were searched.
        rows: (M, 3) as `three_nn` gives them, or (M, k) from `knn`.
        weights: the same shape.

    Returns:
        (M, C), in the dtype of `feats`.

    Example:
        >>> from mmvoxel import ops
        >>> feats, rows = torch.tensor([[4.0], [8]]), torch.tensor([[0, 1, -1]])
        >>> ops.three_interpolate(feats, rows, torch.tensor([[0.75, 0.25, 0]])).tolist()
        [[5.0]]
    """
    rows = _as_rows(rows, feats, axes=2)
    check_features("weights", weights)
    check_shape("weights", weights, rows.shape, feats)
    return gather_rows(feats, rows, weights.to(wide_dtype(feats.dtype)), None)

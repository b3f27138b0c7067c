"""Gathering, grouping and interpolating the features of points, and their gradients."""

from __future__ import annotations

from typing import Callable, Sequence

import torch
from torch import Tensor

from ..._native.arguments import wide_dtype
from ...ops.grouping import check_rows
from ...ops.ragged import rank_in_group
from ...ops.rows import gather_rows, scatter_rows
from ..batches import counted_offsets, sample_starts
from ..shims import Functions, Shim, fill, gradients_of, with_numbers


def _channels_last(batch: Tensor) -> Tensor:
    """(B, C, ...) as rows."""
    return batch.movedim(1, -1).flatten(0, -2)


def _fill_channels_first(out: Tensor, rows: Tensor) -> None:
    out.copy_(rows.view(len(out), *out.shape[2:], out.shape[1]).movedim(-1, 1))


def _batch_rows(idx: Tensor, points: int) -> Tensor:
    """(B, ...) indices within each sample, as rows of the batch."""
    starts = torch.arange(len(idx), dtype=torch.int32, device=idx.device) * points
    return idx.int() + starts.view(-1, *[1] * (idx.dim() - 1))


def group(feats: Tensor, idx: Tensor, out: Tensor) -> None:
    """torch's gather writes the channels first in one pass, where ours would take two."""
    check_rows("the index", idx, feats.shape[2])
    wanted = idx.flatten(1)[:, None].long().expand(-1, feats.shape[1], -1)
    torch.gather(feats, 2, wanted, out=out.view(wanted.shape))


def group_backward(gradient: Tensor, idx: Tensor, out: Tensor) -> None:
    rows, count = _batch_rows(idx, out.shape[2]).reshape(-1, 1), len(out) * out.shape[2]
    _fill_channels_first(out, scatter_rows(_channels_last(gradient), rows, None, None, count))


def _stacked_rows(idx: Tensor, idx_counts: Tensor, feats: Tensor, counts: Tensor) -> Tensor:
    """One beyond its sample gives zeros, since callers ask an empty sample for row 0."""
    offsets, idx_offsets = counted_offsets(counts, feats), counted_offsets(idx_counts, idx)
    starts, ends = (sample_starts(each, idx_offsets, len(idx)) for each in (offsets, offsets[1:]))
    return (idx.int() + starts).masked_fill(idx >= ends - starts, -1).view(-1, 1)


def group_stacked(
    feats: Tensor, counts: Tensor, idx: Tensor, idx_counts: Tensor, out: Tensor
) -> None:
    check_rows("the index", idx.clamp(max=0), max(len(feats), 1))
    rows = _stacked_rows(idx, idx_counts, feats, counts)
    _fill_channels_first(out, gather_rows(feats, rows, None, None))


def group_stacked_backward(
    gradient: Tensor, idx: Tensor, idx_counts: Tensor, counts: Tensor, out: Tensor
) -> None:
    rows = _stacked_rows(idx, idx_counts, out, counts)
    out.copy_(scatter_rows(_channels_last(gradient), rows, None, None, len(out)))


def _taps(rows: Tensor, weights: Tensor, like: Tensor) -> tuple[Tensor, Tensor, None]:
    return rows.int().flatten(0, -2), weights.to(wide_dtype(like.dtype)).flatten(0, -2), None


def interpolate(feats: Tensor, idx: Tensor, weights: Tensor, out: Tensor) -> None:
    check_rows("the index", idx, feats.shape[2])
    taps = _taps(_batch_rows(idx, feats.shape[2]), weights, feats)
    _fill_channels_first(out, gather_rows(_channels_last(feats), *taps))


def interpolate_backward(gradient: Tensor, idx: Tensor, weights: Tensor, out: Tensor) -> None:
    taps = _taps(_batch_rows(idx, out.shape[2]), weights, gradient)
    _fill_channels_first(
        out, scatter_rows(_channels_last(gradient), *taps, len(out) * out.shape[2])
    )


def interpolate_stacked(feats: Tensor, idx: Tensor, weights: Tensor, out: Tensor) -> None:
    """`three_nn` gives an empty last sample the row just past the end, which adds nothing."""
    check_rows("the index", idx.masked_fill(idx == len(feats), 0), max(len(feats), 1))
    out.copy_(gather_rows(feats, *_taps(idx, weights, feats)))


def interpolate_stacked_backward(
    gradient: Tensor, idx: Tensor, weights: Tensor, out: Tensor
) -> None:
    out.copy_(scatter_rows(gradient, *_taps(idx, weights, gradient), len(out)))


def _assigned(points: Tensor, centres: Tensor, scores: Tensor, idx: Tensor) -> Tensor:
    """PAConv's (B, O, N1, K), from (B, N0, M, O) points and centres and (B, N1, K, M) scores."""
    _, count, banks, width = points.shape
    is_absent = (idx < 0) | (idx >= count)
    in_bank = torch.arange(banks, dtype=torch.int32, device=idx.device)

    def weighted(values: Tensor, at: Tensor) -> Tensor:
        rows = _batch_rows(at, count)[..., None] * banks + in_bank
        rows = rows.masked_fill((is_absent | (at < 0) | (at >= count))[..., None], -1)
        return gather_rows(values.reshape(-1, width), *_taps(rows, scores, values))

    found = weighted(points, idx) - weighted(centres, idx[..., :1].expand_as(idx))
    return found.view(*idx.shape, width).movedim(-1, 1)


def assign_scores(
    points: Tensor, centres: Tensor, scores: Tensor, idx: Tensor, out: Tensor
) -> None:
    """The original takes no notice of `aggregate` either."""
    out.copy_(_assigned(points, centres, scores, idx))


def assign_scores_backward(gradient: Tensor, *tensors: Tensor) -> None:
    inputs, idx, buffers = tensors[:3], tensors[3], tensors[4:]
    fill(buffers, gradients_of(lambda *leaves: _assigned(*leaves, idx), inputs, gradient))  # type: ignore[call-arg]


def rank_within_groups(groups: Tensor, out: Tensor) -> None:
    """The original's order within a group is a race, and ours is that of the rows."""
    out.copy_(rank_in_group(groups))


_GATHER = [with_numbers(each, "b c n npoints") for each in (group, group_backward)]
_GROUP = [with_numbers(each, "b c n npoints nsample") for each in (group, group_backward)]
_STACKED = [
    with_numbers(group_stacked, "b m c nsample"),
    with_numbers(group_stacked_backward, "b m c n nsample"),
]
_INTERPOLATE = [with_numbers(each, "b c m n") for each in (interpolate, interpolate_backward)]
_ASSIGN = [
    with_numbers(each, "B N0 N1 M K O aggregate")
    for each in (assign_scores, assign_scores_backward)
]
_PASSES, _WRAPPERS = ("forward", "backward"), ("wrapper", "grad_wrapper")


def _named(suffixes: tuple[str, str], **pairs: Sequence[Callable[..., None]]) -> Functions:
    return {f"{name}_{end}": x for name, pair in pairs.items() for end, x in zip(suffixes, pair)}


_IN_MMCV = _named(
    _PASSES,
    gather_points=_GATHER,
    group_points=_GROUP,
    stack_group_points=_STACKED,
    three_interpolate=_INTERPOLATE,
    assign_score_withk=_ASSIGN,
)
_IN_BATCH = _named(
    _WRAPPERS, gather_points=_GATHER, group_points=_GROUP, three_interpolate=_INTERPOLATE
)
_IN_STACK = _named(
    _WRAPPERS,
    group_points=_STACKED,
    three_interpolate=(interpolate_stacked, interpolate_stacked_backward),
)
_IN_PACONV = _named(("forward_wrapper", "backward_wrapper"), assign_score_withk=_ASSIGN)
SHIMS = [
    Shim("_ext", "grouping", _IN_MMCV),
    Shim("gather_points_ext", "gathering", _named(_WRAPPERS, gather_points=_GATHER)),
    Shim("group_points_ext", "grouping", dict(zip(_PASSES, _GROUP))),
    Shim("interpolate_ext", "interpolation", _named(_WRAPPERS, three_interpolate=_INTERPOLATE)),
    Shim("assign_score_withk_ext", "PAConv's scores", _IN_PACONV),
    Shim("pointnet2_batch_cuda", "grouping", _IN_BATCH),
    Shim("pointnet2_stack_cuda", "grouping", _IN_STACK),
    Shim("ingroup_inds_cuda", "ranks in groups", {"forward": rank_within_groups}),
]

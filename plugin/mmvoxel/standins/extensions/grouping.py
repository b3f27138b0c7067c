"""Gathering, grouping and interpolating the features of points, and their gradients."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import torch
from torch import Tensor

from ..._native.arguments import wide_dtype
from ..._native.launch import Call
from ...checks import LARGEST_INDEX
from ...ops.ragged import rank_in_group
from ...ops.rows import gather_rows, may_use_atomics, scatter_rows
from ..batches import check_counts, check_on_cpu
from ..shims import Functions, Shim, fill, gradients_of, with_numbers


def _call(op: str, feats: Tensor, index: Tensor, weights: Tensor | None, **given: Any) -> Call:
    """`feats` is (samples, channels, points), and the others are as in `mmv_grouping_args`."""
    given.setdefault("highest", feats.shape[2] - 1)
    check_on_cpu("the index", index, given["highest"] + 1)
    if weights is not None:
        given["weights"] = weights.to(wide_dtype(feats.dtype))
    return Call(op, feats.device, feats=feats, index=index.int(), **given)


def gather(feats: Tensor, index: Tensor, weights: Tensor | None, out: Tensor, **given: Any) -> None:
    call = _call("group", feats, index, weights, **given)
    call.output("grouped", into=out)
    call.run()


def scatter(
    gradient: Tensor, index: Tensor, weights: Tensor | None, out: Tensor, **given: Any
) -> None:
    """The transpose of `gather`, into zeros."""
    call, wide = _call("ungroup", out, index, weights, **given), wide_dtype(out.dtype)
    call.set(grouped=gradient)
    if out.is_cuda and not may_use_atomics(out):
        shares = None if weights is None else weights.to(wide).flatten(0, 1)
        taps = call.result("rows").flatten(0, 1), shares, None, len(out) * out.shape[2]
        by_point = scatter_rows(gradient.transpose(1, 2).flatten(0, 1), *taps)
        sums = by_point.view(len(out), out.shape[2], out.shape[1]).transpose(1, 2)
    else:
        sums = call.output("sums", into=out.to(wide))
        call.run()
    if sums is not out:
        out.copy_(sums)


def group(feats: Tensor, idx: Tensor, out: Tensor) -> None:
    gather(feats, idx.flatten(1)[..., None], None, out.view(*out.shape[:2], idx.shape[1:].numel()))


def group_backward(gradient: Tensor, idx: Tensor, out: Tensor) -> None:
    scatter(gradient.flatten(2), idx.flatten(1)[..., None], None, out)


def _stacked(feats: Tensor, counts: Tensor, idx: Tensor, idx_counts: Tensor) -> dict[str, Any]:
    """An index beyond its sample gives zeros, since callers ask an empty sample for row 0."""
    if not feats.is_cuda:
        check_counts(counts, len(feats))
        check_counts(idx_counts, len(idx))
    return dict(point_counts=counts.int(), group_counts=idx_counts.int(), highest=LARGEST_INDEX)


def group_stacked(
    feats: Tensor, counts: Tensor, idx: Tensor, idx_counts: Tensor, out: Tensor
) -> None:
    gather(feats.t()[None], idx[..., None], None, out, **_stacked(feats, counts, idx, idx_counts))


def group_stacked_backward(
    gradient: Tensor, idx: Tensor, idx_counts: Tensor, counts: Tensor, out: Tensor
) -> None:
    scatter(gradient, idx[..., None], None, out.t()[None], **_stacked(out, counts, idx, idx_counts))


def interpolate_stacked(feats: Tensor, idx: Tensor, weights: Tensor, out: Tensor) -> None:
    """`three_nn` gives an empty last sample the row just past the end, which adds nothing."""
    gather(feats.t()[None], idx[:, None], weights[:, None], out[..., None], highest=len(feats))


def interpolate_stacked_backward(
    gradient: Tensor, idx: Tensor, weights: Tensor, out: Tensor
) -> None:
    scatter(gradient[..., None], idx[:, None], weights[:, None], out.t()[None], highest=len(out))


def _batch_rows(idx: Tensor, points: int) -> Tensor:
    """(B, ...) indices within each sample, as rows of the batch."""
    starts = torch.arange(len(idx), dtype=torch.int32, device=idx.device) * points
    return idx.int() + starts.view(-1, *[1] * (idx.dim() - 1))


def _taps(rows: Tensor, weights: Tensor, like: Tensor) -> tuple[Tensor, Tensor, None]:
    return rows.int().flatten(0, -2), weights.to(wide_dtype(like.dtype)).flatten(0, -2), None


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
_INTERPOLATE = [with_numbers(each, "b c m n") for each in (gather, scatter)]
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

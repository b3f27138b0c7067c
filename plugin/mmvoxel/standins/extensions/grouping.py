"""Gathering, grouping and interpolating the features of points, and their gradients."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import torch
from torch import Tensor

from ..._native.arguments import in_dtype, wide_dtype
from ..._native.launch import Call
from ..._native.pages import prefer_huge_pages
from ...checks import LARGEST_INDEX
from ...ops.grouping import check_rows
from ...ops.rows import may_use_atomics, scatter_rows
from ..batches import check_on_cpu, counts_of
from ..shims import Functions, Shim, with_numbers


def _call(op: str, feats: Tensor, index: Tensor, weights: Tensor | None, **given: Any) -> Call:
    """`feats` is (samples, channels, points), and the others are as in `mmv_grouping_args`."""
    given.setdefault("highest", feats.shape[2] - 1)
    if weights is not None:
        given["weights"] = in_dtype(weights, wide_dtype(feats.dtype))
    if index.dtype is not torch.int32:
        check_on_cpu("the index", index, given["highest"] + 1)  # since narrowing could hide a fault
    call = Call(op, feats.device, feats=feats, index=in_dtype(index, torch.int32), **given)
    call.name_bad_index = lambda: check_rows("the index", index, given["highest"] + 1)
    return call


def gather(feats: Tensor, index: Tensor, weights: Tensor | None, out: Tensor, **given: Any) -> None:
    """Under autocast, a wrapper may give half features and a float32 buffer."""
    call = _call("group", in_dtype(feats, out.dtype), index, weights, **given)
    call.output("grouped", into=out)
    if not out.is_cuda:
        prefer_huge_pages(out)  # the wrappers leave it untouched
    call.run()


def scatter(
    gradient: Tensor, index: Tensor, weights: Tensor | None, out: Tensor, **given: Any
) -> None:
    """The transpose of `gather`, into zeros."""
    call, wide = _call("ungroup", out, index, weights, **given), wide_dtype(out.dtype)
    call.set(grouped=in_dtype(gradient, out.dtype))
    if out.is_cuda and not may_use_atomics(out):
        shares = None if weights is None else weights.to(wide).flatten(0, 1)
        taps = call.result("rows").flatten(0, 1), shares, None, len(out) * out.shape[2]
        by_point = scatter_rows(gradient.to(out.dtype).transpose(1, 2).flatten(0, 1), *taps)
        sums = by_point.view(len(out), out.shape[2], out.shape[1]).transpose(1, 2)
    else:
        sums = call.output("sums", into=in_dtype(out, wide))
        call.run()
    if sums is not out:
        out.copy_(sums)


def _one_tap(idx: Tensor) -> Tensor:
    return idx.reshape(idx.shape[0], idx.shape[1:].numel(), 1)


def group(feats: Tensor, idx: Tensor, out: Tensor) -> None:
    gather(feats, _one_tap(idx), None, out.view(*out.shape[:2], idx.shape[1:].numel()))


def group_backward(gradient: Tensor, idx: Tensor, out: Tensor) -> None:
    scatter(gradient.flatten(2), _one_tap(idx), None, out)


def _stacked(feats: Tensor, counts: Tensor, idx: Tensor, idx_counts: Tensor) -> dict[str, Any]:
    """An index beyond its sample gives zeros, since callers ask an empty sample for row 0."""
    by_sample = dict(point_counts=counts_of(feats, counts), group_counts=counts_of(idx, idx_counts))
    return dict(by_sample, highest=LARGEST_INDEX)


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


GATHER = [with_numbers(each, "b c n npoints") for each in (group, group_backward)]
GROUP = [with_numbers(each, "b c n npoints nsample") for each in (group, group_backward)]
_STACKED = [
    with_numbers(group_stacked, "b m c nsample"),
    with_numbers(group_stacked_backward, "b m c n nsample"),
]
INTERPOLATE = [with_numbers(each, "b c m n") for each in (gather, scatter)]
_PASSES, _WRAPPERS = ("forward", "backward"), ("wrapper", "grad_wrapper")


def named(suffixes: tuple[str, str], **pairs: Sequence[Callable[..., None]]) -> Functions:
    return {f"{name}_{end}": x for name, pair in pairs.items() for end, x in zip(suffixes, pair)}


_IN_MMCV = named(
    _PASSES,
    gather_points=GATHER,
    group_points=GROUP,
    stack_group_points=_STACKED,
    three_interpolate=INTERPOLATE,
)
_IN_BATCH = named(
    _WRAPPERS, gather_points=GATHER, group_points=GROUP, three_interpolate=INTERPOLATE
)
_IN_STACK = named(
    _WRAPPERS,
    group_points=_STACKED,
    three_interpolate=(interpolate_stacked, interpolate_stacked_backward),
)
SHIMS = [
    Shim("_ext", "grouping", _IN_MMCV),
    Shim("gather_points_ext", "gathering", named(_WRAPPERS, gather_points=GATHER)),
    Shim("group_points_ext", "grouping", dict(zip(_PASSES, GROUP))),
    Shim("interpolate_ext", "interpolation", named(_WRAPPERS, three_interpolate=INTERPOLATE)),
    Shim("point_utils_cuda", "gathering", named(_WRAPPERS, gather_points=GATHER)),
    Shim("pointnet2_batch_cuda", "grouping", _IN_BATCH),
    Shim("pointnet2_stack_cuda", "grouping", _IN_STACK),
]

"""PAConv's scores: (B, O, N1, K) from (B, N0, M, O) points and centres and (B, N1, K, M) scores."""

from __future__ import annotations

from torch import Tensor

from ..._native.arguments import wide_dtype
from ..._native.launch import Call
from ...checks import check_size
from ...ops.rows import may_use_atomics
from ..batches import run_into
from ..shims import Shim, with_numbers


def _call(op: str, points: Tensor, centres: Tensor, scores: Tensor, idx: Tensor) -> Call:
    check_size("neighbours", idx.numel())
    wide = wide_dtype(points.dtype)
    given = dict(points=points.to(wide), centres=centres.to(wide), scores=scores.to(wide))
    return Call(op, points.device, index=idx, **given)


def assign_scores(
    points: Tensor, centres: Tensor, scores: Tensor, idx: Tensor, out: Tensor
) -> None:
    """The original takes no notice of `aggregate` either."""
    run_into(_call("assign_scores", points, centres, scores, idx), output=out)


def assign_scores_backward(gradient: Tensor, *tensors: Tensor) -> None:
    """The gradients of the points and the centres arrive as zeros."""
    points, centres, scores, idx, of_points, of_centres, of_scores = tensors
    call, wide = _call("assign_backward", points, centres, scores, idx), wide_dtype(points.dtype)
    call.set(gradients=gradient.permute(0, 2, 3, 1).to(wide), in_order=not may_use_atomics(points))
    point_sums = call.output("point_gradients", into=of_points.to(wide))
    centre_sums = call.output("centre_gradients", into=of_centres.to(wide))
    run_into(call, score_gradients=of_scores)
    for buffer, sums in (of_points, point_sums), (of_centres, centre_sums):
        if sums is not buffer:
            buffer.copy_(sums)


_NUMBERS = "B N0 N1 M K O aggregate"
_PASSES = {
    "assign_score_withk_forward": with_numbers(assign_scores, _NUMBERS),
    "assign_score_withk_backward": with_numbers(assign_scores_backward, _NUMBERS),
}
_ABOUT = "PAConv's scores"
SHIMS = [
    Shim("_ext", _ABOUT, _PASSES),
    Shim("assign_score_withk_ext", _ABOUT, {f"{name}_wrapper": x for name, x in _PASSES.items()}),
]

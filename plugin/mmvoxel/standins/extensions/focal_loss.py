"""mmcv's focal losses. A target is a class, and any other value is background."""

from __future__ import annotations

import functools
from typing import Any

from torch import Tensor

from ..._native.launch import Call
from ...ops.grouping import check_rows
from ..shims import Functions, Shim


def focal_loss(
    scores: Tensor,
    target: Tensor,
    weight: Tensor,
    *others: Any,
    is_softmax: bool,
    is_gradient: bool,
    **options: float,
) -> None:
    """Its last tensor is the output. An empty `weight` is none; else it has one for each class."""
    numbers = (each for each in others if isinstance(each, (int, float)))
    options.update(zip(("gamma", "alpha"), numbers))
    output = [each for each in others if isinstance(each, Tensor)][-1]
    options.update(is_softmax=is_softmax, is_gradient=is_gradient)
    call = Call("focal_loss", scores.device, scores=scores, targets=target, **options)
    if weight.numel():
        call.set(class_weights=weight)
        call.name_bad_index = lambda: check_rows("target", target, len(weight), of="class weights")
    else:
        classes = scores.shape[1]
        call.name_bad_index = lambda: check_rows("target", target.clamp(0), classes, of="classes")
    call.output("output", into=output if output.dim() == 2 else output[:, None])
    call.run()


_FUNCTIONS: Functions = {
    f"{kind}_focal_loss_{name}": functools.partial(
        focal_loss, is_softmax=kind == "softmax", is_gradient=name == "backward"
    )
    for kind in ("sigmoid", "softmax")
    for name in ("forward", "backward")
}
SHIMS = [Shim("_ext", "focal loss", _FUNCTIONS)]

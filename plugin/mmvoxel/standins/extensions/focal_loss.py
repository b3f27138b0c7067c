"""mmcv's focal losses, in plain torch. A target is a class, and any other value is background."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from ..._native.arguments import wide_dtype
from ..shims import Shim, by_name

_TINY = torch.finfo(torch.float32).tiny


def _write_weighted(output: Tensor, values: Tensor, weight: Tensor, target: Tensor) -> None:
    """`values` is (N, any). An empty `weight` is none; otherwise it has one for each class."""
    if weight.numel():
        if target.numel() and not 0 <= int(target.min()) <= int(target.max()) < len(weight):
            raise ValueError(
                f"a target is background, which has no entry in a weight of {len(weight)} classes; "
                "weigh the unreduced loss instead"
            )
        values = values * weight[target][:, None]
    output.copy_(values.view(output.shape))


def _is_target(scores: Tensor, target: Tensor) -> Tensor:
    return target[:, None] == torch.arange(scores.shape[1], device=scores.device)  # (N, classes)


def _sigmoid_terms(logits: Tensor, target: Tensor, alpha: float) -> tuple[Tensor, Tensor, Tensor]:
    """Each (N, classes): the sign of the right answer, the logit times that, and its alpha."""
    logits = logits.detach().to(wide_dtype(logits.dtype))
    is_target = _is_target(logits, target).to(logits.dtype)
    sign = 2 * is_target - 1
    return sign, sign * logits, alpha * is_target + (1 - alpha) * (1 - is_target)


def sigmoid_focal_loss_forward(
    logits: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    _, margin, balance = _sigmoid_terms(logits, target, alpha)
    losses = balance * (-margin).sigmoid() ** gamma * F.softplus(-margin)
    _write_weighted(output, losses, weight, target)


def sigmoid_focal_loss_backward(
    logits: Tensor, target: Tensor, weight: Tensor, gradient: Tensor, gamma: float, alpha: float
) -> None:
    sign, margin, balance = _sigmoid_terms(logits, target, alpha)
    right, wrong = margin.sigmoid(), (-margin).sigmoid()
    slopes = -sign * balance * wrong**gamma * (wrong + gamma * right * F.softplus(-margin))
    _write_weighted(gradient, slopes, weight, target)


def _softmax_terms(chances: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Each (N, 1): the target's chance, which is 1 for background, and its logarithm."""
    right = chances.gather(1, target.clamp(min=0)[:, None]).to(wide_dtype(chances.dtype))
    right = right.masked_fill(target[:, None] < 0, 1)
    return right, right.clamp(min=_TINY).log()


def softmax_focal_loss_forward(
    chances: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    right, logarithm = _softmax_terms(chances, target)
    _write_weighted(output, -alpha * (1 - right) ** gamma * logarithm, weight, target)


def softmax_focal_loss_backward(
    chances: Tensor,
    target: Tensor,
    weight: Tensor,
    buffer: Tensor,
    gradient: Tensor,
    gamma: float,
    alpha: float,
) -> None:
    right, logarithm = _softmax_terms(chances, target)
    wrong = 1 - right
    slopes = alpha * wrong**gamma * (gamma * right * logarithm / wrong.clamp(min=_TINY) - 1)
    directions = _is_target(chances, target).to(slopes.dtype) - chances
    by_class = (slopes * directions).masked_fill(target[:, None] < 0, 0)
    _write_weighted(gradient, by_class, weight, target)


_SIGMOID = by_name(sigmoid_focal_loss_forward, sigmoid_focal_loss_backward)
_SOFTMAX = by_name(softmax_focal_loss_forward, softmax_focal_loss_backward)
SHIMS = [Shim("_ext", "focal loss", {**_SIGMOID, **_SOFTMAX})]

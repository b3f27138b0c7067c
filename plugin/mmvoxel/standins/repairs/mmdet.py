from types import ModuleType
from typing import Any, Callable

from torch import Tensor

from ..repair import Repair, wrap


@Repair("mmdet", on=("mmdet.models.losses.focal_loss",))
def accept_negative_background(module: ModuleType) -> None:
    """Lets the focal loss take the label -1 of FCAF3D and ImVoxelNet on a CPU, as on a GPU."""
    wrap(module.FocalLoss, "forward", _relabel)


def _relabel(
    forward: Callable[..., Tensor],
    loss: object,
    pred: Tensor,
    target: Tensor,
    *args: Any,
    **options: Any,
) -> Tensor:
    if target.dim() == 1 and pred.dim() == 2 and not pred.is_cuda:
        target = target.masked_fill(target < 0, pred.shape[1])
    return forward(loss, pred, target, *args, **options)

from types import ModuleType

import torch

from ..repair import Repair


@Repair("pytorch_lightning>=1.6,<1.9", on=("pytorch_lightning.utilities.types",), beside="torch>=2")
def accept_torchs_schedulers(types: ModuleType) -> None:
    """Lets Lightning take torch's learning-rate schedulers, whose base class was renamed."""
    kinds = *types.LRSchedulerTypeTuple, torch.optim.lr_scheduler.LRScheduler
    vars(types).update(LRSchedulerTypeTuple=kinds)

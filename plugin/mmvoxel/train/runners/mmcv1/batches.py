"""mmdet's batches on any device. mmcv's own wrappers unpack them only for CUDA, on older torch."""

from __future__ import annotations

from typing import Any

import torch
from mmcv.parallel import DataContainer, MMDataParallel, MMDistributedDataParallel
from torch import Tensor


def unpack(value: Any, device: torch.device) -> Any:
    """One rank's batch, out of its `DataContainer`s and with its tensors on the device."""
    if isinstance(value, DataContainer):
        return value.data[0] if value.cpu_only else unpack(value.data[0], device)
    if isinstance(value, Tensor):
        return value.to(device, non_blocking=True)
    if isinstance(value, dict):
        return {key: unpack(each, device) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(unpack(each, device) for each in value)
    return value


class OneProcess(MMDataParallel):
    def scatter(self, inputs: Any, options: Any, device_ids: Any) -> tuple[Any, Any]:
        device = next(self.parameters()).device
        return (unpack(inputs, device),), (unpack(options, device),)


class ManyProcesses(MMDistributedDataParallel):
    def __init__(self, module: Any, device_ids: Any, **options: Any) -> None:
        super().__init__(module, **options)  # with no device_ids, it leaves the batch to us

    def train_step(self, batch: Any, *args: Any, **options: Any) -> Any:
        return super().train_step(unpack(batch, next(self.parameters()).device), *args, **options)

    def val_step(self, batch: Any, *args: Any, **options: Any) -> Any:
        return super().val_step(unpack(batch, next(self.parameters()).device), *args, **options)

"""A config's settings for training in several processes, which both runners honour or refuse."""

from __future__ import annotations

import inspect
from typing import Any, Mapping, NamedTuple

from torch import nn
from torch.nn.parallel import DistributedDataParallel

from .. import distributed
from ..errors import InputError
from ..settings import check_names
from ..sparse.norms import synchronize_norms

_WRAPPERS = ("MMDistributedDataParallel", "DistributedDataParallel")
_SET_BY_THE_LAUNCHER = {"self", "module", "device_ids", "output_device", "process_group"}


class Parallel(NamedTuple):
    sync_bn: str | bool | None
    model_wrapper_cfg: Mapping[str, Any] | None
    find_unused_parameters: bool | None

    def _wrapper_options(self) -> dict[str, Any]:
        options = dict(self.model_wrapper_cfg or {})
        wrapper = options.pop("type", _WRAPPERS[0])
        if wrapper not in _WRAPPERS:
            raise InputError(
                f"model_wrapper_cfg has type {wrapper!r}, but mmvoxel trains only under "
                f"{' or '.join(_WRAPPERS)}"
            )
        taken = inspect.signature(DistributedDataParallel.__init__).parameters
        check_names("model_wrapper_cfg", options, taken.keys() - _SET_BY_THE_LAUNCHER)
        wanted = self.find_unused_parameters
        if wanted is not None and options.setdefault("find_unused_parameters", wanted) != wanted:
            raise InputError(
                f"find_unused_parameters is {wanted}, but not in model_wrapper_cfg; keep one"
            )
        return options

    def wrap(self, model: nn.Module, wrapper: type) -> nn.Module:
        """The model, in this class of DistributedDataParallel if there are several processes."""
        if self.sync_bn not in (None, False, True, "torch", "mmcv"):
            raise InputError(f"sync_bn is {self.sync_bn!r}; use 'torch', or leave it out")
        if self.sync_bn:
            synchronize_norms(model)
        options = {"broadcast_buffers": False, **self._wrapper_options()}
        if not distributed.is_distributed():
            return model
        device = next(model.parameters()).device
        device_ids = [device.index] if device.type == "cuda" else None
        return wrapper(model, device_ids=device_ids, **options)

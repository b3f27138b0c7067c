"""A config's settings for training in several processes, which both runners honour or refuse."""

from __future__ import annotations

import inspect
from typing import Any

from torch import nn
from torch.nn.parallel import DistributedDataParallel

from .. import distributed
from ..errors import InputError
from ..maps.base import RunnerSteps
from ..sparse.norms import synchronize_norms

_WRAPPERS = ("MMDistributedDataParallel", "DistributedDataParallel")
_SET_BY_THE_LAUNCHER = {"self", "module", "device_ids", "output_device", "process_group"}


class ParallelMapModel(RunnerSteps, DistributedDataParallel):
    """Both hosts' own wrappers assume CUDA, and a batch that is not a list."""


def _wrapper_options(config: Any) -> dict[str, Any]:
    options = dict(config.get("model_wrapper_cfg") or {})
    wrapper = options.pop("type", _WRAPPERS[0])
    if wrapper not in _WRAPPERS:
        raise InputError(
            f"model_wrapper_cfg has type {wrapper!r}, but mmvoxel trains only under "
            f"{' or '.join(_WRAPPERS)}"
        )
    known = {*inspect.signature(DistributedDataParallel.__init__).parameters} - _SET_BY_THE_LAUNCHER
    for name in options.keys() - known:
        raise InputError(f"model_wrapper_cfg has {name!r}; it takes {', '.join(sorted(known))}")
    if "find_unused_parameters" in config:
        wanted = config.find_unused_parameters
        if options.setdefault("find_unused_parameters", wanted) != wanted:
            raise InputError(
                f"find_unused_parameters is {wanted}, but not in model_wrapper_cfg; keep one"
            )
    return options


def parallelize(model: nn.Module, config: Any, wrapper: type) -> Any:
    """The model, in `wrapper` if there are several processes."""
    sync_bn = config.get("sync_bn")
    if sync_bn not in (None, False, True, "torch", "mmcv"):
        raise InputError(f"sync_bn is {sync_bn!r}; use 'torch', or leave it out")
    if sync_bn:
        synchronize_norms(model)
    return distributed.wrap(model, wrapper, **_wrapper_options(config))

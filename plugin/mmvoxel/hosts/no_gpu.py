"""Keeps on the CPU what a project's Python sends to a GPU."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

import torch
from torch import Tensor

from . import patched

_TENSOR_TYPES = [name for name in vars(torch.cuda) if name.endswith("Tensor")]
_Mode: Any = getattr(torch.overrides, "TorchFunctionMode", None)  # from torch 1.13


def _on_cpu(value: Any) -> Any:
    """Of what may be a device. A number is a GPU's index."""
    is_named = isinstance(value, (str, torch.device)) and str(value).startswith("cuda")
    return "cpu" if is_named or type(value) is int else value


def _redirect(mode: Any, function: Any, types: Any, args: Any = (), options: Any = None) -> Any:
    if options and "device" in options:
        options = {**options, "device": _on_cpu(options["device"])}
    if function is Tensor.to and len(args) > 1:
        args = (args[0], _on_cpu(args[1]), *args[2:])
    return function(*args, **options or {})


@contextlib.contextmanager
def on_the_cpu() -> Iterator[None]:
    """For the block, `.cuda()`, `torch.cuda.IntTensor` and `device="cuda"` give CPU tensors."""
    in_torch_cuda = {
        **{name: getattr(torch, name) for name in _TENSOR_TYPES},
        "is_available": lambda: False,
        "current_device": lambda: 0,
        "set_device": lambda device: None,
        "synchronize": lambda device=None: None,
    }
    with contextlib.ExitStack() as patches:
        for name, new in in_torch_cuda.items():
            patches.enter_context(patched(torch.cuda, name, new))
        for name in ("cuda", "pin_memory"):  # which Tensor only inherits
            setattr(Tensor, name, lambda tensor, *args, **options: tensor)
            patches.callback(delattr, Tensor, name)
        # For a checkpoint that was saved from a GPU.
        restore = "default_restore_location", lambda storage, location: storage
        patches.enter_context(patched(torch.serialization, *restore))
        if _Mode:
            patches.enter_context(type("OnTheCpu", (_Mode,), {"__torch_function__": _redirect})())
        yield

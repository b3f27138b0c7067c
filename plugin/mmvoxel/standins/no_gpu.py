"""Keeps on the CPU what a project's Python sends to a GPU."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Callable, ContextManager, Iterator, Sequence

import torch
from torch import Tensor

from ..other_packages import patched
from .call_sites import is_asserting, is_refusing_the_cpu
from .repair import ON_THE_CPU
from .repairs import repair_for_good
from .workers import repeat_in_workers

_TENSOR_TYPES = [name for name in vars(torch.cuda) if name.endswith("Tensor")]
_Mode: Any = getattr(torch.overrides, "TorchFunctionMode", None)  # from torch 1.13
_for_good = contextlib.ExitStack()


class _TensorType(type):
    """Acts as a CPU tensor type. It cannot be that type, as mmengine needs a Union of both."""

    on_cpu: Any

    def __call__(cls, *args: object, device: object = None) -> Tensor:
        return cls.on_cpu(*args)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.on_cpu)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.on_cpu, name)


_STAND_INS = {x: _TensorType(x, (), {"on_cpu": getattr(torch, x)}) for x in _TENSOR_TYPES}
_to_type, _set_default_type = Tensor.type, torch.set_default_tensor_type


def _cpu_type(kind: object) -> Any:
    if isinstance(kind, str):
        return kind.replace(".cuda", "")
    return getattr(kind, "on_cpu", kind)


def _to_cpu_type(tensor: Tensor, dtype: object = None, *args: Any, **options: Any) -> Any:
    return _to_type(tensor, _cpu_type(dtype), *args, **options)


def _unmoved(tensor: Tensor, *args: object, **options: object) -> Tensor:
    return tensor


def _only_if_required(*tensor: Tensor) -> bool:
    """An `if` takes its branch for the CPU. A check has none, and guards ops that we have."""
    caller = sys._getframe(1)
    return is_asserting(caller) or is_refusing_the_cpu(caller)


def _keep_the_device(context: Any, device: object) -> None:
    context.idx = context.prev_idx = -1


def _on_cpu(value: object) -> object:
    """Of what may be a device. A number is a GPU's index."""
    is_named = isinstance(value, (str, torch.device)) and str(value).startswith("cuda")
    return "cpu" if is_named or type(value) is int else value


def _redirect(
    mode: object,
    function: Callable[..., Any],
    types: object,
    args: Sequence[object] = (),
    options: dict[str, object] | None = None,
) -> Any:
    if options and "device" in options:
        options = {**options, "device": _on_cpu(options["device"])}
    if function is Tensor.to and len(args) > 1:
        args = (args[0], _on_cpu(args[1]), *args[2:])
    return function(*args, **options or {})


@contextlib.contextmanager
def on_the_cpu() -> Iterator[None]:
    """For the block, `.cuda()`, `torch.cuda.IntTensor` and `device="cuda"` give CPU tensors."""
    in_torch_cuda = {
        **_STAND_INS,
        "is_available": _only_if_required,
        "current_device": lambda: 0,
        "get_device_name": lambda device=None: "CPU",
        "set_device": lambda device: None,
        "synchronize": lambda device=None: None,
    }
    in_tensor = {
        "cuda": _unmoved,
        "pin_memory": _unmoved,
        "type": _to_cpu_type,
        "is_cuda": property(_only_if_required),
    }
    with contextlib.ExitStack() as patches:
        for name, new in in_torch_cuda.items():
            patches.enter_context(patched(torch.cuda, name, new))
        patches.enter_context(patched(torch.cuda.device, "__init__", _keep_the_device))
        for name, method in in_tensor.items():
            setattr(Tensor, name, method)  # which it only inherits
            patches.callback(delattr, Tensor, name)
        set_default = "set_default_tensor_type", lambda kind: _set_default_type(_cpu_type(kind))
        patches.enter_context(patched(torch, *set_default))
        # For a checkpoint that was saved from a GPU.
        restore = "default_restore_location", lambda storage, location: storage
        patches.enter_context(patched(torch.serialization, *restore))
        if _Mode:
            patches.enter_context(type("OnTheCpu", (_Mode,), {"__torch_function__": _redirect})())
        yield


def stay_on_the_cpu() -> None:
    """`on_the_cpu`, and its repairs, for as long as this process and its workers last."""
    _for_good.enter_context(on_the_cpu())
    repeat_in_workers(stay_on_the_cpu)
    repair_for_good(ON_THE_CPU)


def on_device(device: torch.device) -> ContextManager[None]:
    """For a project's code, which may take a GPU for granted."""
    return on_the_cpu() if device.type == "cpu" else contextlib.nullcontext()

from __future__ import annotations

import collections.abc
import functools
import math
from types import ModuleType
from typing import Any, Callable, Sequence

from torch import Tensor, cuda

from ..repair import Repair, restore, supplied_module, wrap

_libraries: list[object] = []  # a kernel is registered for as long as its library lives


@Repair("torch>=1.9")
def restore_six(torch: ModuleType) -> None:
    """Restores `torch._six`, from which samplers and optimizers import a few constants."""
    six = getattr(torch, "_six", None) or supplied_module("torch._six")
    restore(six, inf=math.inf, nan=math.nan, container_abcs=collections.abc)
    restore(six, string_classes=(str, bytes), int_classes=int, PY3=True)
    restore(torch, _six=six)


@Repair("torch>=2.2", on=("torch.utils.data.sampler",))
def accept_data_source(module: ModuleType) -> None:
    """Lets a sampler pass its dataset to torch's `Sampler`, which never used it."""
    if "__init__" not in vars(module.Sampler):
        module.Sampler.__init__ = lambda sampler, data_source=None: None


@Repair("torch>=2.1", beside="mmcv<2")
def accept_byte_masks(torch: ModuleType) -> None:
    """Lets `masked_fill` take a mask of bytes."""

    def fill(original: Callable[..., Tensor], tensor: Tensor, mask: Tensor, value: Any) -> Tensor:
        return original(tensor, mask.bool() if mask.dtype == torch.uint8 else mask, value)

    wrap(Tensor, "masked_fill", fill)
    wrap(Tensor, "masked_fill_", fill)


@Repair("torch>=2.1", on=("torch.nn.parallel._functions",))
def copy_on_a_cuda_stream(functions: ModuleType) -> None:
    """Lets mmcv's `Scatter` and its copies name a GPU by a number, which torch now refuses."""
    stream_of = functools.lru_cache(maxsize=None)(lambda index: cuda.Stream(index))

    def get_stream(original: Callable[..., object], device: object) -> object:
        return stream_of(device) if isinstance(device, int) else original(device)

    wrap(functions, "_get_stream", get_stream)


@Repair("torch>=2.4", beside="mmcv<2")
def index_across_devices(torch: ModuleType) -> None:
    """Lets indices on a GPU select from a tensor on the CPU, as in mmdet's NMS and samplers."""
    if not torch.cuda.is_available():
        return
    index = torch.ops.aten.index.Tensor

    def select(keys: Any, tensor: Tensor, indices: Sequence[Tensor | None]) -> Any:
        if tensor.device.type == "cpu" and any(x is not None and x.is_cuda for x in indices):
            return index(tensor, [x if x is None else x.cpu() for x in indices])
        return index.redispatch(keys.remove(torch._C.DispatchKey.BackendSelect), tensor, indices)

    # A `__getitem__` in Python would make tensors sequences, and `torch.tensor([a, b])` fail.
    library = torch.library.Library("aten", "IMPL")
    library.impl(index, select, "BackendSelect", with_keyset=True)
    _libraries.append(library)

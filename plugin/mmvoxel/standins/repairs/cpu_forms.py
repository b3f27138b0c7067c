"""What torch does only on a GPU, and Pointcept needs under `--cpu`."""

from __future__ import annotations

from types import ModuleType
from typing import Any, Callable

from torch import Tensor

from ..repair import ON_THE_CPU, Repair, wrap


@Repair("torch", target=ON_THE_CPU)
def count_integers(torch: ModuleType) -> None:
    """Lets `histc` take integers, as it does on a GPU."""

    def count(original: Callable[..., Tensor], input: Tensor, *args: Any, **options: Any) -> Tensor:
        if input.is_floating_point():
            return original(input, *args, **options)
        return original(input.double(), *args, **options).to(input.dtype)

    wrap(torch, "histc", count)
    wrap(Tensor, "histc", count)


@Repair("torch", target=ON_THE_CPU)
def keep_storage_on_the_cpu(torch: ModuleType) -> None:
    """Lets `map_location` call `storage.cuda()`."""
    torch.storage._StorageBase.cuda = lambda storage, *args, **options: storage

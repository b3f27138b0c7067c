from __future__ import annotations

from types import ModuleType
from typing import Callable

from ..repair import ON_THE_CPU, Repair, wrap


@Repair("det3d", on=("det3d.torchie.trainer.hooks.logger.text",), target=ON_THE_CPU)
def log_without_gpu_memory(module: ModuleType) -> None:
    """Lets Det3D's log do without the GPU's memory, which it prints even if there is no GPU."""

    def log(
        original: Callable[..., None], hook: object, values: dict[str, object], trainer: object
    ) -> None:
        original(hook, {"memory": 0, **values}, trainer)

    wrap(module.TextLoggerHook, "_log_info", log)

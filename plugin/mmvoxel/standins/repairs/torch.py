from __future__ import annotations

import pickle
from types import ModuleType
from typing import IO, Any, Callable

import numpy as np

from ..repair import Repair
from ..runner_checkpoints import loading_with, read_for_runner


@Repair("torch>=2.6", on=("mmcv.runner.checkpoint", "mmengine.runner.checkpoint"))
def open_runner_checkpoints(module: ModuleType) -> None:
    """Opens with mmvoxel's safe reader a runner's checkpoint whose log or values torch refuses."""

    def load(
        torch_load: Callable[..., Any], file: str | IO[bytes], *args: Any, **options: Any
    ) -> Any:
        try:
            return torch_load(file, *args, **options)
        except pickle.UnpicklingError:
            return read_for_runner(file)

    module.CheckpointLoader.load_checkpoint = loading_with(module.CheckpointLoader, load)


@Repair("torch>=2.6", target="spconv")
def allow_numpy_numbers(torch: ModuleType) -> None:
    """Lets torch.load read numpy's numbers, such as the rates in OpenPCDet's optimizer state."""
    rebuild = np.float64().__reduce__()[0]
    names = [(rebuild, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    dtypes = [type(np.dtype(code)) for code in "?bBhHiIlLefd"]
    torch.serialization.add_safe_globals([*names, np.dtype, *dtypes])

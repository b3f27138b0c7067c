"""The names that configs give to our classes, under mmcv 1.x and under mmengine."""

import importlib

from ...errors import MissingPackageError
from ...other_packages import has_mmcv1, is_installed


def register() -> None:
    """Puts mmvoxel's classes into the registries of each runner that is installed."""
    present = {"mmcv1": has_mmcv1(), "mmengine": is_installed("mmengine")}
    if not any(present.values()):
        raise MissingPackageError(
            "mmvoxel.registry needs mmcv 1.x or mmengine; run: pip install mmengine"
        )
    for name in filter(present.get, present):
        importlib.import_module(f".{name}", __package__)

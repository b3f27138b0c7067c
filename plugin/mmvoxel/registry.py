"""Importing this registers mmvoxel's classes, in the scope `mmvoxel`, with mmcv 1.x and mmengine.

In a config: custom_imports = dict(imports=["mmvoxel.registry"])
"""

import importlib

from .errors import MissingPackageError
from .other_packages import has_mmcv1, is_installed

_present = {"mmcv1": has_mmcv1(), "mmengine": is_installed("mmengine")}
if not any(_present.values()):
    raise MissingPackageError(
        "mmvoxel.registry needs mmcv 1.x or mmengine; run: pip install mmengine"
    )
for _runner in filter(_present.get, _present):
    importlib.import_module(f".train.runners.{_runner}.registry", __package__)

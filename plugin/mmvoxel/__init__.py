"""Fast, exact lidar voxelization for MMCV and MMDetection3D.

Importing the package loads the ops and the layers, which need only torch and numpy. Every other
name is loaded on first use.
"""

from __future__ import annotations

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

_MODULES = ("ops", "sparse", "voxel_layer", "predict")
_DEFINED_IN = {
    "DynamicScatter": "layers",
    "LidarBranch": "layers",
    "MeanVoxelEncoder": "layers",
    "SparseEncoder": "layers",
    "Voxelization": "layers",
    "StaticBranch": "layers.static_branch",
    "swap_axis_order": "layers.axis_order",
    "VoxelGrid": "ops",
    "replace_ops": "standins.replacement",
    "PointLayoutWarning": "io.points",
    "read_points": "io.points",
    "MapDataset": "data.dataset",
    "MapInference": "maps.inference",
    "MapTRv2": "maps.model",
    "MapTRv2Lidar": "maps.lidar_model",
    # These two extend classes of mmdet3d and mmengine, so `dir` and `import *` leave them out.
    "MapTRv2Fusion": "maps.maptr_fusion",
    "VoxelDataPreprocessor": "detection.preprocessor",
}

__all__ = [
    "DynamicScatter",
    "LidarBranch",
    "MapDataset",
    "MapInference",
    "MapTRv2",
    "MapTRv2Lidar",
    "MeanVoxelEncoder",
    "PointLayoutWarning",
    "SparseEncoder",
    "StaticBranch",
    "VoxelGrid",
    "Voxelization",
    "ops",
    "read_points",
    "replace_ops",
    "sparse",
    "swap_axis_order",
    "voxel_layer",
]

if TYPE_CHECKING:
    from . import ops, sparse, voxel_layer
    from . import predict as predict
    from .data.dataset import MapDataset
    from .detection.preprocessor import VoxelDataPreprocessor as VoxelDataPreprocessor
    from .io.points import PointLayoutWarning, read_points
    from .layers import DynamicScatter, LidarBranch, MeanVoxelEncoder, SparseEncoder, Voxelization
    from .layers.axis_order import swap_axis_order
    from .layers.static_branch import StaticBranch
    from .maps.inference import MapInference
    from .maps.lidar_model import MapTRv2Lidar
    from .maps.maptr_fusion import MapTRv2Fusion as MapTRv2Fusion
    from .maps.model import MapTRv2
    from .ops import VoxelGrid
    from .standins.replacement import replace_ops
else:  # type checkers would take any name for one that this gives

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return importlib.import_module(f".{name}", __name__)
        if name in _DEFINED_IN:
            return getattr(importlib.import_module(f".{_DEFINED_IN[name]}", __name__), name)
        raise AttributeError(f"module 'mmvoxel' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _is_command_asked_for_help() -> bool:
    """Under `python -m mmvoxel`, the program's name is "-m" until this file has run."""
    program, *words = getattr(sys, "argv", None) or [""]
    is_command = os.path.basename(program) in ("mmvoxel", "-m")
    return is_command and not {"-h", "--help", "--version"}.isdisjoint(words)


# This registers the torch ops, which saved programs need. Help does not wait for torch.
if not _is_command_asked_for_help():
    from . import layers, ops, sparse, voxel_layer  # noqa: F401

"""The package `MinkowskiEngine`, with the interface of its version 0.5.4."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from ...package_swap import Package
from ...shims import by_name
from ..cell_layers import FUSED_SEQUENCES
from . import blocks, dense, kernels, layers, manager, tensors, utils, windows


def _layers_of(module: ModuleType) -> dict[str, Any]:
    return {name: each for name, each in vars(module).items() if name.startswith("Minkowski")}


_NAMES = {
    **_layers_of(dense),
    **_layers_of(layers),
    **_layers_of(windows),
    **by_name(kernels.KernelGenerator, kernels.RegionType),
    **by_name(manager.CoordinateManager, manager.CoordinateMapKey),
    **by_name(dense.to_sparse, dense.to_sparse_all, dense.dense_coordinates),
    **by_name(manager.SparseTensorOperationMode, manager.sparse_tensor_operation_mode),
    **by_name(manager.set_sparse_tensor_operation_mode, manager.global_coordinate_manager),
    **by_name(manager.set_global_coordinate_manager, manager.clear_global_coordinate_manager),
    **by_name(tensors.SparseTensor, tensors.TensorField, tensors.cat),
    **by_name(tensors.SparseTensorQuantizationMode, tensors.MinkowskiAlgorithm),
}
_UTILS = {
    **by_name(utils.kaiming_normal_, utils.fnv_hash_vec, utils.sparse_quantize),
    **by_name(utils.batched_coordinates, utils.sparse_collate, utils.batch_sparse_collate),
}
MINKOWSKI = Package(
    "MinkowskiEngine",
    {
        "MinkowskiEngine": {"__version__": "0.5.4", **_NAMES},
        "MinkowskiEngine.MinkowskiFunctional": layers.FUNCTIONS,
        "MinkowskiEngine.MinkowskiOps": _NAMES,
        "MinkowskiEngine.MinkowskiPooling": _NAMES,
        "MinkowskiEngine.modules": {},
        "MinkowskiEngine.modules.resnet_block": by_name(blocks.BasicBlock, blocks.Bottleneck),
        "MinkowskiEngine.utils": _UTILS,
    },
    choosers=("mmdet3d.models.layers.minkowski_engine_block",),
    patch=FUSED_SEQUENCES,
)

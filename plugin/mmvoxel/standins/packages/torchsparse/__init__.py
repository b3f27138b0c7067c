"""The package `torchsparse`, with the interface of its version 1.4, 2.0 or 2.1."""

from __future__ import annotations

from typing import ContextManager, Mapping

from ....ops import spdevoxelize, spvoxelize
from ...package_swap import Package
from ...shims import by_name
from ..cell_layers import FUSED_SEQUENCES
from ..tf32 import FollowingTF32
from . import cells, layers, points, tensors, v1_4, v2_0
from .v2_1 import convolution, settings
from .v2_1 import points as points_2_1
from .v2_1 import tensors as tensors_2_1

Modules = Mapping[str, Mapping[str, object]]  # by their names under `torchsparse`

_1_4: Modules = {
    "tensor": by_name(v1_4.SparseTensor, tensors.PointTensor),
    "operators": by_name(tensors.cat),
    "nn.modules": {
        **by_name(v1_4.Conv3d, layers.BatchNorm, layers.GroupNorm, layers.ReLU),
        **by_name(layers.LeakyReLU, layers.GlobalAvgPool, layers.GlobalMaxPool),
    },
    "nn.functional": {
        **by_name(v1_4.conv3d, v1_4.Window.spdownsample, spvoxelize),
        **by_name(layers.relu, layers.leaky_relu, layers.global_avg_pool, layers.global_max_pool),
        **by_name(points.sphash, points.sphashquery, points.spcount),
    },
    "nn.functional.devoxelize": by_name(points.calc_ti_weights, spdevoxelize),
    "nn.utils": by_name(tensors.fapply, cells.get_kernel_offsets),
    "utils": by_name(tensors.make_ntuple),
    "utils.collate": by_name(points.sparse_collate, points.sparse_collate_fn),
    "utils.quantize": {"sparse_quantize": points.sparse_quantize_from_least},
}
# Each later version has only what it adds or changes.
_2_0: Modules = {
    "backends": {"benchmark": False},
    "nn.modules": by_name(v2_0.Conv3d),
    "nn.functional": by_name(v2_0.conv3d, v2_0.Window.spdownsample),
    "utils.quantize": by_name(points.sparse_quantize),
    "utils.tune": by_name(v2_0.tune),
}
_2_1: Modules = {
    "backend": by_name(points_2_1.GPUHashTable),
    "backends": dict(allow_tf32=None, allow_fp16=True, hash_rsv_ratio=2),
    "tensor": {**by_name(tensors_2_1.SparseTensor), **settings.NEGATIVES},
    "operators": by_name(tensors_2_1.cat, tensors_2_1.generative_add),
    "nn.modules": by_name(convolution.Conv3d, layers.InstanceNorm, layers.SiLU),
    "nn.functional": {
        **by_name(convolution.conv3d, convolution.spdownsample, convolution.spupsample_generative),
        **by_name(layers.silu),
        **settings.CONV_MODES,
    },
    "nn.functional.conv_config": settings.CONV_CONFIG,
    "nn.functional.devoxelize": by_name(points_2_1.calc_ti_weights),
    "utils": by_name(tensors_2_1.to_dense, points_2_1.make_tensor, points_2_1.make_divisible),
    "utils.tensor_cache": settings.TENSOR_CACHE,
}
# What a package takes over from its modules.
_EXPORTED = {
    "": ("tensor", "operators", "utils.tune"),
    "nn": ("nn.modules",),
    "nn.functional": ("nn.functional.devoxelize",),
}


def _modules(*versions: Modules) -> dict[str, dict[str, object]]:
    modules: dict[str, dict[str, object]] = {name: {} for name in _EXPORTED}
    for version in versions:
        for name, held in version.items():
            modules.setdefault(name, {}).update(held)
    for package, sources in _EXPORTED.items():
        for source in sources:
            modules[package].update(modules.get(source, {}))
    return {f"torchsparse.{name}".rstrip("."): modules[name] for name in sorted(modules)}


def _package(version: str, *own: Modules) -> Package:
    hints = {
        name: tensors.only_in(later)
        for later, added in (("2.1", _2_1), ("2.0", _2_0))
        for module, held in added.items()
        for name in (module.rpartition(".")[2], *held)
        if later > version
    }
    modules = _modules(*own, {"": {"__version__": f"{version}.0"}})
    choosers = ("mmdet3d.models.layers.torchsparse",)
    patch: ContextManager[None] = FUSED_SEQUENCES
    if version == "2.1":
        patch = FollowingTF32("torchsparse.backends.allow_tf32", patch)
    return Package("torchsparse", modules, choosers, hints, patch)


TORCHSPARSE = {
    "1.4": _package("1.4", _1_4),
    "2.0": _package("2.0", _1_4, _2_0),
    "2.1": _package("2.1", _1_4, _2_0, _2_1),
}

"""The package `spconv`, with the names of its version 2.3.8, and 1.2.1's layers at the top."""

from torch import nn

from ....sparse.conv import SparseConvolution
from ...package_swap import Package
from ...shims import by_name
from ..tf32 import FollowingTF32
from . import constants, layers, tensor, version1, voxels

_CORE = by_name(tensor.SparseConvTensor, tensor.IndiceData, layers.ConvAlgo)
_MODULES = {
    **by_name(layers.SparseModule, layers.SparseSequential, layers.ToDense, layers.RemoveGrid),
    **by_name(layers.SparseBatchNorm, layers.SparseSyncBatchNorm, layers.SparseReLU),
    **by_name(layers.SparseIdentity, layers.is_spconv_module, layers.is_sparse_conv),
}
_POOLS = {
    **by_name(layers.SparseAvgPool, layers.SparseAvgPool2d, layers.SparseAvgPool3d),
    **by_name(layers.SparseMaxPool, layers.SparseGlobalAvgPool, layers.SparseGlobalMaxPool),
}
_TABLES = by_name(layers.AddTable, layers.AddTableMisaligned, layers.ConcatTable, layers.JoinTable)
_TOP = {**_CORE, **_MODULES, **layers.LAYERS, **_POOLS, **_TABLES, **by_name(nn.Identity)}
_ADDING = dict.fromkeys(("sparse_add", "sparse_add_hash_based"), layers.sparse_add)
_CONVOLUTIONS = {**by_name(SparseConvolution), **_TOP}
SPCONV = Package(
    "spconv",
    {
        "spconv": {"__version__": "2.3.8", **_TOP, **version1.LAYERS},
        "spconv.constants": constants.DEFAULTS,
        "spconv.conv": {**_CONVOLUTIONS, **version1.LAYERS},
        "spconv.core": by_name(layers.ConvAlgo),
        "spconv.modules": {**_MODULES, **by_name(version1.SparseSequential)},
        "spconv.ops": by_name(layers.ConvAlgo),
        "spconv.pool": version1.LAYERS,
        "spconv.utils": by_name(
            voxels.VoxelGenerator, voxels.VoxelGeneratorV2, voxels.Point2VoxelCPU3d
        ),
        "spconv.pytorch": _TOP,
        "spconv.pytorch.conv": _CONVOLUTIONS,
        "spconv.pytorch.core": _CORE,
        "spconv.pytorch.functional": _ADDING,
        "spconv.pytorch.identity": by_name(nn.Identity),
        "spconv.pytorch.modules": _MODULES,
        "spconv.pytorch.ops": by_name(layers.ConvAlgo),
        "spconv.pytorch.pool": _TOP,
        "spconv.pytorch.tables": _TABLES,
        "spconv.pytorch.utils": by_name(voxels.PointToVoxel, voxels.gather_features_by_pc_voxel_id),
    },
    choosers=(
        "mmdet3d.models.layers.spconv",
        "mmdet3d.ops.spconv.overwrite_spconv",
        "pcdet.utils.spconv_utils",
    ),
    patch=FollowingTF32("spconv.constants.SPCONV_ALLOW_TF32"),
)
CUMM = Package("cumm", {"cumm": {}, "cumm.tensorview": {"from_numpy": voxels.TensorView}})

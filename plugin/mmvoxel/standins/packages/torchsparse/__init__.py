"""The package `torchsparse`, with the interface of its version 1.4."""

from ....ops import spdevoxelize, spvoxelize
from ...package_swap import Package
from ...shims import by_name
from ..cell_layers import FUSED_SEQUENCES
from . import convolution, layers, points, tensors

_TENSORS = by_name(tensors.SparseTensor, tensors.PointTensor)
_LAYERS = {
    **by_name(convolution.Conv3d, layers.BatchNorm, layers.GroupNorm, layers.ReLU),
    **by_name(layers.LeakyReLU, layers.GlobalAvgPool, layers.GlobalMaxPool),
}
_FUNCTIONS = {
    **by_name(convolution.conv3d, convolution.spdownsample, spvoxelize, spdevoxelize),
    **by_name(layers.relu, layers.leaky_relu, layers.global_avg_pool, layers.global_max_pool),
    **by_name(points.sphash, points.sphashquery, points.spcount, points.calc_ti_weights),
}
_IN_2_1 = """
    backend backends tune generative_add tensor_cache conv_config set_conv_mode set_kmap_mode
    set_downsample_mode get_conv_mode build_kernel_map spupsample_generative to_dense
"""
TORCHSPARSE = Package(
    "torchsparse",
    {
        "torchsparse": {"__version__": "1.4.0", **_TENSORS, **by_name(tensors.cat)},
        "torchsparse.tensor": _TENSORS,
        "torchsparse.operators": by_name(tensors.cat),
        "torchsparse.nn": _LAYERS,
        "torchsparse.nn.modules": _LAYERS,
        "torchsparse.nn.functional": _FUNCTIONS,
        "torchsparse.nn.utils": by_name(tensors.fapply, convolution.get_kernel_offsets),
        "torchsparse.utils": by_name(tensors.make_ntuple),
        "torchsparse.utils.collate": by_name(points.sparse_collate, points.sparse_collate_fn),
        "torchsparse.utils.quantize": by_name(points.sparse_quantize),
    },
    choosers=("mmdet3d.models.layers.torchsparse",),
    refused=dict.fromkeys(_IN_2_1.split(), tensors.ONLY_1_4),
    patch=FUSED_SEQUENCES,
)

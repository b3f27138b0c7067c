"""MapTR's encoder on a library with spconv's interface, so that the peers need no mmdet3d.

Unlike mmdet3d's, its residual blocks share their tables by key, which is the faster way to use
those libraries.
"""

from __future__ import annotations

import copy
from typing import Any

from torch import Tensor, nn

from mmvoxel import SparseEncoder
from mmvoxel.layers.sparse_blocks import ResidualBlock
from mmvoxel.sparse import SparseSequential
from mmvoxel.sparse.conv import SparseConvolution


def in_library(library: Any, encoder: SparseEncoder) -> nn.Module:
    """The same zyx network with the same weights, made of the library's layers."""

    class Residual(library.SparseModule):
        def __init__(self, block: ResidualBlock) -> None:
            super().__init__()
            for name, part in block.named_children():
                self.add_module(name, convert(part))

        def forward(self, x: Any) -> Any:
            hidden = self.conv1(x)
            change = self.conv2(hidden.replace_feature(self.relu(self.bn1(hidden.features))))
            return change.replace_feature(self.relu(self.bn2(change.features).add_(x.features)))

    def convert(module: Any) -> nn.Module:
        if isinstance(module, SparseConvolution):
            sizes = module.in_channels, module.out_channels, module.kernel_size
            conv = (library.SubMConv3d if module.subm else library.SparseConv3d)(
                *sizes, module.stride, module.padding, bias=False, indice_key=module.indice_key
            )
            conv.weight.data.copy_(module.weight.movedim(-1, 0))
            return conv
        if isinstance(module, SparseSequential):
            return library.SparseSequential(*map(convert, module))
        if isinstance(module, ResidualBlock):
            return Residual(module)
        return nn.ReLU(inplace=True) if isinstance(module, nn.ReLU) else copy.deepcopy(module)

    class Encoder(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.stages = library.SparseSequential(*map(convert, encoder.children()))

        def forward(self, features: Tensor, coors: Tensor, batch_size: int) -> Tensor:
            x = library.SparseConvTensor(features, coors, encoder.sparse_shape, batch_size)
            return self.stages(x).dense().flatten(1, 2)

    return Encoder()

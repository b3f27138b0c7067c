"""The layers of spconv 1.2.1. Only it had them at the top level, so that tells the version.

Their weights are (k, k, k, in, out), because projects' loaders drop what has another shape.
"""

from __future__ import annotations

import math
from typing import Any

from torch import Tensor, nn

from ....errors import InputError
from ....ops.kernel_map import KernelMap
from ....ops.neighbours import SUBMANIFOLD, LayerMap, Window
from ....sparse import SparseConvTensor
from ....sparse.conv import InMmcvLayout
from ....sparse.fusion import run_in_order
from ....sparse.module import LayerMaps, Size
from . import layers


class Convolution(InMmcvLayout, layers.Convolution):
    """The first layer to use a key fixes the table for all the others, whatever their kernels.

    Cylinder3D's weights were trained so.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._ignores_stride = max(self.kernel_size) == 1 and not self.conv1x1  # or padding
        self.conv1x1 |= self._ignores_stride

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))  # as if it had torch's layout

    def _convert_saved(
        self, key: str, saved: Tensor, metadata: dict[str, Any], load: object
    ) -> Tensor:
        in_spconv_2 = self.out_channels, *self.kernel_size, self.in_channels
        if self._ignores_stride and saved.shape == in_spconv_2 != self.weight.shape:
            raise InputError(
                f"{key} was trained as in spconv 2, where a 1 x 1 layer has its stride and "
                "padding, but spconv 1's ignores them; take this layer from spconv.pytorch"
            )
        return super()._convert_saved(key, saved, metadata, load)

    def _with_key(self, maps: LayerMaps, found: LayerMap) -> LayerMaps:
        """In place, so that a branch sees the keys of a branch beside it."""
        maps.update(super()._with_key({}, found))
        return maps

    def _can_reuse(self, stored: Window, own: Window) -> bool:
        has_the_taps = math.prod(own.kernel_size) >= math.prod(stored.kernel_size)
        return stored == own or (stored.kind == own.kind == SUBMANIFOLD and has_the_taps)

    def _weight_on(self, kernel_map: KernelMap, weight: Tensor) -> Tensor:
        by_tap, taps = self._weight_by_tap(weight), kernel_map.table.shape[1]
        return by_tap if taps == len(by_tap) else by_tap[:taps]


class SparseMaxPool(layers.SparseMaxPool):
    def __init__(self, kernel_size: Size, stride: Size = 1, *args: Any, **options: Any) -> None:
        super().__init__(kernel_size, stride, *args, **options)


class SparseSequential(layers.SparseSequential):
    def forward(self, input: Any) -> Any:
        """The torch modules at its start change the caller's tensor, which a residual may read."""
        modules = list(self)
        while isinstance(input, SparseConvTensor) and modules:
            if layers.is_spconv_module(modules[0]):
                break
            input.features = run_in_order([modules.pop(0)], input).features
        return run_in_order(modules, input)


def _taking_use_hash(layer: type) -> type:
    """That chose how to find the neighbours, and changed no result."""
    original = layer.__init__  # type: ignore[misc]

    def __init__(self: nn.Module, *args: Any, use_hash: bool = False, **options: Any) -> None:
        original(self, *args, **options)

    layer.__init__ = __init__  # type: ignore[misc]
    return layer


LAYERS = {
    name: _taking_use_hash(layer)
    for name, layer in layers.make_layers(Convolution, SparseMaxPool).items()
}
LAYERS["SparseSequential"] = SparseSequential
globals().update(LAYERS)

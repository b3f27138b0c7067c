"""The classes of `spconv.pytorch`.

The layers are subclasses, because mmdet3d patches the `SparseModule` that it is given, and the
rest of mmvoxel must not change with it.
"""

from __future__ import annotations

import enum
from typing import Any, Sequence

import torch
from torch import Tensor, nn

from .... import sparse
from ...._native.tracing import is_compiling
from ....errors import MissingOpError
from ....ops.grouping import check_rows
from ....ops.neighbours import LayerMap
from ....ops.pooling import pool
from ....ops.scatter import reduce_groups, scatter
from ....sparse import SparseConvTensor
from ....sparse import pool as plain_pools
from ....sparse.apply_map import merge_repeats
from ....sparse.conv import SparseConvolution
from ....sparse.module import LayerMaps, TakesSparse, WindowLayer
from ....sparse.tensor import same_indices
from .tensor import IndiceData, Unsupported


class SparseModule(sparse.SparseModule):
    pass


class SparseSequential(sparse.SparseSequential, SparseModule):
    pass


class _Layer(WindowLayer, SparseModule):
    def _with_key(self, maps: LayerMaps, found: LayerMap) -> LayerMaps:
        return super()._with_key(maps, found if is_compiling() else IndiceData(*found))

    def _load_from_state_dict(
        self, weights: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: Any
    ) -> None:
        """Our layers have converted their weight by now, so mmdet3d's patch must not."""
        super()._load_from_state_dict(weights, prefix, {**metadata, "version": 2}, *rest)


class Convolution(SparseConvolution, _Layer):
    output_padding = Unsupported(lambda value: not any(value), "pad the output's spatial_shape")  # type: ignore[assignment]
    act_type = Unsupported(lambda value: value is None, "put the activation after the layer")

    def _usual_layout(self, metadata: dict[str, Any]) -> str | None:
        """mmdet3d's patch marks what spconv 2 saves, and takes anything else for mmcv's."""
        if self._version != 2:
            return None
        return "RSKC" if metadata.get("version") == 2 else "RSCK"


class SparseMaxPool(plain_pools.SparseMaxPool, _Layer):
    _as_spconv = True


def make_layers(convolution: type, max_pool: type) -> dict[str, type]:
    """mmvoxel's 2d and 3d layers on these bases, and as if of their module, where pickle looks."""
    return {
        name: type(
            name,
            (getattr(sparse, name), max_pool if "MaxPool" in name else convolution),
            {"__module__": max_pool.__module__},
        )
        for name in sparse.__all__
        if name.endswith(("2d", "3d"))
    }


def _lacking(name: str) -> type:
    def refuse(self: nn.Module, *args: object, **options: object) -> None:
        raise MissingOpError(
            f"mmvoxel stands in for spconv, but has no {name}; install spconv and leave the target "
            "'spconv' out, or use a model without that layer"
        )

    return type(name, (SparseModule,), {"__init__": refuse, "__module__": __name__})


_KINDS = "SparseConv", "SubMConv", "SparseConvTranspose", "SparseInverseConv", "SparseMaxPool"
_LACKING = [*(f"{kind}{axes}d" for kind in _KINDS for axes in (1, 4)), "SparseAvgPool1d"]
LAYERS = make_layers(Convolution, SparseMaxPool)
LAYERS.update({name: _lacking(name) for name in _LACKING})
globals().update(LAYERS)


class ConvAlgo(enum.Enum):
    """Accepted as `algo`. Our layers have one algorithm."""

    Native, MaskImplicitGemm, MaskSplitImplicitGemm = range(3)
    Batch, BatchGemmGather = range(3, 5)  # of spconv 1


class ToDense(SparseModule):
    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()


class RemoveGrid(SparseModule):
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        x.grid = None
        return x


class _OnFeatures(TakesSparse):
    """Goes before a torch module among a class's bases."""

    def forward(self, input: Any) -> Any:
        forward = super().forward  # type: ignore[misc]
        is_sparse = isinstance(input, SparseConvTensor)
        return input.replace_feature(forward(input.features)) if is_sparse else forward(input)


class SparseBatchNorm(_OnFeatures, nn.BatchNorm1d):
    pass


class SparseSyncBatchNorm(_OnFeatures, nn.SyncBatchNorm):
    pass


class SparseReLU(_OnFeatures, nn.ReLU):
    pass


class SparseIdentity(_OnFeatures, nn.Identity):
    pass


def is_spconv_module(module: nn.Module) -> bool:
    return isinstance(module, TakesSparse)


def is_sparse_conv(module: nn.Module) -> bool:
    return isinstance(module, SparseConvolution)


class SparseAvgPool(_Layer):
    """The mean of the occupied cells under each window, with its true gradient.

    spconv's multiplies that by their number instead of dividing, by a slip.
    """

    is_pool = True

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        self._check_input(input)
        kernel_map, output = self._map_for(input)
        features = merge_repeats(input.features, kernel_map.first_inputs)
        return output.replace_feature(pool(features, kernel_map.table, "mean"))


class SparseAvgPool2d(SparseAvgPool):
    ndim = 2


class SparseAvgPool3d(SparseAvgPool):
    ndim = 3


class SparseGlobalMaxPool(SparseModule):
    """(batch_size, C), with zeros for an empty sample."""

    reduce = "max"

    def forward(self, input: SparseConvTensor) -> Tensor:
        check_rows("the samples of indices", input.indices[:, 0], input.batch_size, of="samples")
        return reduce_groups(input.features, input.indices[:, 0], input.batch_size, self.reduce)


class SparseGlobalAvgPool(SparseGlobalMaxPool):
    """spconv 2.3.8 gives only the first channel's mean, by a slip."""

    reduce = "mean"


def sparse_add(*tensors: SparseConvTensor) -> SparseConvTensor:
    """Over the union of their cells, sorted."""
    first = tensors[0]
    grids = [(each.batch_size, list(each.spatial_shape)) for each in tensors]
    if grids.count(grids[0]) < len(grids):
        raise ValueError(f"the batch sizes and spatial shapes are {grids}, but they must agree")
    features, indices = (torch.cat(x) for x in zip(*((t.features, t.indices) for t in tensors)))
    sums, cells, _, _ = scatter(features, indices, "sum", with_map=True)
    total = type(first)(sums, cells, first.spatial_shape, first.batch_size)
    for each in tensors:
        if same_indices(each.indices, cells):  # an inverse layer may need its keys
            total.indices, total.indice_dict = each.indices, each.indice_dict
    return total


class AddTable(SparseModule):
    def forward(self, input: Sequence[SparseConvTensor]) -> Any:
        return sum(input[1:], input[0])


class AddTableMisaligned(SparseModule):
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add(*input)


class JoinTable(SparseModule):
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        if not all(same_indices(input[0].indices, each.indices) for each in input):
            raise ValueError("JoinTable joins features row by row, but the indices differ")
        return input[0].replace_feature(torch.cat([each.features for each in input], 1))


class ConcatTable(SparseModule):
    def add(self, module: nn.Module) -> ConcatTable:
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        return [module(input) for module in self._modules.values()]  # type: ignore[misc]
